"""GluBackward through both phases, on two Ascend profiles that round differently."""

import ml_dtypes
import numpy as np

import aclnn

generator = np.random.default_rng(0)
x = generator.normal(scale=2, size=(64, 256)).astype(ml_dtypes.bfloat16)
grad_out = generator.normal(size=(64, 128)).astype(ml_dtypes.bfloat16)

a, b = np.split(x.astype(np.float64), 2, axis=-1)
gate, grad = 1 / (1 + np.exp(-b)), grad_out.astype(np.float64)
expected = np.concatenate([grad * gate, grad * a * gate * (1 - gate)], axis=-1)

# bfloat16 is rounded at five steps on the 910B, and once on the 950.
for platform, tolerance in (("ascend910b", 1e-2), ("ascend950", 2e-3)):
    out = np.empty_like(x)

    # Phase 1 checks the arguments and plans. It reads no data.
    size, executor = aclnn.glu_backward.get_workspace_size(grad_out, x, -1, out, platform=platform)
    print(executor.plan)

    # Phase 2 only launches, in memory that the caller owns.
    aclnn.glu_backward.run(np.empty(size, np.uint8), executor)

    error = np.linalg.norm(out.astype(np.float64) - expected) / np.linalg.norm(expected)
    print(f"relative error against float64: {error:.2e}\n")
    if not error < tolerance:
        raise SystemExit(f"the result on {platform} is wrong")
print("Both results are correct.")
