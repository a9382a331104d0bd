"""The routes that depend on an op's arguments, or that change them on the way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from aclnn.platform.ascend.torch_npu import Chip
from aclnn.pytorch.checker import attention
from aclnn.pytorch.checker.calls import (
    MANUAL,
    PYTORCH,
    SOURCE_CODE,
    SUPPORT_LIST,
    AclnnCall,
    AtenCall,
    DTypeArgument,
    Judgement,
    Spec,
    specs,
)
from aclnn.pytorch.checker.rules import LEGACY, TRY_IT, judge
from aclnn.pytorch.checker.steps import (
    Route,
    extracted_steps,
    filled,
    is_twin,
    recorded,
    written_steps,
)

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def yields_float32(call: AtenCall) -> bool:
    """`.double()` does, unless the same call names a device or a layout."""
    given = call.arguments
    return (
        call.name == "_to_copy"
        and given["dtype"] == "float64" != given["self"].dtype
        and given["device"] is given["layout"] is None
        and not given["self"].on_host
    )


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, Spec) or value.on_host


def _number(value: Any) -> Any:
    """A host tensor's value is not known, and only its kind matters."""
    if not isinstance(value, Spec):
        return value
    return True if value.dtype == "bool" else 2 if "int" in value.dtype else 2.0


def _promoted(dtype: str, number: Any) -> str:
    """The dtype of a tensor combined with a Python number."""
    if isinstance(number, float) and (dtype == "bool" or "int" in dtype):
        return "float32"
    return "int64" if type(number) is int and dtype == "bool" else dtype


def binary(chip: Chip, call: AtenCall, with_tensor: str, with_scalar: str) -> Route:
    given = call.arguments
    left, right = given["self"], given.get("other", given.get("exponent"))
    rest = (given["alpha"],) if "alpha" in given else ()
    uploads = chip.compares_tensors and call.name in _COMPARISONS and call.overload == "Tensor"
    if not specs((left, right)):
        return
    if _is_scalar(right) and isinstance(left, Spec) and not uploads:
        yield AclnnCall(with_scalar, (left, _number(right), *rest), {}, is_twin(call, with_scalar))
    elif not _is_scalar(left) or call.in_place:
        yield AclnnCall(with_tensor, (left, right, *rest), {}, is_twin(call, with_tensor))
    elif call.name == "pow" and not isinstance(left, Spec):
        yield AclnnCall("PowScalarTensor", (right,))
    elif not isinstance(left, Spec) and (steps := extracted_steps(chip, call)):
        yield from filled(steps, call)
    elif call.name == "add" and chip.scalar_left_add and right.dtype != "bool":
        yield AclnnCall(chip.scalar_left_add, (right,))
    else:
        uploaded = left if isinstance(left, Spec) else Spec((), _promoted(right.dtype, left))
        yield AclnnCall(with_tensor, (uploaded, right, *rest))


def _gelu(chip: Chip, call: AtenCall) -> Route:
    (step,) = written_steps(chip, call)
    yield from recorded(chip, call)
    if call.arguments["approximate"] == "none" and "approximate" not in step.arguments:
        yield Judgement(
            "differs",
            f"aclnn{step.row}",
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
    if any(each.dtype.startswith("float8") for each in (source, target)):
        # Of the two operators that a copy can reach, only Cast lists them.
        yield AclnnCall("Cast", (source, DTypeArgument(target.dtype)))
        return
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
    yield from recorded(chip, call._replace(overload=overload), value=_number(value))


def _on_a_copy(chip: Chip, call: AtenCall) -> Route:
    """The operator works in place only."""
    if not call.in_place:
        yield AclnnCall("InplaceCopy", (call.arguments["self"],) * 2)
    yield from recorded(chip, call)


def _index_put(chip: Chip, call: AtenCall) -> Route:
    target, values = call.arguments["self"], call.arguments["values"]
    # PyTorch assigns one host number through a mask with `masked_fill_`, which converts it.
    masks = [each.dtype in ("bool", "uint8") for each in specs(call.arguments["indices"])]
    fills = values.on_host and masks == [True] and not call.arguments["accumulate"]
    if values.dtype != target.dtype and not fills:
        reason = "an indexed assignment needs values of the tensor's own dtype, in PyTorch too"
        fix = "Convert the values with `.to(tensor.dtype)`."
        yield Judgement("refused", "aclnnIndexPutImpl", reason, fix, PYTORCH)
    elif call.name == "index_put":
        yield from _on_a_copy(chip, call)
    else:
        yield from recorded(chip, call)


def _index_fill(chip: Chip, call: AtenCall) -> Route:
    """The host reads a value that is a tensor."""
    return recorded(chip, call, value=_number(call.arguments["value"]))


def _lerp(chip: Chip, call: AtenCall) -> Route:
    weight = call.arguments["weight"]
    if _is_scalar(weight):
        return filled(chip.routes["lerp"], call, weight=_number(weight))
    return recorded(chip, call)


def _one_hot(chip: Chip, call: AtenCall) -> Route:
    """Without `num_classes`, the host reads the largest index."""
    return recorded(chip, call, num_classes=max(call.arguments["num_classes"], 1))


def _repeat_interleave(chip: Chip, call: AtenCall) -> Route:
    given = call.arguments
    if call.overload.startswith("Tensor"):
        yield AclnnCall("RepeatInterleaveTensor", (given["repeats"],))
        return
    by_tensor = isinstance(given["repeats"], Spec)
    row = "RepeatInterleave" + "Int" * (not by_tensor) + "WithDim" * (given["dim"] is not None)
    # The host adds up a tensor of repeats, and any sum will do.
    size = min(math.prod(given["self"].shape), 1) if by_tensor else None
    yield AclnnCall(row, (given["self"], given["repeats"], given["dim"], size))


def _max_pool(chip: Chip, call: AtenCall) -> Route:
    """The pool with indices, which only its gradient reads. A line is a map one cell high."""
    tensor = call.arguments["self"]
    if call.name.startswith("max_pool1d"):
        tensor = tensor._replace(shape=(*tensor.shape[:-1], 1, *tensor.shape[-1:]))
    name = "max_pool2d_with_indices" + "_backward" * call.name.endswith("_backward")
    return filled(chip.routes[name], call, self=tensor)


def _max_pool3d_backward(chip: Chip, call: AtenCall) -> Route:
    """The chip's indices are int32, whatever the CPU's are."""
    steps = extracted_steps(chip, call._replace(overload="default"))
    return filled(steps, call, indices=call.arguments["indices"]._replace(dtype="int32"))


def _kl_div_backward(chip: Chip, call: AtenCall) -> Route:
    given = call.arguments
    of_input, of_target = given["needs_gradient"]
    if of_input:
        yield from recorded(chip, call)
    if of_target:
        yield AclnnCall("KlDivTargetBackward", (None, given["self"], given["target"]))


def _logits_loss_backward(chip: Chip, call: AtenCall) -> Route:
    yield from recorded(chip, call)
    if call.arguments["needs_gradient"][1]:
        reason = "torch_npu's derivative of this loss gives the target no gradient"
        fix = "Detach the target, or write the loss with `logsigmoid`."
        yield Judgement("differs", None, reason, fix, SOURCE_CODE)


def _unless_whole(chip: Chip, call: AtenCall) -> Route:
    """An integer is returned as it is, before any operator sees it."""
    if "int" not in call.arguments["self"].dtype or call.overload.startswith("decimals"):
        yield from recorded(chip, call)


def _prelu(chip: Chip, call: AtenCall) -> Route:
    """aten has given the slopes the input's rank, and torch_npu makes them a vector again."""
    weight = call.arguments["weight"]
    yield from recorded(chip, call, weight=weight._replace(shape=(math.prod(weight.shape),)))


def _index(chip: Chip, call: AtenCall) -> Route:
    indices = specs(call.arguments["indices"])
    masks = [each for each in indices if each.dtype in ("bool", "uint8")]
    yield from (AclnnCall("NonzeroV2", (mask,)) for mask in masks)
    yield from recorded(chip, call, indices=[each for each in indices if each not in masks])


def _argmax(chip: Chip, call: AtenCall) -> Route:
    tensor = call.arguments["self"]
    flattened = call.arguments["dim"] is None
    yield from recorded(chip, call, self=Spec((1,), tensor.dtype) if flattened else tensor)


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
    yield from recorded(chip, call, **wide)


def _group_norm_backward(chip: Chip, call: AtenCall) -> Route:
    """The chip's statistics have the input's dtype."""
    dtype = call.arguments["input"].dtype
    own = {name: call.arguments[name]._replace(dtype=dtype) for name in ("mean", "rstd")}
    yield from recorded(chip, call, **own)


def _batch_norm_backward(chip: Chip, call: AtenCall) -> Route:
    yield from recorded(chip, call)
    gradient, weight = call.arguments["grad_out"], call.arguments["weight"]
    if weight and weight.dtype != gradient.dtype and not chip.float32_batch_norm:
        reason = (
            "the manual asks for parameters in the gradient's dtype, and torch_npu passes others"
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
        yield from recorded(chip, native, input=tensor, grad_output=tensor)


def _convolution(chip: Chip, call: AtenCall) -> Route:
    given = call.arguments
    input, weight, bias = given["input"], given["weight"], given.get("bias")
    if any(each.dtype != input.dtype for each in specs((weight, bias))):
        reason = "a convolution's parameters must have the input's dtype"
        fix = "Convert the layer and its input to one dtype."
        yield Judgement("refused", "aclnnConvolution", reason, fix, SOURCE_CODE)
    elif input.rank == 5 and call.name == "convolution":
        yield from filled(
            [each._replace(row="Convolution3d") for each in chip.routes[call.name]], call
        )
        # In 3-D torch_npu does call the operator, so a refusal holds, but in internal formats.
        if "Convolution" in chip.legacy:
            yield Judgement("doubtful", "aclnnConvolution", LEGACY, TRY_IT, SOURCE_CODE)
    else:
        yield from recorded(chip, call)


def _matmul_backward(chip: Chip, call: AtenCall) -> Route:
    """One product for each gradient."""
    given = call.arguments
    left, right = given["self"], given["other"]
    *left_batch, rows, inner = (1,) * (left.rank == 1) + left.shape
    *right_batch, _, columns = right.shape + (1,) * (right.rank == 1)
    pairs = itertools.zip_longest(left_batch[::-1], right_batch[::-1], fillvalue=1)
    batch = [first if second == 1 else second for first, second in pairs][::-1]
    gradient = Spec((*batch, rows, columns), left.dtype)
    operands = (
        (gradient, Spec((*right_batch, columns, inner), right.dtype)),
        (Spec((*left_batch, inner, rows), left.dtype), gradient),
    )
    for each in itertools.compress(operands, given.get("mask") or given["needs_gradient"]):
        yield AclnnCall("Matmul", each)


BRANCHES: Mapping[str, Callable[[Chip, AtenCall], Route]] = {
    "gelu": _gelu,
    "gelu_backward": _gelu,
    "clone": _copy,
    "copy": _copy,
    "_to_copy": _copy,
    "fill": _fill,
    **dict.fromkeys(("ceil", "round", "trunc"), _unless_whole),
    **dict.fromkeys(("_prelu_kernel", "_prelu_kernel_backward"), _prelu),
    "masked_fill": _on_a_copy,
    "masked_scatter": _on_a_copy,
    **dict.fromkeys(("index_put", "_index_put_impl"), _index_put),
    "index_fill": _index_fill,
    "lerp": _lerp,
    "one_hot": _one_hot,
    "repeat_interleave": _repeat_interleave,
    **dict.fromkeys(("max_pool1d", "max_pool1d_backward"), _max_pool),
    **dict.fromkeys(("max_pool2d", "max_pool2d_backward"), _max_pool),
    "max_pool3d_with_indices_backward": _max_pool3d_backward,
    "adaptive_max_pool3d_backward": _max_pool3d_backward,
    "kl_div_backward": _kl_div_backward,
    "binary_cross_entropy_with_logits_backward": _logits_loss_backward,
    "native_group_norm_backward": _group_norm_backward,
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
