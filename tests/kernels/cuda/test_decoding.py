"""Decoding a 7B model: attention that streams its cache, and products that fill an H100."""

import ctypes
import random
import re

import numpy as np
import pytest

import aclnn
from aclnn.runtime.cuda import nvrtc
from aclnn.selftest.references import wide
from tests.ops.test_attention import attend, call_on, random_call, reference, tensors
from tests.standin.cubin import Cubin
from tests.support.calling import array, noise, place, read
from tests.support.cuda import TOLERANCES, launches, spec


def checked_attention(call, device, layout="dense"):
    """Whether it streamed the cache."""
    placed = {
        name: place(each, device, layout if name == "key" else "dense")
        for name, each in call.items()
    }
    expected = reference(**call)["out"]
    out = place(array(np.full(expected.shape, np.nan), call["query"].dtype), device)
    given = {name: each.tensor for name, each in placed.items()}
    _, executor = attend.get_workspace_size(**given, out=out.tensor)
    attend.run(aclnn.empty_workspace(executor), executor)
    tolerance = 2 * TOLERANCES[call["query"].dtype.name]
    np.testing.assert_allclose(wide(read(out)), expected, tolerance, tolerance, False)
    signatures = (each.kernel.signature for each in executor.plan.launches)
    return any(getattr(each, "streams", False) for each in signatures)


@pytest.mark.parametrize(
    ("group", "size", "dtype"), [(1, 128, "bfloat16"), (7, 80, "float16"), (2, 8, "float64")]
)
def test_heads_of_any_size_in_groups_of_any_size(group, size, dtype, cuda):
    call = tensors((2, 2 * group, 1, size), (2, 2, 200, size), dtype)
    call["key"][0, :, 131:] = call["value"][0, :, 131:] = np.nan
    assert checked_attention(call | {"actual_seq_kvlen": np.array([131, 200])}, cuda)


def test_a_bias_and_a_mask_that_hides_whole_teams(cuda):
    mask = np.arange(300) % 16 < 9
    mask[:170] = True
    extras = {"atten_mask": mask[None, None, None], "pse": noise((1, 3, 1, 300))}
    assert checked_attention(tensors((1, 3, 1, 32), (1, 1, 300, 32)) | extras, cuda)


@pytest.mark.parametrize("layout", ["misaligned", "stepped"])
def test_a_cache_without_whole_packs_goes_through_tiles(layout, cuda):
    assert not checked_attention(tensors((1, 2, 1, 32), (1, 1, 70, 32)), cuda, layout)


def test_pages_packed_sequences_and_windows(cuda):
    kinds = {}
    for seed in range(200):
        call = random_call(random.Random(seed), trains=False)
        query, layout = call["query"], call["layout"]
        decodes = (
            len(query) <= len(call["actual_seq_qlen"]) if layout == "TND" else query.shape[1] == 1
        )
        if decodes and query.shape[-1] == 32 and call["actual_seq_kvlen"].max() > 16:
            kinds["block_table" in call, layout, call["sparse_mode"] == 4] = call
    assert len({kind[:2] for kind in kinds}) == 4
    for call in kinds.values():
        for pair in zip(call_on(cuda, attend, call), reference(**call).values()):
            np.testing.assert_allclose(*pair, 2e-5, 2e-5, False)


@pytest.mark.parametrize("key_heads", [32, 8])
def test_attention_fills_the_card_with_wide_loads(key_heads):
    query, cache = spec((1, 1, 32, 128), "bfloat16"), spec((1, 2048, key_heads, 128), "bfloat16")
    options = {"actual_seq_kvlen": spec((1,), "int32"), "layout": "BSND", "out": query}
    (kernel,) = (
        each.kernel
        for each in launches(attend, query, cache, cache, **options)
        if each.nests[0].attention
    )
    cubin = ctypes.create_string_buffer(nvrtc.cubin_for(kernel.source, 90))
    code = Cubin(ctypes.addressof(cubin))
    assert kernel.blocks >= 132 and not code.stack_frame
    assert len(re.findall(r"\bld\.global[.\w]*\.(?:v4\.[ubf]32|v2\.[ubf]64)", code.ptx)) == 8


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "int32"])
@pytest.mark.parametrize("shape", [(4096, 12288), (4096, 4096), (11008, 4096), (4096, 32000)])
def test_a_warp_reads_512_adjacent_bytes_of_a_packed_weight(shape, dtype):
    depth, columns = shape
    x, out = spec((1, depth), "bfloat16"), spec((1, columns), "bfloat16")
    rows = depth // 8 if dtype == "int32" else depth
    weight = aclnn.pack(spec((rows, columns), dtype, (1, rows)))
    if dtype == "bfloat16":
        (launch,) = launches(aclnn.matmul, x, weight, out=out)
    else:
        scale = spec((depth // 32, columns), "bfloat16")
        operator = aclnn.weight_quant_batch_matmul
        (launch,) = launches(operator, x, weight, scale, group_size=32, out=out)
    stream = launch.kernel.signature[0].schedule.stream
    assert launch.kernel.blocks >= 2 * 132 and stream.along_depth and stream.width <= 8
    lanes = {"bfloat16": 8, "int8": 16, "int32": 4}[dtype]
    assert re.search(rf"Vector<(bfloat16|signed char|int), {lanes}> x", launch.source)
