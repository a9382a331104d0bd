"""Attention and its backward, against PyTorch's `scaled_dot_product_attention`."""

import functools
from typing import NamedTuple

import torch
from torch.nn import functional

import aclnn
from benchmarks import suite, timing


class Job(NamedTuple):
    kind: str
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int

    def __str__(self):
        heads = f"{self.heads}/{self.key_heads} heads of {self.size}"
        return f"{self.kind} {self.batch}x{self.queries}x{self.keys}, {heads}"


JOBS = (
    Job("encoder", 8, 12, 12, 128, 128, 64),
    Job("encoder", 2, 12, 12, 197, 197, 64),
    Job("encoder", 1, 12, 12, 512, 512, 64),
    Job("prefill", 1, 9, 3, 128, 128, 64),
    Job("prefill", 1, 9, 3, 1024, 1024, 64),
    Job("prefill", 1, 16, 4, 512, 512, 128),
    Job("decoding", 1, 9, 3, 1, 512, 64),
    Job("decoding", 1, 32, 8, 1, 4096, 128),
    Job("decoding", 8, 12, 12, 1, 1024, 64),
)
ROUNDS = 3


def _tensors(job, dtype):
    query = torch.randn(job.batch, job.heads, job.queries, job.size, dtype=dtype)
    return query, *torch.randn(2, job.batch, job.key_heads, job.keys, job.size, dtype=dtype)


def _in_torch(job, *tensors):
    return functional.scaled_dot_product_attention(
        *tensors, is_causal=job.kind == "prefill", enable_gqa=job.heads != job.key_heads
    )


def _phase_two(job, operator, arguments, expected):
    """`expected` has PyTorch's results, by the names of our outputs."""
    outputs = {name: torch.zeros_like(each) for name, each in expected.items()}
    mode = 2 if job.kind == "prefill" else 0
    _, executor = operator.get_workspace_size(**arguments, sparse_mode=mode, **outputs)
    run = functools.partial(operator.run, aclnn.empty_workspace(executor), executor)
    run()
    for name, each in expected.items():
        # Loose, as it only guards against timing the wrong job.
        torch.testing.assert_close(outputs[name], each, rtol=0.02, atol=0.02)
    return run


def forward(job, dtype):
    tensors = _tensors(job, dtype)
    eager = functools.partial(_in_torch, job, *tensors)
    arguments = dict(zip(("query", "key", "value"), tensors))
    return _phase_two(job, aclnn.fused_infer_attention_score, arguments, {"out": eager()}), eager


def backward(job, dtype):
    """Both start from what their forward pass saved."""
    tensors = _tensors(job, dtype)
    leaves = [each.clone().requires_grad_() for each in tensors]
    out, grad = _in_torch(job, *leaves), torch.randn_like(tensors[0])
    eager = functools.partial(torch.autograd.grad, out, leaves, grad, retain_graph=True)
    saved = aclnn.flash_attention_score(*tensors, sparse_mode=2 * (job.kind == "prefill"))
    names = "query", "key", "value", "grad_out", "softmax_max", "softmax_sum", "output"
    arguments = dict(zip(names, (*tensors, grad, *saved)))
    expected = dict(zip(("grad_query", "grad_key", "grad_value"), eager()))
    return _phase_two(job, aclnn.flash_attention_score_backward, arguments, expected), eager


def rows(wanted):
    trained = [job for job in JOBS if job.kind != "decoding"]
    for prepare, dtype, jobs in (
        (forward, "float32", JOBS),
        (forward, "bfloat16", JOBS[::3]),  # one of each kind
        (backward, "float32", trained),
    ):
        for job in jobs:
            labels = {"pass": prepare.__name__, "dtype": dtype, "job": str(job)}
            if wanted(*labels.values()):
                field = dict(zip(("aclnn", "eager"), prepare(job, getattr(torch, dtype))))
                yield {"table": "attention", **labels, "seconds": timing.race(field, ROUNDS)}


if __name__ == "__main__":
    suite.main("attention", rows, __doc__)
