"""Writes docs/support.md, the table of `aclnn ops` for every built-in profile."""

from pathlib import Path

from aclnn.api.definition import REGISTRY
from aclnn.cli.ops import cell
from aclnn.platform.loading import ARM, ASCEND, load_profile

TARGET = Path(__file__).parent.parent / "docs/support.md"
HEAD = """\
# Support

These tables give the dtypes that each operator accepts on each [profile](profiles.md). A profile
describes one chip, except for `native`, which is the default and has no chip's limits.
[Operators](operators.md) has the rules on shapes. To look up a few entries from the command line:

```sh
aclnn ops gelu matmul --platform 910B4 --platform 310P3
```

`make derived` writes this page from the profiles.
"""
ASCEND_KEY = """\
- `ints` stands for u8, i8, i16, i32 and i64, and `floats` for f16, bf16, f32 and f64. `all` is
  those and bool.
- `no` means that the chip lacks the operator.
- A * means that the profile accepts the call, but the vendor's manual does not list the chip for
  that operator, or for at least one of its variants."""
ARM_KEY = """\
On [the Arm profiles](arm.md), a dtype is listed if at least one call accepts it.

- `q8` and `q16` stand for `aclnn.Quantized` tensors of int8 and int16.
- `calibrated` means that the operator accepts them only after
  [calibration](arm.md#calibration)."""


def table(names):
    profiles = list(map(load_profile, names))
    rows = [("operator", *names), ("---",) * (1 + len(names))]
    rows += [(f"`{name}`", *(cell(each, name) for each in profiles)) for name in sorted(REGISTRY)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page():
    parts = (
        "## Native and Ascend",
        ASCEND_KEY,
        table(("native", *ASCEND)),
        "## Arm",
        ARM_KEY,
        table(ARM),
    )
    return HEAD + "".join(f"\n{part}\n" for part in parts).replace("*", "\\*")


if __name__ == "__main__":
    TARGET.write_text(page())
