"""Fused operators in two phases, for the CPU and CUDA, with the rules of Ascend chips as profiles.

size, executor = aclnn.glu.get_workspace_size(x, -1, out, platform="ascend910b")
aclnn.glu.run(aclnn.empty_workspace(executor), executor)
"""

import importlib as _importlib

from aclnn import ops as _ops  # noqa: F401  (registers the operators)
from aclnn.api.composition import compose
from aclnn.api.definition import REGISTRY as _REGISTRY
from aclnn.api.operator import Operator
from aclnn.api.variants import OPERATORS as operators
from aclnn.errors import AclnnError, Status
from aclnn.platform.selection import use_platform
from aclnn.runtime.cache import cache_info
from aclnn.runtime.executor import Executor, empty_workspace
from aclnn.runtime.plan import Plan
from aclnn.runtime.tensor import TensorSpec
from aclnn.version import __version__ as __version__

globals().update(_REGISTRY)

# Imported on first use, to keep `import aclnn` quick. Even these modules import no torch until
# they are called.
_LAZY = {
    "Packed": "aclnn.api.packed",
    "pack": "aclnn.api.packed",
    "Quantized": "aclnn.api.quantized",
    "calibrate": "aclnn.api.calibration",
    "check": "aclnn.pytorch.checker",
    "compare": "aclnn.api.comparison",
    "enforce_platform": "aclnn.pytorch.checker",
    "explain": "aclnn.pytorch.compiler",
    "profile": "aclnn.runtime.profiling",
    "quantize": "aclnn.ops.quantized",
    "simulate_npu": "aclnn.pytorch.npu",
    "synchronize": "aclnn.runtime.cuda.status",
    "vjp": "aclnn.api.gradients",
}


def __getattr__(name: str) -> object:
    if name.startswith("inplace_") and name in operators:
        return operators[name]
    if name not in _LAZY:
        raise AttributeError(f"module 'aclnn' has no attribute {name!r}")
    return globals().setdefault(name, getattr(_importlib.import_module(_LAZY[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


__all__ = [
    "AclnnError",
    "Executor",
    "Operator",
    "Plan",
    "Status",
    "TensorSpec",
    "cache_info",
    "compose",
    "empty_workspace",
    "operators",
    "use_platform",
]
__all__.extend(_LAZY)
__all__.extend(_REGISTRY)
