"""Code that relies on internals turns itself off, and says so, on a release that was not tested."""

import runpy
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import aclnn
from aclnn.platform import interpreter
from aclnn.runtime import versions
from aclnn.runtime.cpu import jit
from tests.support.programs import ROOT, run

NEWER_TORCH = "import torch; torch.__version__ = type(torch.__version__)('2.99.0')"
# Only aclnn is deceived, as other libraries choose their code by the version too.
NEWER_PYTHON = """
    import importlib.util, sys, types
    spec = importlib.util.spec_from_file_location(
        "aclnn.platform.interpreter", "aclnn/platform/interpreter.py"
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.sys = types.SimpleNamespace(
        implementation=sys.implementation, version_info=(3, 99, 0, "final", 0)
    )
    sys.modules[spec.name] = module
"""
NEWER_NUMPY = "import numpy; numpy.__version__ = '3.0.0'"
INFO = """
    from aclnn.cli.info import info
    info()
"""


@pytest.mark.parametrize(
    ("version", "tested"),
    [
        *((each, True) for each in ("2.11.0", "2.13.0+cpu", "2.14.1+cu130", "2.12.1.post100")),
        *((each, False) for each in ("2.10.0", "2.15.0", "3.12.0", "2.110.0", "")),
        *((each, False) for each in ("2.14.0.dev20260801+cpu", "2.12.0a0+git1234567")),
    ],
)
def test_which_releases_of_torch_count_as_tested(version, tested, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    assert (versions.untested_torch() is None) == tested


@pytest.mark.parametrize(
    ("name", "version", "tested"),
    [
        ("cpython", (3, 11, 0, "final"), True),
        ("cpython", (3, 14, 9, "final"), True),
        ("cpython", (3, 14, 0, "beta"), False),
        ("cpython", (3, 15, 0, "final"), False),
        ("pypy", (3, 11, 0, "final"), False),
    ],
)
def test_which_interpreters_count_as_tested(name, version, tested, monkeypatch):
    fake = SimpleNamespace(implementation=SimpleNamespace(name=name), version_info=version)
    monkeypatch.setattr(interpreter, "sys", fake)
    assert (versions.untested_python() is None) == tested


def test_the_floors_in_the_code_are_those_that_pip_is_told():
    floors = runpy.run_path(str(ROOT / "tools/write_floors.py"))["floors"]()
    assert floors["torch"] == "{}.{}".format(*versions.OLDEST_TORCH)
    assert floors["llvmlite"] == "{}.{}".format(*jit.OLDEST_LLVMLITE)


def test_the_fast_paths_are_on_for_the_releases_that_the_suite_runs_on():
    assert "fast paths    on\n  for torch   on\n" in run(INFO)


def test_an_untested_torch_is_used_through_its_public_functions():
    program = """
        import pytest, aclnn
        from torch._subclasses import FakeTensorMode
        from torch.autograd import forward_ad
        from torch.fx.experimental.proxy_tensor import make_fx
        from aclnn.runtime import shortcuts

        del torch._C._dynamo.guards._empty_strided_cpu

        class Lying(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, arguments=(), options=None):
                if function is torch.Tensor.data_ptr:
                    return 4096
                return super().__torch_function__(function, types, arguments, options)

        x, out = torch.arange(6.0).view(2, 3).T, torch.zeros(3, 2)
        for turn in range(1, 5):
            for each in (x, x.as_subclass(Lying)):
                assert aclnn.neg(each).tolist() == (-x).tolist()
            assert aclnn.neg(x, out=out) is out and out._version == turn
        assert shortcuts.load().identify(256, x) is None
        _, executor = aclnn.mul.get_workspace_size(x, 2, out)
        for _ in range(4):
            aclnn.mul.run(None, executor)
        assert out.tolist() == (x * 2).tolist() and out._version == 8

        def in_fake_mode():
            with FakeTensorMode():
                aclnn.neg(x, out=out)

        def in_forward_mode():
            with forward_ad.dual_level():
                aclnn.neg(forward_ad.make_dual(out, out))

        for refused in (
            lambda: make_fx(lambda x: aclnn.neg(x))(x),
            lambda: torch.jit.trace(lambda x: aclnn.neg(x), x),
            in_fake_mode,
            in_forward_mode,
            lambda: (out.resize_(2), aclnn.mul.run(None, executor)),
        ):
            pytest.raises(aclnn.AclnnError, refused)
        leaf = torch.ones(3, requires_grad=True)
        aclnn.mul(leaf, 5).sum().backward()
        assert leaf.grad.tolist() == [5] * 3
    """
    printed = run(NEWER_TORCH, program, INFO)
    assert "fast paths    on\n  for torch   off: torch 2.99.0 is not among the tested" in printed


@pytest.mark.parametrize(
    ("prelude", "name"), [(NEWER_PYTHON, "cpython 3.99"), (NEWER_NUMPY, "NumPy 3.0.0")]
)
def test_no_object_is_read_by_its_address_on_an_untested_python_or_numpy(prelude, name):
    program = """
        import os, numpy as np, aclnn
        from aclnn.runtime import shortcuts
        from aclnn.runtime.intake import arrays

        del arrays._word_at
        x, out = np.arange(6.0)[::-2], np.zeros(3)
        _, executor = aclnn.neg.get_workspace_size(x, out)
        for _ in range(4):
            aclnn.neg.run(None, executor)
            assert aclnn.neg(x).tolist() == out.tolist() == [-5, -3, -1]
        assert shortcuts.load().identify(256, x) is None
        os.environ["ACLNN_PLATFORM"] = "910B4"
    """
    printed = run(prelude, program, INFO)
    assert f"fast paths    off: {name} is not among the tested" in printed
    assert printed.endswith("ascend910b")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("loading._IMPLEMENTATION_BYTES = 64", "laid out in an unknown way"),
        ("loading._REQUIRES_GRAD = 'no_such_symbol'", "no_such_symbol"),
        ("del torch._C._set_neg", "_set_neg"),
    ],
)
def test_a_failed_probe_is_reported_and_costs_only_time(damage, reason):
    program = f"""
        import torch, aclnn
        from aclnn.runtime.shortcuts import loading
        {damage}
        assert [aclnn.neg(torch.ones(1)).item() for _ in range(4)] == [-1] * 4
    """
    (line,) = (each for each in run(program, INFO).splitlines() if "for torch" in each)
    assert "off: probing this build of torch failed" in line and reason in line


def test_an_old_llvmlite_gives_a_clear_error_and_still_plans():
    program = """
        import llvmlite, numpy as np, pytest, aclnn
        llvmlite.__version__ = "0.47.0"
        with pytest.raises(aclnn.AclnnError, match="361001.*llvmlite 0.48 or newer, and 0.47.0"):
            aclnn.neg(np.ones(3))
        x = aclnn.TensorSpec(3, "float32")
        assert len(aclnn.neg.get_workspace_size(x, x)[1].plan.launches) == 1
    """
    assert "cpu kernels   off: CPU kernels need llvmlite 0.48" in run(program, INFO)


def test_the_platform_comes_from_a_replaced_environment():
    x = np.ones(3, np.float32)
    with mock.patch("os.environ", {"ACLNN_PLATFORM": "910B4"}):
        plan = aclnn.neg.get_workspace_size(aclnn.TensorSpec(3, x.dtype), x)[1].plan
    assert plan.platform == "ascend910b"
