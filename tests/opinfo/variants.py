"""Other layouts, values and numbers for a sample."""

import math

import torch

LAYOUTS = "transposed", "channels last", "first transposed"
SCALED = "huge", "tiny"
FLOAT_FILLINGS = "special", *SCALED


def copy_of(tensor):
    """With the same strides and offset, and all of the storage, which `as_strided` may read."""
    tensor = tensor.detach()
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().clone())
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def laid_out(tensor, layout, is_first):
    axes = list(range(tensor.ndim))
    if layout == "channels last" and tensor.ndim > 2:
        order = [0, *axes[2:], 1]
    elif layout and (is_first or layout != "first transposed"):
        order = axes[::-1]
    else:
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


def special_values(dtype):
    limits = torch.finfo(dtype)
    return [math.nan, math.inf, -math.inf, 0.0, -0.0, limits.tiny, -limits.tiny / 4, 1.0, -1.0]


def extreme_values(dtype):
    if dtype is torch.bool:
        return [False, True]
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        large = [each for each in (300.0, 2.0**31, -(2.0**40), 2.0**63) if abs(each) < limits.max]
        return [limits.max, limits.min, limits.max / 2, *large, *special_values(dtype)]
    limits = torch.iinfo(dtype)
    odd = [each for each in (-1, 257, 2049, 4097, 2**24 + 1) if limits.min <= each <= limits.max]
    return [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, *odd]


def _values(dtype, filling):
    if filling == "special":
        return special_values(dtype)
    if filling == "infinite":
        return [each for each in special_values(dtype) if not math.isnan(each)]
    if filling == "not tiny":
        return [each for each in special_values(dtype) if not 0 < abs(each) < 1]
    narrows = filling == "extreme in float32" and dtype is torch.float64
    return extreme_values(torch.float32 if narrows else dtype)


def scale_of(dtype, filling):
    """Huge and tiny fillings scale every element, until squares near the ends of the range."""
    limits = torch.finfo(dtype)
    if filling == "tiny":
        return math.sqrt(limits.tiny) * 64
    # Whether a sum overflows depends on its order, and in float64 nothing wider can tell.
    return math.sqrt(limits.max) / (2**16 if dtype is torch.float64 else 16)


def refilled(tensor, filling, choices):
    tensor = copy_of(tensor)
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    if filling in SCALED:
        memory *= scale_of(tensor.dtype, filling)
    else:
        values = _values(tensor.dtype, filling)
        # Few enough that some rows stay finite.
        count = min(-(-len(memory) // choices.choice((2, 8, 32))), 64)
        places = choices.sample(range(len(memory)), count)
        memory[places] = torch.tensor(choices.choices(values, k=count), dtype=tensor.dtype)
    return tensor


def _around(*limits):
    return [each + step for each in limits for step in (0, 1)]


# The first of each kind is ordinary, and is the one that a graph is traced with.
EDGE_NUMBERS = {
    bool: [True, False],
    int: [
        *(3, 0, 1, -1, 2, -2, 2049, 65520, 2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63)),
        *_around(127, -129, 255, -256, 32767, -32769, 65504, 2**31 - 1, -(2**31) - 1),
    ],
    float: [
        *(2.5, 0.1, -0.7, 0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 0.5, -0.5, -2.0, 255.5, 256.0, -128.5),
        *(math.nan, math.inf, -math.inf, 65504.0, 65510.0, -1e9, 2.0**31, 2.0**63, 3.4e38, -1e39),
        *(1e300, 1e-8, 1e-40, 1e-50, 5e-324, 1 + 2.0**-8 + 2.0**-30, 1 + 2.0**-11 + 2.0**-30),
    ],
}
