"""`aclnn run`. Each run that gets as far as the device needs a process of its own."""

import json
import subprocess
import sys
import textwrap

import pytest
from typer.testing import CliRunner

import aclnn
from aclnn.cli import app
from tests.pytorch.npu.tutorial import versions
from tests.support.programs import ROOT

torch = pytest.importorskip("torch")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(source, *words):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        command = sys.executable, "-m", "aclnn", *words
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run


def test_a_script_for_cuda_gets_its_arguments_and_fails_for_a_caught_refusal(
    run, tmp_path, monkeypatch
):
    monkeypatch.setenv("ACLNN_PLATFORM", "910b")
    source = """
        import sys, torch
        from torch_npu.contrib import transfer_to_npu
        print(__name__, sys.argv, torch.cuda.is_available(), torch.ones(1, device="cuda").device)
        try:
            torch.ones(2, dtype=torch.bfloat16).cuda().exp()
        except Exception:
            pass
    """
    done = run(source, "run", "--platform", "310p", "--json", "out.json", "script.py", "--json")
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("__main__ ['script.py', '--json'] True npu:0")
    assert "REFUSED" in done.stdout
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["error"] is None and report["findings"][0]["source"].endswith("script.py:6")


def test_a_script_that_fails_keeps_its_status_and_is_not_ok(run, tmp_path):
    done = run("raise SystemExit(7)", "run", "--platform=910b", "--json=out.json", "-m", "script")
    report = json.loads((tmp_path / "out.json").read_text())
    assert done.returncode == 7 and not report["ok"] and "status 7" in report["error"]


def test_the_manuals_script_fails_on_a_310p(run):
    done = run(versions()[0], "run", "--platform", "310P3", "script.py")
    assert done.returncode == 1 and "self.qkv(x)" in done.stderr and "kernels" not in done.stderr
    assert "REFUSED" in done.stdout and "UNKNOWN" not in done.stdout


def test_a_check_starts_the_device_when_a_module_imports_it(run, tmp_path):
    (tmp_path / "layers.py").write_text(
        "import torch, torch_npu\n"
        "def gate(x):\n"
        "    return torch_npu.npu_swiglu(x)\n"
        "x = torch.ones(2, 64).npu().bfloat16()\n"
    )
    source = "import layers\nbuild = lambda: (layers.gate, layers.x)"
    done = run(source, "check", "script:build", "--platform", "310p,910b", "--json")
    assert done.returncode == 1, done.stderr
    found = [(x["platform"], x["verdict"]) for x in json.loads(done.stdout)["findings"]]
    assert found == [("ascend310p", "refused"), ("ascend910b", "ok")]


RANKS = """
    import os, torch, torch_npu
    import torch.distributed as dist
    from torch.nn.parallel import DistributedDataParallel

    def work(rank):
        torch.npu.set_device(rank)
        dist.init_process_group("hccl", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        x = torch.tensor([rank + 1.0]).npu()
        parts = [torch.empty_like(x) for _ in range(2)]
        dist.all_gather(parts, x)
        assert [each.item() for each in parts] == [1, 2]
        dist.all_reduce(x)
        assert x.item() == 3 and x.device == torch.device("npu", rank)
        dist.recv(x, 0) if rank else dist.send(x * 2, 1)
        dist.broadcast(x, 1)
        assert x.item() == 6
        names = [None, None]
        dist.all_gather_object(names, f"rank {rank}")
        assert names == ["rank 0", "rank 1"]
        try:
            dist.all_reduce(x.cpu())
        except RuntimeError:
            pass
        else:
            raise AssertionError("hccl took a host tensor")

        layer = torch.nn.Linear(1, 1).npu()
        model = DistributedDataParallel(layer, device_ids=[rank], find_unused_parameters=True)
        for _ in range(2):
            model(torch.full((1,), rank * 10.0, device="npu")).backward()
        assert layer.weight.grad.item() == 10

        torch.manual_seed(0)
        batch, cotangent = torch.randn(2, 5, 3, 2)
        share = slice(2, None) if rank else slice(2)
        norm, whole = torch.nn.SyncBatchNorm(3).npu(), torch.nn.BatchNorm1d(3).double()
        part, batch = batch[share].npu().requires_grad_(), batch.double().requires_grad_()
        y, wanted = norm(part), whole(batch)
        y.backward(cotangent[share].npu())
        wanted.backward(cotangent.double())
        dist.all_reduce(norm.weight.grad)
        got = y, part.grad, norm.weight.grad, norm.running_var
        exact = wanted[share], batch.grad[share], whole.weight.grad, whole.running_var
        torch.testing.assert_close([x.cpu() for x in got], [x.float() for x in exact])
        if rank:
            torch.nn.functional.gelu(x)
        dist.barrier()
        dist.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(work, nprocs=2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_ranks_over_hccl(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "0,1")
    done = run(RANKS, "run", "--platform", "910B4", "script.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "aclnnGelu" in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([__file__], "must name a chip"),
        (["--platform", "native", __file__], "torch_npu drives"),
        (["--platform", "910b", "absent.py"], "file that exists"),
        (["--platform", "910b", "--html", "absent/page.html", __file__], "folder that exists"),
    ],
)
def test_a_bad_call_installs_nothing(words, message):
    result = CliRunner().invoke(app, ["run", *words])
    assert result.exit_code == 2 and message in result.output
    assert "torch_npu" not in sys.modules and not hasattr(torch, "npu")


def test_the_real_torch_npu_is_left_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", object())
    with pytest.raises(aclnn.AclnnError, match="the real torch_npu is loaded"):
        aclnn.simulate_npu("910b")
    assert not hasattr(torch, "npu")
