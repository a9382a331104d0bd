"""The MobileVLM example, at a small width."""

import pytest
import torch

from examples import mobilevlm
from tests.support.programs import run


def test_the_example_checks_both_projectors_and_shows_each_profiles_verdict():
    printed = run(
        "import sys; from examples import mobilevlm",
        "sys.argv[1:] = ['--width', '64']; mobilevlm.main()",
    )
    assert "LDP is correct" in printed and "LDPv2 is correct" in printed
    assert "ascend910b    accepted" in printed and "ascend310b    refused" in printed


@pytest.mark.parametrize("name", mobilevlm.PROJECTORS)
def test_a_projector_at_its_true_size_needs_room_for_four_maps_at_most(name):
    operator, module_type = mobilevlm.PROJECTORS[name]
    with torch.device("meta"):
        _, arguments = mobilevlm.random_case(module_type, 2048, torch.float32, "meta")
        size, _ = operator.get_workspace_size(*arguments, out=torch.empty(1, 144, 2048))
    assert size < 4 * 576 * 2048 * 4 + 64
