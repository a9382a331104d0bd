"""Where the chip's numbers are known to differ from the CPU's. The profile says where and how."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from aclnn.api.definition import REGISTRY
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker.calls import MANUAL, Judgement
from aclnn.pytorch.checker.describing import bind, op_name
from aclnn.pytorch.npu import simulation, supplied

_HALVES = torch.float16, torch.bfloat16
_LACKS_DTYPE = re.compile(r"not implemented for '|[Uu]nsupported dtype|[Ll]ow precision")
# The chips on which torch_npu calls GeluV2 and MaxPool2dWithIndices.
_NEWEST = "ascend950"


class HostCall:
    """An op with its arguments on the host, and what computing it showed."""

    def __init__(self, op: Any, chip: Chip, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.op = op
        self.profile = chip.profile
        self.args = args
        self.kwargs = kwargs
        self.given = bind(op, args, kwargs)
        self.get = self.given.get
        # Each with the name of an event that is reported only the first time, or with None.
        self.remarks: list[tuple[str | None, Judgement]] = []

    def __getitem__(self, name: str) -> Any:
        return self.given[name]

    def run(self, /, **changes: Any) -> Any:
        """The CPU's kernel, with other values for some arguments."""
        if not changes:
            return self.op(*self.args, **self.kwargs)
        args = [changes.pop(name, value) for name, value in zip(self.given, self.args)]
        return self.op(*args, **{**self.kwargs, **changes})

    def deliver(self, *results: Any) -> Any:
        """What the op returns, given its results: an in-place or `out=` form stores them."""
        targets = [self[each.name] for each in self.op._schema.arguments if each.is_write]
        for target, result in zip(targets, results):
            fits = target.shape == result.shape or target is not self.get("self")
            if not (fits and torch.can_cast(result.dtype, target.dtype)):
                return self.run()  # for PyTorch's error
            target.resize_(result.shape).copy_(result)
        returned = tuple(targets or results)
        return returned[0] if len(returned) == 1 else returned

    def differs(self, reason: str, fix: str, origin: str, once: str | None = None) -> None:
        self.remarks.append((once, Judgement("differs", None, reason, fix, origin)))

    def narrowed(self, tensor: Any, dtype: Any, what: str) -> Any:
        """Rounded to `dtype`, and in its own again."""
        rounded = tensor.to(dtype)
        if rounded.isinf().any() and (lost := rounded.isinf() & tensor.isfinite()).any():
            largest, name = tensor[lost].abs().max().item(), str(dtype).removeprefix("torch.")
            self.differs(
                f"this is the first op that overflows here and would not on the CPU: the chip "
                f"rounds {what} to {name}, in which {largest:.6g} is infinite",
                f"Scale the values to at most {torch.finfo(dtype).max:.6g} before this op.",
                MANUAL,
                once="overflow",
            )
        return rounded.to(tensor.dtype)

    def as_float32(self, tensor: Any) -> Any:
        """Integers, as a kernel that works in float32 sees them."""
        rounded = tensor.float()
        if (rounded.abs() >= 2**24).any() and (_integers(rounded, tensor.dtype) != tensor).any():
            reason = "the chip takes these integers through float32, which changed some past 2**24"
            self.differs(reason, "Keep them within ±2**24, or do this step on the host.", MANUAL)
        return rounded


_Rule: TypeAlias = Callable[[HostCall], Any]


def compute(call: HostCall, *, is_accepted: bool) -> Any:
    """`is_accepted` says that the chip has a kernel for the call, which the CPU may lack."""
    if kernel := supplied.KERNELS.get(call.op.name()):
        return kernel(**call.given)
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(call.op.name(), "CPU"):
        raise simulation.not_simulated(str(call.op), f"{call.op}, which has no CPU kernel,")
    rule = _RULES.get(op_name(call.op), HostCall.run)
    try:
        return rule(call)
    except RuntimeError as error:
        if not (is_accepted and _LACKS_DTYPE.search(str(error))):
            raise
        # PyTorch's error stands if no wider kernel serves either.
        with contextlib.suppress(RuntimeError):
            return _in_a_wider_dtype(call)
        raise


def _in_a_wider_dtype(call: HostCall) -> Any:
    tensors = {name: each for name, each in call.given.items() if isinstance(each, torch.Tensor)}
    floats = (each.dtype for each in tensors.values() if each.is_floating_point())
    narrow = next(floats, None) or next((each.dtype for each in tensors.values()), None)
    if narrow is None or narrow.is_complex:
        return call.run()
    wide = torch.float32 if narrow in _HALVES else torch.float64
    widened = {name: each.to(wide) for name, each in tensors.items() if each.dtype is narrow}
    result = call.run(**widened)

    def back(value: Any) -> Any:
        for name, each in widened.items():
            if value is each:  # it was written in place
                return call[name].resize_(each.shape).copy_(each)
        return value.to(narrow) if getattr(value, "dtype", None) is wide else value

    return tuple(map(back, result)) if isinstance(result, tuple) else back(result)


def _integers(tensor: Any, dtype: Any) -> Any:
    limits = torch.iinfo(dtype)
    return torch.where(tensor >= float(limits.max), limits.max, tensor.to(dtype))


def _gelu(call: HostCall) -> Any:
    """The older operator has only the tanh form."""
    return call.run() if call.profile.family == _NEWEST else call.run(approximate="tanh")


def _hf32(tensor: Any) -> Any:
    """float32's range with 10 bits of mantissa. A tie goes to the even neighbour."""
    bits = tensor.resolve_neg().view(torch.int32)
    rounded = (bits + 0xFFF + ((bits >> 13) & 1)) & ~0x1FFF
    return torch.where(tensor.isfinite(), rounded.view(torch.float32), tensor)


def _in_default_mode(call: HostCall, operator: str, option: str) -> str:
    words: list[str] = call.profile.rule(operator, option).lower().split()
    return words[int(call.profile.rule(operator, "cube_default"))]


def _cube_operands(call: HostCall, operator: str, names: Sequence[str]) -> dict[str, Any]:
    """Those that the matrix unit rounds. Its sums stay in float32."""
    dtype = call[names[0]].dtype
    if dtype not in (torch.float32, torch.bfloat16):
        return {}
    option = "cube_float32" if dtype is torch.float32 else "cube_bfloat16"
    treatment = _in_default_mode(call, operator, option)
    operands = {name: call[name] for name in names if call[name].dtype is dtype}
    if treatment == "f16":
        return {n: call.narrowed(each, torch.float16, "operands") for n, each in operands.items()}
    return {name: _hf32(each) for name, each in operands.items()} if treatment == "hf32" else {}


def _on_the_cube(operator: str, names: Sequence[str], call: HostCall) -> Any:
    return call.run(**_cube_operands(call, operator, names))


def _added_product(operator: str, names: Sequence[str], call: HostCall) -> Any:
    """A 16-bit product may be rounded before anything but a plain bias is added."""
    addend, left, right = call["self"], *(call[name] for name in names)
    columns = right.shape[-1:]
    is_bias = addend.shape in (columns, (1, *columns)) and call["beta"] == call["alpha"] == 1
    result = _on_the_cube(operator, names, call) if left.dtype not in _HALVES or is_bias else None
    if result is not None or _in_default_mode(call, operator, "cube_product") == "exact":
        return call.run() if result is None else result
    total = call["beta"] * addend.float() if call["beta"] else 0
    result = call.run()  # for PyTorch's checks, and the tensor to return
    product = call.narrowed(left.float() @ right.float(), left.dtype, "the product")
    return result.copy_(total + call["alpha"] * product)


def _is_number(value: Any) -> bool:
    return not isinstance(value, torch.Tensor)


def _operand(call: HostCall, operator: str, value: Any, dtype: Any) -> Any:
    """In float32. A number is first rounded to the result's dtype, unless the chip keeps it."""
    if not _is_number(value):
        return value.float()
    number = torch.tensor(value, dtype=torch.float32)
    wide = str(dtype).removeprefix("torch.") in call.profile.rule(operator, "wide_number")
    return number if wide else call.narrowed(number, dtype, "a number beside a tensor")


def _arithmetic(operator: str, call: HostCall) -> Any:
    """The CPU has its own ways with a number or `alpha` beside a 16-bit tensor."""
    left, right, alpha = call["self"], call["other"], call.get("alpha", 1)
    if _is_number(left) or left.dtype not in _HALVES or call.get("rounding_mode"):
        return call.run()
    if not _is_number(right) and (alpha == 1 or right.dtype is not left.dtype):
        return call.run()
    if isinstance(right, complex | bool) or isinstance(alpha, complex):
        return call.run()
    right = _operand(call, operator, right, left.dtype)
    if alpha != 1:
        right = right.double() * torch.tensor(alpha, dtype=torch.float32)
        rounded = call.profile.rule(operator, "rounds_product") if operator == "add" else ()
        if str(left.dtype).removeprefix("torch.") in rounded:
            scale = torch.tensor(alpha, dtype=left.dtype)
            right = _operand(call, operator, call["other"], left.dtype).to(left.dtype) * scale
    result = getattr(torch, operator)(
        left.to(torch.promote_types(right.dtype, torch.float32)), right
    )
    return call.deliver(result.float().to(left.dtype))


def _power(call: HostCall) -> Any:
    base, exponent = call["self"], call["exponent"]
    dtype = torch.result_type(base, exponent)
    if dtype.is_complex or dtype is torch.bool:
        return call.run()
    changes = {}
    if dtype in _HALVES and _is_number(exponent):
        changes["exponent"] = exponent = _operand(call, "pow", exponent, dtype).item()
    if not call.profile.rule("pow", "saturates"):
        return call.run(**changes)
    base, exponent = (
        torch.as_tensor(each).to(torch.float64, copy=True) for each in (base, exponent)
    )
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    result, exact = call.run(**changes), base**exponent
    possible = base.isfinite() & exponent.isfinite() & (base != 0)
    above, below = possible & (exact > limits.max), possible & (exact < limits.min)
    if above.any() or below.any():
        reason = "a power overflowed, and this chip gives the largest finite value in its place"
        call.differs(reason, "Compute it in a wider dtype.", MANUAL)
        result.masked_fill_(above, limits.max).masked_fill_(below, limits.min)
    return result


def _glu(operator: str, names: Sequence[str], call: HostCall) -> Any:
    """In 16 bits most chips round between the steps of a chain, as our operator does."""
    tensors = [call[name] for name in names]
    if tensors[0].dtype not in _HALVES or not tensors[0].numel():
        return call.run()
    call.run()  # for PyTorch's checks
    ours: Any = REGISTRY[operator]
    return call.deliver(ours(*tensors, call["dim"], platform=call.profile))


def _sort(call: HostCall) -> Any:
    keys = call["self"]
    if keys.dtype is not torch.float32 or call.profile.rule("sort", "sorts_float32"):
        return call.run()
    return call.run(self=call.narrowed(keys, torch.float16, "the keys"))


def _max(call: HostCall) -> Any:
    tensor = call["self"]
    by_dim = call.get("dim") is not None
    if not by_dim or tensor.dtype is not torch.int64 or call.profile.rule("max_dim", "exact_int64"):
        return call.run()
    values, indices = call.as_float32(tensor).max(call["dim"], call["keepdim"])
    return call.deliver(_integers(values, tensor.dtype), indices)


def _cummin(call: HostCall) -> Any:
    tensor = call["self"]
    if tensor.dtype is not torch.int32:
        return call.run()
    return call.run(self=_integers(call.as_float32(tensor), torch.int32))


def _threshold(call: HostCall) -> Any:
    tensor = call["self"]
    if tensor.dtype is not torch.int32:
        return call.run()
    rounded = _integers(call.as_float32(tensor), torch.int32)
    return call.deliver(torch.threshold(rounded, call["threshold"], call["value"]))


def _remainder(call: HostCall) -> Any:
    """An integer divisor of 0 gives the dividend, where the CPU raises."""
    dtype = torch.result_type(call["self"], call["other"])
    if dtype.is_floating_point or dtype.is_complex or dtype is torch.bool:
        return call.run()
    left, right = (torch.as_tensor(call[name]).to(dtype) for name in ("self", "other"))
    if dtype is torch.int32:
        left, right = (_integers(call.as_float32(each), dtype) for each in (left, right))
    if (is_zero := right == 0).any():
        reason = "an integer remainder by 0 gave the dividend, where the CPU raises an error"
        call.differs(reason, "Keep 0 out of the divisor.", MANUAL)
    return call.deliver(torch.where(is_zero, left, left % right.masked_fill(is_zero, 1)))


def _batch_norm(call: HostCall) -> Any:
    """The third result is the variance, though PyTorch calls it `invstd`."""
    result = call.run()
    if not call["training"] or call.profile.rule("batch_norm", "saves_invstd"):
        return result
    tensor = call["input"].to(torch.promote_types(call["input"].dtype, torch.float32))
    variance = tensor.var([0, *range(2, tensor.dim())], correction=0)
    saved = variance if call.get("out") is None else result[2].copy_(variance)
    return *result[:2], saved, *result[3:]


def _batch_norm_backward(call: HostCall) -> Any:
    if not call["train"] or call.profile.rule("batch_norm", "saves_invstd"):
        return call.run()
    if torch.is_grad_enabled():
        reason = (
            "this chip saves the variance as `invstd`, which PyTorch's formula for the second "
            "derivative of a batch norm then takes for the inverse deviation"
        )
        call.differs(reason, "Use another norm under `create_graph=True`.", MANUAL)
    inverse = (call["save_invstd"] + call["eps"]).rsqrt()
    return call.run(save_invstd=inverse.to(call["save_mean"].dtype))


def _adaptive_average(call: HostCall) -> Any:
    tensor = call["self"]
    narrows = call.profile.rule("adaptive_avg_pool2d", "narrows_float32")
    if not narrows or tensor.dtype is not torch.float32 or list(call["output_size"]) == [1, 1]:
        return call.run()
    result = call.run(self=call.narrowed(tensor, torch.float16, "the map"))
    return result.copy_(result.half())


def _with_int32_indices(call: HostCall, **changes: Any) -> Any:
    values, indices = call.run(**changes)
    return values, indices if call.get("out") is not None else indices.int()


def _max_pool2d(call: HostCall) -> Any:
    """Before the 950 the indices are a mask whose layout is not known, so they stay the CPU's."""
    tensor = call["self"]
    if call.profile.family == "ascend910" and tensor.dtype is torch.float32:
        return call.run(self=call.narrowed(tensor, torch.float16, "the map"))
    return _with_int32_indices(call) if call.profile.family == _NEWEST else call.run()


def _from_int32_indices(call: HostCall) -> Any:
    return call.run(indices=call["indices"].long())


def _fused_adamw(call: HostCall) -> Any:
    """It ignores what a GradScaler passes. With a tensor `lr` it runs on the host."""
    if not _is_number(call["lr"]):
        return call.run()
    names = "lr", "beta1", "beta2", "weight_decay", "eps"
    numbers = {name: torch.tensor(call[name], dtype=torch.float32).item() for name in names}
    return call.run(**numbers, grad_scale=None, found_inf=None)


def _rule(function: Callable[..., Any], operator: str, names: str) -> _Rule:
    """`operator` is ours, whose options in the profile say how the named arguments are rounded."""
    return functools.partial(function, operator, names.split())


_RULES: Mapping[str, _Rule] = {
    "gelu": _gelu,
    "gelu_backward": _gelu,
    "mm": _rule(_on_the_cube, "matmul", "self mat2"),
    "mv": _rule(_on_the_cube, "matmul", "self vec"),
    "bmm": _rule(_on_the_cube, "batch_matmul", "self mat2"),
    "addmv": _rule(_on_the_cube, "addmm", "mat vec"),
    "addbmm": _rule(_on_the_cube, "baddbmm", "batch1 batch2"),
    "addmm": _rule(_added_product, "addmm", "mat1 mat2"),
    "baddbmm": _rule(_added_product, "baddbmm", "batch1 batch2"),
    "convolution": _rule(_on_the_cube, "convolution", "input weight"),
    "_convolution": _rule(_on_the_cube, "convolution", "input weight"),
    "convolution_backward": _rule(_on_the_cube, "convolution_backward", "grad_output input weight"),
    "avg_pool2d": _rule(_on_the_cube, "avg_pool2d", "self"),
    "avg_pool2d_backward": _rule(_on_the_cube, "avg_pool2d_backward", "grad_output"),
    **{name: functools.partial(_arithmetic, name) for name in ("add", "sub", "mul", "div")},
    "pow": _power,
    "glu": _rule(_glu, "glu", "self"),
    "glu_backward": _rule(_glu, "glu_backward", "grad_output self"),
    "sort": _sort,
    "max": _max,
    "cummin": _cummin,
    "threshold": _threshold,
    "remainder": _remainder,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit": _batch_norm,
    "_native_batch_norm_legit_functional": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "_adaptive_avg_pool2d": _adaptive_average,
    "max_pool2d_with_indices": _max_pool2d,
    "max_pool3d_with_indices": _with_int32_indices,
    "adaptive_max_pool3d": _with_int32_indices,
    "max_pool2d_with_indices_backward": _from_int32_indices,
    "max_pool3d_with_indices_backward": _from_int32_indices,
    "adaptive_max_pool3d_backward": _from_int32_indices,
    "max_unpool2d": _from_int32_indices,
    "max_unpool3d": _from_int32_indices,
    "_fused_adamw": _fused_adamw,
}
