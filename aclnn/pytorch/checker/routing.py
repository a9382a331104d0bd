"""From an aten call to what torch_npu does with it. The plain routes are data; these are not."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from aclnn.platform.ascend.facts import document
from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker import attention
from aclnn.pytorch.checker.calls import (
    MANUAL,
    NO_SOURCE,
    SOURCE_CODE,
    SUPPORT_LIST,
    AclnnCall,
    AtenCall,
    Judgement,
    Spec,
    specs,
)
from aclnn.pytorch.checker.rules import TRY_IT, judge

Route: TypeAlias = Iterator[AclnnCall | Judgement]
_Entry = TypeVar("_Entry")
# Any op on tensors that the model itself moved to the host.
ON_HOST = AtenCall("(host)", "", False, {})
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def judgements(chip: Chip, call: AtenCall) -> list[Judgement]:
    """A special reservation about an operator replaces its "ok"."""
    found = [
        each
        for step in _route(chip, call)
        for each in (judge(chip, step) if isinstance(step, AclnnCall) else [step])
    ]
    refused = {each.aclnn_op for each in found if each.verdict == "refused"}
    reserved = {each.aclnn_op for each in found if each.verdict != "ok"}
    return [
        each
        for each in found
        if each.verdict == "refused"
        or each.aclnn_op not in (reserved if each.verdict == "ok" else refused)
    ]


def needs_result(chip: Chip, name: str) -> bool:
    """Whether the op must run before it is judged. Such an op writes to none of its arguments."""
    return any("result" in step.arguments for step in chip.routes.get(name, ()))


def launches_nothing(name: str) -> bool:
    return name in document("routes")["no_kernel"]


def yields_float32(call: AtenCall) -> bool:
    """`.double()` does, unless the same call names a device or a layout."""
    given = call.arguments
    return (
        call.name == "_to_copy"
        and given["dtype"] == "float64" != given["self"].dtype
        and given["device"] is given["layout"] is None
        and not given["self"].on_host
    )


def _route(chip: Chip, call: AtenCall) -> Route:
    if call is ON_HOST:
        yield Judgement(
            "host", None, "the code moved its tensors there with `.cpu()`", "", NO_SOURCE
        )
    elif call.name in chip.host:
        reason = "torch_npu has no kernel for it here, and copies the tensors to the CPU and back"
        fix = "Write it with other ops, or accept the transfers."
        if call.name == "_transformer_encoder_layer_fwd":
            fix = "Call `torch.backends.mha.set_fastpath_enabled(False)`."
        yield Judgement("host", None, reason, fix, SOURCE_CODE)
    elif call.name in _SPECIAL:
        yield from _SPECIAL[call.name](chip, call)
    elif rows := _look_up(chip.binary, call):
        yield from _binary(chip, call, *rows)
    elif call.name in chip.routes:
        yield from _plain(chip, call)
    else:
        reason = "what torch_npu does with this op is not recorded"
        if release := document("routes")["first_registered"].get(call.name):
            reason = (
                f"it runs on the host before torch_npu {release}, and what the kernel of later "
                "releases accepts is not recorded"
            )
        yield Judgement("unknown", None, reason, TRY_IT, SOURCE_CODE if release else NO_SOURCE)


def _look_up(table: Mapping[str, _Entry], call: AtenCall) -> _Entry | None:
    return table.get(f"{call.name}.{call.overload}", table.get(call.name))


def _plain(chip: Chip, call: AtenCall, **replaced: Any) -> Iterator[AclnnCall]:
    given = {**call.arguments, **replaced}
    for step in _look_up(chip.routes, call) or ():
        keywords = {key: given[name] for key, name in step.keywords.items()}
        twin = call.in_place and not step.row.endswith("Impl")
        yield AclnnCall(step.row, tuple(map(given.get, step.arguments)), keywords, twin)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, Spec) or value.on_host


def _number(value: Any) -> Any:
    """A host tensor's value is not known, and only its kind matters."""
    if not isinstance(value, Spec):
        return value
    return True if value.dtype == "bool" else 2 if "int" in value.dtype else 2.0


def _binary(chip: Chip, call: AtenCall, with_tensor: str, with_scalar: str) -> Route:
    given = call.arguments
    left, right = given["self"], given.get("other", given.get("exponent"))
    rest = (given["alpha"],) if "alpha" in given else ()
    uploads = chip.compares_tensors and call.name in _COMPARISONS and call.overload == "Tensor"
    if not specs((left, right)):
        return
    if _is_scalar(right) and isinstance(left, Spec) and not uploads:
        yield AclnnCall(with_scalar, (left, _number(right), *rest), {}, call.in_place)
    elif not _is_scalar(left) or call.in_place:
        yield AclnnCall(with_tensor, (left, right, *rest), {}, call.in_place)
    elif call.name == "pow" and not isinstance(left, Spec):
        yield AclnnCall("PowScalarTensor", (right,))
    elif call.name == "add" and chip.scalar_left_add and right.dtype != "bool":
        yield AclnnCall(chip.scalar_left_add, (right,))
    else:
        uploaded = left if isinstance(left, Spec) else Spec((), right.dtype)
        yield AclnnCall(with_tensor, (uploaded, right, *rest))


def _gelu(chip: Chip, call: AtenCall) -> Route:
    (step,) = _plain(chip, call)
    yield step
    if call.arguments["approximate"] == "none" and "none" not in step.arguments:
        yield Judgement(
            "differs",
            f"aclnn{'Inplace' * call.in_place}{step.row}",
            "torch_npu drops `approximate` here and silently uses the tanh form, not the erf "
            "form: gelu(-2.7) is -0.008888 instead of -0.009361",
            'Pass approximate="tanh" everywhere, or set TORCH_NPU_USE_COMPATIBLE_IMPL=1 '
            "(torch_npu 26.0.0 and newer).",
            SOURCE_CODE,
        )


def _copy(chip: Chip, call: AtenCall) -> Route:
    given = call.arguments
    source = given.get("src", given["self"])
    dtype = "float32" if yields_float32(call) else given.get("dtype") or given["self"].dtype
    target = Spec(given["self"].shape, str(dtype))
    if str(given.get("memory_format")).startswith("channels_last"):
        reason = f"torch_npu raises for the memory format {given['memory_format']}"
        yield Judgement("refused", None, reason, "Drop `memory_format`.", SOURCE_CODE)
        return
    if yields_float32(call):
        reason = "torch_npu turns a conversion to float64 into one to float32, with one warning"
        fix = "Stay in float32, or do the float64 work on the host, after `.cpu()`."
        yield Judgement("differs", "aclnnInplaceCopy", reason, fix, SOURCE_CODE)
    lacking = {source.dtype, target.dtype} & set(chip.profile.refused_dtypes)
    if call.name == "_to_copy" and lacking and source.dtype != target.dtype:
        # The commonest report from older chips. It is judged as the Cast that those users met.
        for each in judge(chip, AclnnCall("Cast", (source, given["dtype"]))):
            releases = ". torch_npu calls Cast up to 7.3.0, and InplaceCopy in later releases"
            yield each._replace(reason=each.reason + releases)
        return
    for each in judge(chip, AclnnCall("InplaceCopy", (target, source))):
        hidden = call.name == "clone" and each.verdict == "refused"
        opening = "this line copies, as `reshape` and `contiguous` do after a permute, and "
        yield each._replace(reason=opening * hidden + each.reason)
    if chip.support_list and target.dtype == "int16" and target.rank > 5:
        reason = "torch_npu's support list excludes int16 above rank 5, though CANN takes it"
        yield Judgement("doubtful", "aclnnInplaceCopy", reason, TRY_IT, SUPPORT_LIST)


def _fill(chip: Chip, call: AtenCall) -> Route:
    value = call.arguments["value"]
    overload = "Scalar" if _is_scalar(value) else "Tensor"
    yield from _plain(chip, call._replace(overload=overload), value=_number(value))


def _on_a_copy(chip: Chip, call: AtenCall) -> Route:
    """The operator works in place only."""
    if not call.in_place:
        yield AclnnCall("InplaceCopy", (call.arguments["self"],) * 2)
    yield from _plain(chip, call)


def _unless_whole(chip: Chip, call: AtenCall) -> Route:
    """An integer is returned as it is, before any operator sees it."""
    if "int" not in call.arguments["self"].dtype or call.overload.startswith("decimals"):
        yield from _plain(chip, call)


def _prelu(chip: Chip, call: AtenCall) -> Route:
    """aten has given the slopes the input's rank, and torch_npu makes them a vector again."""
    weight = call.arguments["weight"]
    yield from _plain(chip, call, weight=weight._replace(shape=(math.prod(weight.shape),)))


def _index(chip: Chip, call: AtenCall) -> Route:
    indices = specs(call.arguments["indices"])
    masks = [each for each in indices if each.dtype in ("bool", "uint8")]
    yield from (AclnnCall("NonzeroV2", (mask,)) for mask in masks)
    yield from _plain(chip, call, indices=[each for each in indices if each not in masks])


def _argmax(chip: Chip, call: AtenCall) -> Route:
    tensor = call.arguments["self"]
    flattened = call.arguments["dim"] is None
    yield from _plain(chip, call, self=Spec((1,), tensor.dtype) if flattened else tensor)


def _safe_softmax(chip: Chip, call: AtenCall) -> Route:
    scores = call.arguments["self"]
    scores = Spec(scores.shape, str(call.arguments["dtype"] or scores.dtype))
    mask = Spec(scores.shape, "bool")
    yield AclnnCall("Softmax", (scores, call.arguments["dim"]))
    yield AclnnCall("IsNegInf", (scores,))
    yield AclnnCall("All", (mask,))
    yield AclnnCall("SWhere", (mask, Spec((), scores.dtype), scores))


def _layer_norm_backward(chip: Chip, call: AtenCall) -> Route:
    """The chip's statistics are float32, whatever the CPU's are."""
    wide = {name: call.arguments[name]._replace(dtype="float32") for name in ("mean", "rstd")}
    yield from _plain(chip, call, **wide)


def _batch_norm_backward(chip: Chip, call: AtenCall) -> Route:
    yield from _plain(chip, call)
    gradient, weight = call.arguments["grad_out"], call.arguments["weight"]
    if weight and weight.dtype != gradient.dtype and not chip.float32_batch_norm:
        reason = (
            f"the manual asks for parameters in the gradient's dtype, {gradient.dtype}, and "
            f"torch_npu passes {weight.dtype}"
        )
        yield Judgement("doubtful", "aclnnBatchNormBackward", reason, TRY_IT, MANUAL)


def _dropout(chip: Chip, call: AtenCall) -> Route:
    """`dropout` in all its forms is `native_dropout`."""
    given = call.arguments
    tensor = given.get("input") or given["self"]
    if given["p"] == 0 or given["train"] is False:
        yield AclnnCall("InplaceCopy", (tensor, tensor))
    else:
        name = "native_" + call.name.removeprefix("native_")
        native = call._replace(name=name, in_place=False)
        yield from _plain(chip, native, input=tensor, grad_output=tensor)


def _convolution(chip: Chip, call: AtenCall) -> Route:
    given = call.arguments
    input, weight, bias = given["input"], given["weight"], given.get("bias")
    for other in specs((weight, bias)):
        if other.dtype != input.dtype:
            reason = f"parameters must have the input's dtype, {input.dtype}; got {other.dtype}"
            fix = "Convert the layer and its input to one dtype."
            yield Judgement("refused", "aclnnConvolution", reason, fix, SOURCE_CODE)
            return
    cell = (Spec((1, 1, 1, 1), input.dtype),) * 2
    if call.name == "convolution_backward":
        yield AclnnCall("ConvolutionBackward", (*cell, cell[0]))
    elif input.rank == 5 or given["transposed"]:
        yield AclnnCall("Convolution3d" if input.rank == 5 else "ConvolutionTransposed", cell)
    else:
        windows = [given[name] for name in ("stride", "padding", "dilation")]
        if input.rank == 3:
            # A line is a map one cell high.
            input, weight = (
                each._replace(shape=(*each.shape[:2], 1, *each.shape[2:]))
                for each in (input, weight)
            )
            windows = [(neutral, *values) for neutral, values in zip((1, 0, 1), windows)]
        yield AclnnCall("Convolution", (input, weight, bias, *windows, False, 0, given["groups"]))


def _matmul_backward(chip: Chip, call: AtenCall) -> Route:
    """One product for each gradient."""
    left, right = call.arguments["self"], call.arguments["other"]
    *left_batch, rows, inner = (1,) * (left.rank == 1) + left.shape
    *right_batch, _, columns = right.shape + (1,) * (right.rank == 1)
    pairs = itertools.zip_longest(left_batch[::-1], right_batch[::-1], fillvalue=1)
    batch = [first if second == 1 else second for first, second in pairs][::-1]
    gradient = Spec((*batch, rows, columns), left.dtype)
    operands = (
        (gradient, Spec((*right_batch, columns, inner), right.dtype)),
        (Spec((*left_batch, inner, rows), left.dtype), gradient),
    )
    for each in itertools.compress(operands, call.arguments["needs_gradient"]):
        yield AclnnCall("Matmul", each)


_SPECIAL: Mapping[str, Callable[[Chip, AtenCall], Route]] = {
    "gelu": _gelu,
    "gelu_backward": _gelu,
    "clone": _copy,
    "copy": _copy,
    "_to_copy": _copy,
    "fill": _fill,
    **dict.fromkeys(("ceil", "round", "trunc"), _unless_whole),
    **dict.fromkeys(("_prelu_kernel", "_prelu_kernel_backward"), _prelu),
    "masked_fill": _on_a_copy,
    "index_put": _on_a_copy,
    "index": _index,
    "argmax": _argmax,
    "argmin": _argmax,
    "_safe_softmax": _safe_softmax,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_batch_norm_backward": _batch_norm_backward,
    "native_dropout": _dropout,
    "dropout": _dropout,
    "dropout_backward": _dropout,
    "convolution": _convolution,
    "convolution_backward": _convolution,
    "matmul_backward": _matmul_backward,
    "scaled_dot_product_attention": attention.forward,
    "scaled_dot_product_attention_backward": attention.backward,
}
