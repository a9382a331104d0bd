"""What integer codes stand for, and how parameters are chosen for a range."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aclnn.dtypes import FLOAT32, INT8, DType
from aclnn.l0ops.quantized import code_range

Array: TypeAlias = np.ndarray[Any, Any]

# Within these, a scale and its reciprocal are both normal float32 numbers.
MIN_SCALE, MAX_SCALE = 2.0**-126, 2.0**126
# Any scale would hold a range of nothing but zero. This one is ExecuTorch's smallest.
_SCALE_OF_ZERO = 2.0**-16


class Quantization(NamedTuple):
    """A code stands for `(code - zero_point) * scale`, computed in float32."""

    scale: float
    zero_point: int
    dtype: DType

    @property
    def reach(self) -> int:
        """The furthest that a code lies from the zero point."""
        return int(max(self.dtype.highest - self.zero_point, self.zero_point - self.dtype.lowest))

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = (self.dtype.lowest, self.dtype.highest)
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale

    def decode(self, codes: Array) -> Array:
        with np.errstate(all="ignore"):
            real: Array = (codes - self.zero_point).astype(np.float32) * np.float32(self.scale)
        return real

    def encode(self, real: Array | float) -> Array:
        """As the Quantize step does it."""
        with np.errstate(all="ignore"):
            steps = np.rint(np.asarray(real).astype(np.float32) * np.float32(1 / self.scale))
            codes: Array = np.clip(np.nan_to_num(steps) + self.zero_point, *code_range(self.dtype))
        return codes.astype(np.int64)

    def doubled_position(self, number: float) -> int:
        """Twice the distance from the zero point to a number's code. It is odd between two."""
        reals = self.decode(np.arange(self.dtype.lowest, self.dtype.highest + 1))
        below = int(np.count_nonzero(reals < number))
        return int(2 * (self.dtype.lowest + below - self.zero_point) - (number not in reals))


def covering(low: float, high: float, dtype: DType) -> Quantization:
    """The finest parameters that hold a range and 0: affine for int8, and symmetric for int16."""
    low, high = max(min(low, 0.0), FLOAT32.lowest), min(max(high, 0.0), FLOAT32.highest)
    scale = (high - low) / 255 if dtype is INT8 else max(-low, high) / dtype.highest
    scale = FLOAT32.convert(max(scale, MIN_SCALE)) if scale else _SCALE_OF_ZERO
    zero_point = min(-128 - round(low / scale), 127) if dtype is INT8 else 0
    return Quantization(scale, zero_point, dtype)
