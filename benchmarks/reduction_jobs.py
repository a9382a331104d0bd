"""The jobs of three families: reductions, scans and order, and norms and losses."""

import torch
from torch.nn import functional

import aclnn
from benchmarks.jobs import Job, aten, job, node

VOCABULARY = 150_000
ALL_GRADIENTS = [True] * 3


def reduction_jobs(shape):
    x, grad = torch.randn(shape), torch.randn(shape)
    flags, near_one = x > 4, 1 + x / 100

    def reduced(op):
        return node(op, "x0", [-1], keepdims=0)

    yield job("amin", (x, -1), lambda x: x.amin(-1), reduced("ReduceMin"))
    yield job("prod", (near_one, -1), lambda x: x.prod(-1), reduced("ReduceProd"))
    yield job("any", (flags, -1), lambda x: x.any(-1))
    yield job("var", (x, -1), lambda x: x.var(-1))
    yield job("std columns", (x, 0), lambda x: x.std(0))
    yield job("var_mean", (x, -1), lambda x: torch.var_mean(x, -1))
    yield job("logsumexp", (x, -1), lambda x: x.logsumexp(-1), reduced("ReduceLogSumExp"))
    yield job("linalg_vector_norm", (x, 2, -1), lambda x: x.norm(dim=-1), reduced("ReduceL2"))
    yield job("argmax", (x, -1), lambda x: x.argmax(-1), node("ArgMax", "x0", axis=-1, keepdims=0))
    yield job("min_dim", (x, -1), lambda x: tuple(x.min(-1)))
    yield job(
        "log_softmax_backward",
        (grad, x.log_softmax(-1), -1),
        lambda grad, y: aten._log_softmax_backward_data(grad, y, -1, y.dtype),
    )
    rows = x.reshape(2, -1)
    yield job("softmax long rows", (rows, -1), lambda x: x.softmax(-1), node("Softmax", "x0"))


def order_jobs(shape):
    x = torch.randn(shape)
    logits, edges = torch.randn(max(1, x.numel() >> 20), VOCABULARY), torch.randn(1000).sort()[0]
    # A peer takes a tenth of a second to sort a million elements.
    fewer = x[: len(x) // 8]

    def top(k):
        return node("TopK", "x0", [k], outputs=("y0", "y1"))

    yield job("cumsum", (x, -1), lambda x: x.cumsum(-1), node("CumSum", "x0", [1]))
    yield job("cumsum columns", (x, 0), lambda x: x.cumsum(0), node("CumSum", "x0", [0]))
    yield job("cumprod", (1 + x / 100, -1), lambda x: x.cumprod(-1))
    yield job("sort", (fewer, True, -1, True), lambda x: tuple(x.sort(-1, True)), top(shape[1]))
    yield job("argsort vocabulary", (logits, -1, False), lambda x: x.argsort(stable=True))
    yield job("topk", (x, 8), lambda x: tuple(x.topk(8)), top(8))
    yield job("topk vocabulary", (logits, 50), lambda x: tuple(x.topk(50)), top(50))
    yield job("searchsorted", (edges, fewer), torch.searchsorted)
    yield job("histc", (x, 100, -3, 3), lambda x: x.histc(100, -3, 3))


def norm_and_loss_jobs(shape):
    yield from _channel_norms(shape)
    yield from _class_losses(shape)
    x, y, grad = torch.randn(shape), torch.rand(shape), torch.tensor(1.0)
    for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits"):
        yield job(name, (x, y), getattr(functional, name))
    yield job("kl_div", (x, y, "sum"), lambda x, y: functional.kl_div(x, y, reduction="sum"))
    yield job("mse_loss_backward", (grad, x, y), lambda *given: aten.mse_loss_backward(*given, 1))
    yield job(
        "smooth_l1_loss_backward",
        (grad, x, y),
        lambda *given: aten.smooth_l1_loss_backward(*given, 1, 1.0),
    )


def _channel_norms(shape):
    channels, groups = 64, 32
    x, grad = (torch.randn(shape).view(8, channels, -1, 32) for _ in range(2))
    weight, bias, mean, variance = (torch.rand(channels) + 0.5 for _ in range(4))
    extents = 8, channels, x[0, 0].numel(), groups
    _, *of_groups = aten.native_group_norm(x, weight, bias, *extents, 1e-5)
    _, *of_batch = aten.native_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5)
    yield job(
        "batch_norm frozen",
        (x, weight, bias, mean, variance),
        lambda x, weight, bias, *running: functional.batch_norm(x, *running, weight, bias),
        node("BatchNormalization", "x0", "x1", "x2", "x3", "x4"),
    )
    yield job(
        "batch_norm training",
        (x, weight, bias, None, None, True),
        lambda *given: aten.native_batch_norm(*given, None, None, True, 0.1, 1e-5),
    )
    yield job(
        "batch_norm_backward",
        (grad, x, weight, None, None, *of_batch, True),
        lambda grad, x, weight, *saved: aten.native_batch_norm_backward(
            grad, x, weight, None, None, *saved, True, 1e-5, ALL_GRADIENTS
        ),
    )
    yield job(
        "group_norm",
        (x, weight, bias, *extents),
        lambda x, *parameters: functional.group_norm(x, groups, *parameters),
        node("GroupNormalization", "x0", "x1", "x2", num_groups=groups),
    )
    yield job(
        "group_norm_backward",
        (grad, x, *of_groups, weight, *extents),
        lambda *given: aten.native_group_norm_backward(*given, *extents, ALL_GRADIENTS),
    )


@aclnn.compose
def _loss_and_gradient(logits, target, grad):
    loss, log_prob = aclnn.cross_entropy_loss(logits, target)
    return aclnn.cross_entropy_loss_backward(grad, log_prob, target), loss


def _eager_loss_and_gradient(logits, target, grad):
    """The ops that autograd would call."""
    log_prob = logits.log_softmax(1)
    loss, total = aten.nll_loss_forward(log_prob, target, None, 1, -100)
    slope = aten.nll_loss_backward(grad, log_prob, target, None, 1, -100, total)
    return aten._log_softmax_backward_data(slope, log_prob, 1, logits.dtype), loss


def _class_losses(shape):
    x, target = torch.randn(shape), torch.randint(shape[1], shape[:1])
    grad, total = torch.tensor(1.0), torch.tensor(float(shape[0]))
    yield job("nll_loss", (x, target), functional.nll_loss)
    yield job(
        "nll_loss_backward",
        (grad, x, target, None, "mean", -100, total),
        lambda grad, x, target, total: aten.nll_loss_backward(
            grad, x, target, None, 1, -100, total
        ),
    )
    arguments = x, target, grad
    yield Job("cross entropy and gradient", _loss_and_gradient, arguments, _eager_loss_and_gradient)


FAMILIES = {
    "Reductions": reduction_jobs,
    "Scans and order": order_jobs,
    "Norms and losses": norm_and_loss_jobs,
}
