"""The thread pool, with and without PyTorch's OpenMP runtime."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aclnn
from tests.support.programs import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they fork, and read /proc")

SET_UP = """
    import os, numpy as np, aclnn
    from aclnn.runtime.cpu.pool import thread_pool
    x = np.linspace(-3, 3, 1 << 21, dtype=np.float32)
    def correct():
        return np.allclose(aclnn.exp(x), np.exp(x.astype(np.float64)), rtol=1e-6)
    def threads():
        return len(os.listdir("/proc/self/task"))
"""
WITH_TORCH = "import torch; torch.set_num_threads(3); torch.ones(1 << 22).exp()"
POOLS = pytest.mark.parametrize("prelude", ["", WITH_TORCH], ids=["own", "openmp"])


def test_pytorchs_team_is_shared_and_our_own_serves_without_it():
    program = (
        "before = threads(); print(correct(), thread_pool().shares_openmp, threads() - before)"
    )
    assert run(WITH_TORCH, SET_UP, program) == "True True 0"
    assert run(SET_UP, program, ACLNN_NUM_THREADS=4) == "True False 3"


@POOLS
def test_a_forked_child_rebuilds_its_pool(prelude):
    program = """
        assert correct()
        if (child := os.fork()) == 0:
            compiles = aclnn.neg(x.astype(np.float64))[0] == 3
            os._exit(0 if correct() and compiles and threads() == 3 else 1)
        print(os.waitpid(child, 0)[1], correct())
    """
    assert run(prelude, SET_UP, program, ACLNN_NUM_THREADS=3) == "0 True"


def test_a_child_that_imports_aclnn_after_the_fork_avoids_the_parents_openmp():
    fork = """
        import os, sys
        if child := os.fork():
            sys.exit(os.waitpid(child, 0)[1] != 0)
    """
    program = "print(correct(), thread_pool().shares_openmp, flush=True); os._exit(0)"
    assert run(WITH_TORCH, fork, SET_UP, program) == "True False"


@POOLS
def test_ctrl_c_arrives_only_when_every_worker_has_finished(prelude):
    program = """
        import signal
        source, out = np.zeros(1 << 25, np.float32), np.zeros(1 << 25, np.float32)
        _, executor = aclnn.exp.get_workspace_size(source, out)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        finished = 0
        for _ in range(5):
            out[:] = 0
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                while True:
                    aclnn.exp.run(None, executor)
            except KeyboardInterrupt:
                ends = out[::-4096].copy()
                assert ends.all() or not out.any()
                finished += ends.all()
        print(finished > 0)
    """
    assert run(prelude, SET_UP, program, ACLNN_NUM_THREADS=3) == "True"


@pytest.mark.parametrize("threads", [1, 3])
def test_flush_denormal_neither_reaches_a_kernel_nor_is_undone_by_one(threads):
    program = """
        tiny = np.full(1 << 21, 1e-20, np.float32)
        expected = (tiny * tiny).view(np.uint32)
        assert torch.set_flush_denormal(True) and expected.all()
        print((aclnn.mul(tiny, tiny).view(np.uint32) == expected).all())
        print((tiny * tiny).view(np.uint32).any())
    """
    assert run(WITH_TORCH, SET_UP, program, ACLNN_NUM_THREADS=threads).split() == ["True", "False"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_flush_denormal_reaches_no_large_product(dtype):
    program = f"""
        tiny = np.full((64, 64), np.finfo("{dtype}").smallest_subnormal * 8, "{dtype}")
        identity = np.eye(64, dtype="{dtype}")
        assert torch.set_flush_denormal(True)
        print(aclnn.matmul(tiny, identity).tobytes() == tiny.tobytes())
        print((tiny @ identity).view(np.uint8).any())
    """
    assert run(WITH_TORCH, SET_UP, program).split() == ["True", "False"]


def test_reductions_repeat_exactly_whatever_the_number_of_threads():
    program = """
        import hashlib
        x = np.random.default_rng(0).normal(size=(1500, 1100)).astype(np.float32)
        y, mean, rstd = aclnn.layer_norm(x, [1100])
        results = [aclnn.reduce_sum(x, dims) for dims in ([], [0], [1])] + [aclnn.softmax(x, 0)]
        results += aclnn.layer_norm_backward(y, x, [1100], mean, rstd)
        print(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())
    """
    assert len({run(SET_UP, program, ACLNN_NUM_THREADS=count) for count in (1, 2, 7)}) == 1


@POOLS
def test_each_launch_of_a_long_plan_sees_all_of_the_one_before(prelude):
    """With more threads than processors, many arrive late or are stopped in the middle."""
    program = """
        def chain(x, counter):
            for turn in range(40):
                x = x[::-1] + counter
                counter = counter + x[turn]
            return x
        operator, x = aclnn.compose(chain), np.arange(1 << 18, dtype=np.int32)
        expected = chain(x, x[:1])
        print(all((operator(x, x[:1], fuse=False) == expected).all() for _ in range(10)))
    """
    assert run(prelude, SET_UP, program, ACLNN_NUM_THREADS=7) == "True"


def test_callers_share_our_own_pool_and_may_still_be_running_at_exit():
    program = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(6) as callers:
            print(all(callers.map(lambda _: correct(), range(36))))
        def forever():
            while True:
                aclnn.exp(x)
        threading.Thread(target=forever, daemon=True).start()
        correct()
    """
    assert run(SET_UP, program, ACLNN_NUM_THREADS=3) == "True"


def test_concurrent_runs_each_use_a_rebind():
    x = np.random.default_rng(0).normal(size=(8, 300, 512)).astype(np.float32)
    out = np.empty((8, 300, 256), np.float32)
    _, executor = aclnn.glu.get_workspace_size(x[0], -1, out[0], platform="ascend910")

    def work(index):
        own = executor.rebind(input=x[index], out=out[index])
        for _ in range(10):
            aclnn.glu.run(aclnn.empty_workspace(own), own)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(work, range(8)))
    np.testing.assert_allclose(out, x[..., :256] / (1 + np.exp(-x[..., 256:].astype("f8"))), 1e-6)


@pytest.mark.parametrize("value", ["0", "-1", "many"])
def test_a_bad_thread_count_is_refused(value):
    program = """
        try:
            correct()
        except aclnn.AclnnError as error:
            print(error)
    """
    assert "`ACLNN_NUM_THREADS` must be a positive integer" in run(
        SET_UP, program, ACLNN_NUM_THREADS=value
    )
