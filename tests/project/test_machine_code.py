"""The tool that counts machine instructions, and the tightest of its targets."""

import struct

import pytest

from tools.machine_code import __main__ as tool
from tools.machine_code.disassembly import Compiled, compiled, disassembled, parsed
from tools.machine_code.tracing import issued

pytest.importorskip("cuda.bindings.nvrtc")

LOOP = """
extern "C" __global__ void kernel(float *data, int count) {
  float total = 0;
  #pragma unroll 1
  for (int at = threadIdx.x; at < count; at += 32) total += 1 / (data[at] / total);
  data[0] = total;
}
"""


def test_a_loop_counts_once_for_each_trip_and_special_cases_not_at_all():
    listing = parsed(disassembled(compiled(LOOP).cubin))
    assert any(each.name == "CALL" for each in listing.instructions)
    for count, thread, trips in ((0, 0, 0), (33, 0, 2), (33, 1, 1), (3200, 31, 100)):
        counts = issued(listing, struct.pack("<Qi", 0, count), thread=thread)
        assert (counts["LDG.E"], counts["MUFU.RCP"], counts["STG.E"]) == (trips, 2 * trips, 1)


def test_a_loop_that_depends_on_data_is_refused():
    source = 'extern "C" __global__ void kernel(volatile int *flag) { while (*flag) {} }'
    with pytest.raises(NotImplementedError, match="the path depends on data"):
        issued(parsed(disassembled(compiled(source).cubin)), bytes(8))


@pytest.mark.parametrize(
    ("registers", "threads", "shared", "warps"),
    [(32, 256, 1, 64), (64, 256, 1, 32), (65, 256, 1, 24), (65, 512, 1, 16), (32, 256, 100, 16)],
)
def test_occupancy(registers, threads, shared, warps):
    assert Compiled(b"", registers, shared << 10, 0).occupancy(threads) == warps / 64


def test_the_layer_norms_meet_their_targets():
    assert tool.main(["layer_norm", "--widths", "8192"]) == 0


def test_a_missed_target_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(tool, "MAX_INSTRUCTIONS_A_BYTE", 1)
    assert tool.main(["add_layer_norm", "--widths", "8192"]) == 1
    assert "MISSED" in capsys.readouterr().out
