"""Average and maximum pools over the last two axes, or over the last one."""

from __future__ import annotations

from aclnn.api.checks import Call, check_dtype, check_shape, same
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.indices import check_index
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Auxiliary, Ints, Numbers, Tensor
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOAT16, FLOAT32, FLOATS, INT32, INT64, NUMBERS, DType
from aclnn.errors import invalid
from aclnn.l0ops import pooling
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.pointwise import convert, widen
from aclnn.l0ops.windows import Window
from aclnn.layout import check_size
from aclnn.ops.cube import CUBE, cube_operands
from aclnn.ops.geometry import (
    MAX_DILATION,
    ONE,
    ZERO,
    check_limit,
    check_map,
    pair,
    per_axis,
    sliding_windows,
    window_counts,
)
from aclnn.platform.declarations import Option

_FREE_PADDING = Option(
    "free_padding", True, "If false, padding must be a whole number, and at most half the kernel"
)
_MAX_DIVISOR = Option("max_divisor", 0, "The largest magnitude of `divisor_override`")
_MIN_OUTPUT_SIZE = Option("min_output_size", 0, "The smallest `output_size` on either axis")
_NARROWS_FLOAT32 = Option(
    "narrows_float32", False, "Whether float32 is pooled in float16, unless `output_size` is (1, 1)"
)


def _pool_windows(
    call: Call,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Numbers,
    ceil_mode: bool,
    dilation: Ints = (1,),
) -> tuple[Window, ...]:
    check_map("input", input)
    kernel, amounts = pair("kernel_size", kernel_size), pair("padding", padding, 0)
    if not call.option("free_padding") and any(
        amount % 1 or 2 * amount > taps for amount, taps in zip(amounts, kernel)
    ):
        rule = f"must be whole and at most half of `kernel_size`, {list(kernel)}, on this chip"
        raise invalid("padding", rule, list(amounts))
    check_limit(call, "max_dilation", "dilation", pair("dilation", dilation))
    # As in ggml, a fraction of a half or more adds one cell after the map.
    widths = [(int(amount), int(amount) + (amount % 1 >= 0.5)) for amount in amounts]
    return sliding_windows(
        input.shape, kernel, stride or kernel, widths, dilation, ceil_mode=ceil_mode
    )


def _summands(call: Call, x: Tensor, cube_math_type: int | None) -> Tensor:
    """A mode narrows what is summed, and not the result."""
    (narrowed,) = cube_operands(call, cube_math_type, x)
    return x if narrowed is x else widen(narrowed)


@operator("AvgPool2d", dtypes=FLOATS, relation=same, options=[_FREE_PADDING, *CUBE])
def avg_pool2d(
    call: Call,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Numbers = ZERO,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    cube_math_type: int | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The average of each window. `stride` defaults to `kernel_size`."""
    return pooling.average_pool(
        _summands(call, input, cube_math_type),
        windows=_pool_windows(call, input, kernel_size, stride, padding, ceil_mode),
        count_padding=count_include_pad,
        divisor=divisor_override,
    )


def _as_gradient(call: Call) -> DType:
    """Same, but for `input`, which gives only a shape."""
    grad_out = call.operands["grad_out"]
    assert isinstance(grad_out, Tensor)
    check_dtype("out", call.outputs[0].dtype, (grad_out.dtype,), "that of `grad_out`")
    return grad_out.dtype


@operator(
    "AvgPool2dBackward",
    dtypes=FLOATS,
    relation=_as_gradient,
    options=[_FREE_PADDING, _MAX_DIVISOR, *CUBE],
)
def avg_pool2d_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Numbers = ZERO,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    cube_math_type: int | None = None,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `avg_pool2d`. Only the shape of `input` is used."""
    windows = _pool_windows(call, input, kernel_size, stride, padding, ceil_mode)
    extents = input.shape[-2:]
    pooled = (*input.shape[:-2], *window_counts(windows, extents))
    check_shape("grad_out", grad_out, pooled, "that of the pool's result")
    check_limit(call, "max_divisor", "divisor_override", [abs(divisor_override)], "a magnitude")
    return pooling.average_pool_grad(
        _summands(call, grad_out, cube_math_type),
        windows=windows,
        extents=extents,
        count_padding=count_include_pad,
        divisor=divisor_override,
    )


@operator("MaxPool", dtypes=NUMBERS, relation=same, options=[_FREE_PADDING, MAX_DILATION])
def max_pool2d(
    call: Call,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Numbers = ZERO,
    dilation: Ints = ONE,
    ceil_mode: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """The maximum of each window, ignoring padding. NaN propagates."""
    windows = _pool_windows(call, input, kernel_size, stride, padding, ceil_mode, dilation)
    return pooling.max_pool(input, windows=windows)


@operator(
    "AdaptiveAvgPool2d", dtypes=FLOATS, relation=same, options=[_MIN_OUTPUT_SIZE, _NARROWS_FLOAT32]
)
def adaptive_avg_pool2d(
    call: Call, input: Tensor, output_size: Ints, out: Output = REQUIRED
) -> Tensor:
    """Averages of the windows that divide the map most evenly into `output_size`."""
    check_map("input", input, allows_no_channels=True)
    size = pair("output_size", output_size, call.option("min_output_size"))
    check_size("output_size", (*input.shape[:-2], *size), input.dtype.compute)
    if input.dtype is FLOAT32 and size != (1, 1) and call.option("narrows_float32"):
        call.note(NoteKind.CAVEAT, "this chip pools float32 in float16, which overflows past 65504")
        input = convert(input, FLOAT16)
    return pooling.adaptive_average_pool(input, size=size)


def _check_maxima(x: Tensor, out: Output, indices: Output) -> None:
    check_dtype("out", out.dtype, (x.dtype,), "that of `input`")
    check_dtype("indices", indices.dtype, (INT64, INT32), "that of an index")
    if indices.dtype is INT32 and x.shape[-2] * x.shape[-1] > INT32.highest:
        raise invalid("indices", "must be int64 to count through so large a map", INT32)


@operator("MaxPool2dWithIndices", dtypes=FLOATS, options=[_FREE_PADDING])
def max_pool2d_with_indices(
    call: Call,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Numbers = ZERO,
    dilation: Ints = ONE,
    ceil_mode: bool = False,
    out: Output = REQUIRED,
    indices: Output = REQUIRED,
) -> tuple[Tensor, Tensor]:
    """As `max_pool2d`, with the flat index of each maximum in its plane."""
    windows = _pool_windows(call, input, kernel_size, stride, padding, ceil_mode, dilation)
    _check_maxima(input, out, indices)
    places = pooling.max_pool_indices(input, windows=windows)
    return pooling.max_pool(input, windows=windows), places


def _to_maxima(grad_out: Tensor, input: Tensor, indices: Tensor) -> Tensor:
    check_index("indices", indices)
    check_shape("indices", indices, grad_out.shape, "that of `grad_out`")
    return pooling.to_maxima(grad_out, indices, shape=input.shape)


@operator("MaxPool2dWithIndicesBackward", dtypes=FLOATS, relation=same, options=[_FREE_PADDING])
def max_pool2d_with_indices_backward(
    call: Call,
    grad_out: Tensor,
    input: Tensor,
    indices: Auxiliary,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Numbers = ZERO,
    dilation: Ints = ONE,
    ceil_mode: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """The gradient of `max_pool2d_with_indices`. Only the shape of `input` is used."""
    windows = _pool_windows(call, input, kernel_size, stride, padding, ceil_mode, dilation)
    pooled = (*input.shape[:-2], *window_counts(windows, input.shape[-2:]))
    check_shape("grad_out", grad_out, pooled, "that of the pool's result")
    return _to_maxima(grad_out, input, indices)


@operator("AdaptiveMaxPool2d", dtypes=FLOATS)
def adaptive_max_pool2d(
    call: Call, input: Tensor, output_size: Ints, out: Output = REQUIRED, indices: Output = REQUIRED
) -> tuple[Tensor, Tensor]:
    """The maxima of the windows of `adaptive_avg_pool2d`, and their flat indices."""
    check_map("input", input)
    size = pair("output_size", output_size, 0)
    cells = (extent + 2 * count for extent, count in zip(input.shape[-2:], size))
    check_size("output_size", (*input.shape[:-2], *cells), INT64)
    _check_maxima(input, out, indices)
    return pooling.adaptive_max_pool(input, size=size)


@operator("AdaptiveMaxPool2dBackward", dtypes=FLOATS, relation=same)
def adaptive_max_pool2d_backward(
    call: Call, grad_out: Tensor, input: Tensor, indices: Auxiliary, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `adaptive_max_pool2d`. Only the shape of `input` is used."""
    check_map("input", input)
    if grad_out.rank != input.rank or grad_out.shape[:-2] != input.shape[:-2]:
        rule = f"must match `input`, {list(input.shape)}, except in its last two axes"
        raise invalid("grad_out", rule, f"shape {list(grad_out.shape)}")
    return _to_maxima(grad_out, input, indices)


def _as_map(x: Tensor) -> Tensor:
    """A line is a map one cell high."""
    if x.rank not in (2, 3):
        raise invalid("input", "must be [N, C, L] or [C, L]", f"shape {list(x.shape)}")
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def _as_line(x: Tensor) -> Tensor:
    return reshape(x, (*x.shape[:-2], x.shape[-1]))


def _line_windows(
    call: Call,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    dilation: Ints = (1,),
) -> tuple[Window, ...]:
    kernel = 1, *per_axis("kernel_size", kernel_size, 1)
    steps, gaps = (
        (1, *per_axis("stride", stride or kernel_size, 1)),
        per_axis("dilation", dilation, 1),
    )
    sides = 0, *per_axis("padding", padding, 1, 0)
    return _pool_windows(call, x, kernel, steps, sides, ceil_mode, gaps)


@operator(like="MaxPool", dtypes=NUMBERS, relation=same, options=[_FREE_PADDING, MAX_DILATION])
def max_pool1d(
    call: Call,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = ZERO,
    dilation: Ints = ONE,
    ceil_mode: bool = False,
    out: Output = REQUIRED,
) -> Tensor:
    """`max_pool2d` along one axis."""
    x = _as_map(input)
    windows = _line_windows(call, x, kernel_size, stride, padding, ceil_mode, dilation)
    return _as_line(pooling.max_pool(x, windows=windows))


@operator(like="AvgPool2d", dtypes=FLOATS, relation=same, options=[_FREE_PADDING, *CUBE])
def avg_pool1d(
    call: Call,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = ZERO,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    out: Output = REQUIRED,
) -> Tensor:
    """`avg_pool2d` along one axis."""
    x = _as_map(input)
    windows = _line_windows(call, x, kernel_size, stride, padding, ceil_mode)
    terms = _summands(call, x, None)
    return _as_line(pooling.average_pool(terms, windows=windows, count_padding=count_include_pad))


@operator(
    like="AdaptiveAvgPool2d",
    dtypes=FLOATS,
    relation=same,
    options=[_MIN_OUTPUT_SIZE, _NARROWS_FLOAT32],
)
def adaptive_avg_pool1d(
    call: Call, input: Tensor, output_size: Ints, out: Output = REQUIRED
) -> Tensor:
    """`adaptive_avg_pool2d` along one axis."""
    size = 1, *per_axis("output_size", output_size, 1, 0)
    return _as_line(adaptive_avg_pool2d._definition(call, _as_map(input), size))


@operator(like="AdaptiveMaxPool2d", dtypes=FLOATS)
def adaptive_max_pool1d(
    call: Call, input: Tensor, output_size: Ints, out: Output = REQUIRED, indices: Output = REQUIRED
) -> tuple[Tensor, Tensor]:
    """`adaptive_max_pool2d` along one axis."""
    size = 1, *per_axis("output_size", output_size, 1, 0)
    maxima, places = adaptive_max_pool2d._definition(call, _as_map(input), size, out, indices)
    return _as_line(maxima), _as_line(places)
