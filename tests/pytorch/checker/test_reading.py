"""Models that read their data, train themselves or run in part: traced, or else never ok."""

import copy
import json
import math

import pytest

import aclnn

torch = pytest.importorskip("torch")
nn = torch.nn
X = torch.ones(4, 8)


def ops(report):
    return {each.aten_op.split(".")[1] for each in report.findings if "." in each.aten_op}


def traced(function, *args, **options):
    report = aclnn.check(function, args, "910b", **options)
    assert report.error is None
    return report


@pytest.mark.parametrize(
    "build",
    [
        lambda i: torch.tensor([i.sum() + 1]),
        lambda i: torch.as_tensor([[i[0], i[1]], [i[2], 1]]).sum(),
        lambda i: torch.tensor([i.sum() / 2]) * 2 + 1,
        lambda i: torch.from_numpy(i.numpy() + 1).sum() - 2,
        lambda i: i.new_tensor([sum(i.tolist()), i[0]]).sum(),
    ],
)
def test_a_tensor_built_from_tensors_has_their_values(build):
    i, seen = torch.tensor([1, 2, 3]), []
    traced(lambda i: seen.append(build(i).item()), i)
    assert seen == [build(i).item()]


def test_a_tensor_built_from_floats_has_no_values():
    def built(x):
        return torch.tensor([x.sum(), x[0, 0]]).exp()

    assert "exp" in ops(traced(built, X))
    assert not aclnn.check(lambda x: x.neg() if built(x)[0] > 0 else x, [X], "910b").ok


def raising(x):
    if x.min() < 0 or not x.max() < 9:
        raise ValueError(x.lgamma())


def asserting(x):
    assert (x >= 0).all()
    if not torch.allclose(x, x.abs()) or x.sum().item() < 0:
        raise ValueError


def logging_a_loss(x):
    loss = x.sum().item()
    return x.lgamma() if not math.isfinite(loss) else f"{round(loss / 2, 3):.2f} {x.mean():.2f}"


@pytest.mark.parametrize(
    ("guard", "note"),
    [
        (lambda x: x.lgamma() if not torch.isfinite(x).all() else x, "NaN"),
        (lambda x: x.lgamma() if x.isinf().any() or x.isnan().any() else x, "NaN"),
        (lambda x: x.lgamma() if not x[:1, :1].expand(4096, 4096).isfinite().all() else x, "NaN"),
        (lambda x: x.lgamma() if torch.rand([]) < 0.1 else x, "median"),
        (raising, "taken to pass"),
        (asserting, "taken to pass"),
        (logging_a_loss, "placeholder"),
    ],
)
def test_a_guard_is_traced_along_its_usual_branch(guard, note):
    report = traced(lambda x: (guard(x), x.tanh()), X)
    assert "tanh" in ops(report) and "lgamma" not in ops(report) and note in " ".join(report.notes)


@pytest.mark.parametrize(
    "test",
    [
        lambda x: x.sum() > 0,
        lambda x: x.sum().item() > 0,
        lambda x: (2 * x.sum().item() - 1) == 0,
        lambda x: float(x.sum()),
        lambda x: float(x.sum().item()) > 0,
        lambda x: int(x.sum().item()),
        lambda x: x.sum().long().item(),
        lambda x: x.tolist()[0][0],
        lambda x: x.numpy().sum(),
        lambda x: torch.equal(x, x.abs()),
        lambda x: torch.ones(()) * x.sum().item() > 0,
        lambda x: x.isnan().any() | (x > 0).any(),
    ],
)
def test_any_other_branch_on_floats_is_not_ok(test):
    report = aclnn.check(lambda x: x.neg() if test(x) else x.abs(), [X], "910b")
    assert not report.ok and "values" in report.error
    assert "stopped in the forward pass" in str(report)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_grouped_products_have_the_real_kernels_shapes(dtype):
    def products(left, right, offsets):
        rows = torch._grouped_mm(left, right, offsets)
        stacked = torch._grouped_mm(right.mT, right)
        return [rows.shape, stacked.shape, torch._grouped_mm(left.T, rows, offsets).shape]

    args = torch.ones(16, 8, dtype=dtype), torch.ones(2, 8, 24, dtype=dtype)
    args, seen = (*args, torch.tensor([8, 16], dtype=torch.int32)), []
    traced(lambda *args: seen.extend(products(*args)), *args)
    assert seen == products(*args)


def test_the_real_kernel_decides_where_a_fake_one_fails():
    def model(x):
        seen.append((torch.histogram(x, 5)[1].shape, x.masked_select(x > 0).shape))

    seen = []
    traced(model, X)
    model(X)
    assert seen[0] == seen[1]
    assert "cannot be multiplied" in aclnn.check(torch.mm, (X, X), "910b").error


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.text = nn.Linear(8, 8)
        self.vision = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def forward(self, text, image=None):
        x = self.text(text) if image is None else self.text(text) + self.vision(image)
        return self.experts[x.sum(0)[:3].argmax().item()](x)


def test_a_model_of_which_only_part_ran_is_not_ok():
    model = Towers()
    for target in (model, model.forward, lambda x: model(x) + model.vision[0].weight.sum()):
        report = aclnn.check(target, [X], "910b")
        assert not report.ok and report.coverage.not_run == ("vision",)
        assert "Only 2 of 6 layers ran. These parts did not: vision." in str(report)
    assert not json.loads(report.to_json())["platforms"][0]["ok"]
    whole = traced(model, X, X)
    assert whole.ok and len(whole.coverage.idle) == 2 and "made up" in whole.notes[0]
    assert traced(lambda x: (model(x), model(x, x)), X).ok
    stopped = aclnn.check(model, [X, X.T], "910b")
    assert "stopped in the forward pass, after reaching 2 of 6 layers" in str(stopped)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("optimiser", "op"),
    [
        (lambda weights: torch.optim.AdamW(weights), "_foreach_addcdiv_"),
        (lambda weights: torch.optim.AdamW(weights, foreach=False), "addcdiv_"),
        (lambda weights: torch.optim.AdamW(weights, fused=True), "_fused_adamw_"),
        (lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9), "_foreach_add_"),
        (lambda weights: torch.optim.RAdam(weights), "_foreach_lerp_"),
        (lambda weights: torch.optim.Adafactor(weights), "lerp_"),
    ],
)
def test_a_training_step_is_traced_and_changes_nothing(optimiser, op, backward):
    model = nn.Linear(8, 2)
    weights = list(model.parameters())
    optimiser = optimiser(weights)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, 1)

    def step(x):
        optimiser.zero_grad()
        (loss := model(x).square().mean()).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        schedule.step()
        return loss

    def state():
        tensors = [[each.detach(), each.grad] for each in weights]
        return copy.deepcopy([tensors, optimiser.state_dict()["state"], schedule.last_epoch])

    for _ in range(2):  # without the optimiser's state, and then with it
        before, rate = state(), optimiser.param_groups[0]["lr"]
        report = traced(step, X, backward=backward)
        assert {op, "_foreach_norm"} <= ops(report) and report.backward
        torch.testing.assert_close(state(), before, rtol=0, atol=0)
        assert optimiser.param_groups[0]["lr"] == rate
        assert optimiser.param_groups[0]["params"][0] is model.weight is weights[0]
        step(X)


def test_a_step_alone_is_traced_with_weights_on_the_meta_device():
    optimiser = torch.optim.AdamW(nn.Linear(8, 2, device="meta").parameters())
    assert "_foreach_addcdiv_" in ops(traced(optimiser.step)) and not optimiser.state


def test_a_gradient_penalty_is_differentiated_again():
    def penalty(x):
        (slope,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
        return slope.square().sum()

    report = traced(penalty, X.clone().requires_grad_(), backward=True)
    assert any(each.direction == "backward" and "sin" in each.aten_op for each in report.findings)


def test_a_forward_pass_that_takes_a_gradient_is_not_differentiated():
    def force(x):
        with torch.enable_grad():
            return torch.autograd.grad(x.requires_grad_().sin().sum(), x, create_graph=True)

    assert not traced(force, X.clone()).backward


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_layers_of_a_scripted_module_count_as_run():
    model = torch.jit.script(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)))
    assert traced(model, X).ok


def test_fake_results_are_laid_out_as_real_ones_the_first_time_and_the_next():
    def layouts(x, i):
        results = [x.mT * 2, x[1:, ::2].exp(), x.mT.clone().add_(1), i + 1, i + 1.0, i + True]
        results += [x.expand(3, 4, 8)[1].unsqueeze(1), x.view(2, 16).t(), *x.mT.max(0)]
        with torch.inference_mode():
            results.append(x.t()[1:] * 2)
        return [(each.shape, each.stride(), each.storage_offset(), each.dtype) for each in results]

    args, seen = (X, torch.ones(3, dtype=torch.bool)), []
    for _ in range(2):
        traced(lambda *args: seen.append(layouts(*args)), *args)
    assert seen == [layouts(*args)] * 2


def test_a_frozen_dict_among_the_attributes_is_left_alone():
    class Frozen(dict):
        __setitem__ = __delitem__ = update = clear = copy = None

    model = nn.Linear(8, 8)
    model.config = Frozen(width=8)
    assert traced(model, X).ok and model.config == {"width": 8}
