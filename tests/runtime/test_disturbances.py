"""Threads, forks, Ctrl-C and exits that arrive while kernels are compiled, loaded and unloaded.

ACLNN_TEST_EFFORT=20 makes each test twenty times as long.
"""

import sys

import pytest

from tests.support.junk import EFFORT
from tests.support.programs import finish, run, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they fork, and set timers")

# With caches this small, nearly every call plans, loads a kernel and unloads another.
SET_UP = f"""
    import faulthandler, os, random, signal, sys, threading, time
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np, aclnn
    from aclnn.runtime.cpu import backend
    EFFORT = {EFFORT}
    backend._KERNELS._capacity = 2
    for each in aclnn.operators.values():
        each._plans._exact._capacity = each._plans._templates._capacity = 1
        each._shortcuts._entries._capacity = 1
    CALLS = [
        (aclnn.neg, np.negative),
        (aclnn.relu, lambda x: np.maximum(x, 0)),
        (lambda x: aclnn.mul(x, x), np.square),
        # In integers, as NumPy's own calls to its BLAS do not survive a fork.
        (
            lambda x: aclnn.matmul(x.astype("f8"), x[:9].T.astype("f8")),
            lambda x: x.astype(int) @ x[:9].T.astype(int),
        ),
        (lambda x: aclnn.amax(x, [1]), lambda x: x.max(1)),
    ]
    def work(seed):
        choose = random.Random(seed).choice
        ours, theirs = choose(CALLS)
        rows = choose([1, 2, 3, 5, 40, 4000])
        x = (np.arange(rows * 64) % 97 - seed % 50).astype(choose(["f4", "f8", "i4"]))
        np.testing.assert_array_equal(ours(x.reshape(rows, 64)), theirs(x.reshape(rows, 64)))
    def forever(seed):
        while True:
            work(seed := seed + 1)
    def in_background(count):
        threading.excepthook = lambda caught: (print(caught, file=sys.stderr), os._exit(1))
        for index in range(count):
            threading.Thread(target=forever, args=[index << 20], daemon=True).start()
"""


def test_eight_threads_compile_run_and_evict(tmp_path):
    program = """
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(8) as callers:
            list(callers.map(work, range(200 * EFFORT)))
        print(aclnn.cache_info().kernels_loaded > 20)
    """
    assert run(SET_UP, program, ACLNN_CACHE_DIR=tmp_path, ACLNN_NUM_THREADS=3) == "True"


def test_a_fork_inherits_no_lock_from_threads_that_are_busy():
    program = """
        work(0)
        in_background(3)
        for seed in range(25 * EFFORT):
            time.sleep(random.Random(seed).uniform(0, 0.01))
            if (child := os.fork()) == 0:
                faulthandler.dump_traceback_later(60, exit=True)
                work(seed), work(seed + 1)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run(SET_UP, program, ACLNN_NUM_THREADS=2) == "done"


def test_a_child_can_multiply_though_other_threads_were_multiplying():
    program = """
        x = np.ones((300, 300))
        def forever(seed):
            while True:
                assert (aclnn.matmul(x, x) == 300).all()
        aclnn.matmul(x, x)
        in_background(2)
        for _ in range(10 * EFFORT):
            time.sleep(0.003)
            if (child := os.fork()) == 0:
                faulthandler.dump_traceback_later(60, exit=True)
                os._exit(int((aclnn.matmul(x, x) != 300).any()))
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run(SET_UP, program) == "done"


def test_ctrl_c_at_any_moment_leaves_the_library_usable(tmp_path):
    program = """
        work(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for seed in range(150 * EFFORT):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.Random(seed).uniform(1e-5, 0.01))
                # Python drops an interrupt that arrives in a finaliser.
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    work(seed := seed + 1)
                time.sleep(0)
            except KeyboardInterrupt:
                pass
            # A lock that was left held would stop any thread but this one.
            faulthandler.dump_traceback_later(60, exit=True)
            with ThreadPoolExecutor(1) as other:
                other.submit(work, seed).result()
        print("done")
    """
    assert run(SET_UP, program, ACLNN_CACHE_DIR=tmp_path, ACLNN_NUM_THREADS=2) == "done"


@pytest.mark.parametrize("seed", range(3 * EFFORT))
def test_exit_while_threads_compile_and_run(seed, tmp_path):
    program = f"""
        in_background(3)
        while aclnn.cache_info().kernels_compiled < {1 + seed % 9}:
            time.sleep(0.001)
        time.sleep(random.Random({seed}).uniform(0, 0.05))
        print("done")
    """
    assert run(SET_UP, program, ACLNN_CACHE_DIR=tmp_path, ACLNN_NUM_THREADS=2) == "done"


def test_processes_share_a_cold_cache_that_is_emptied_under_them(tmp_path):
    program = """
        import shutil
        for seed in range(30 * EFFORT):
            work(seed)
            if seed % 10 == os.getpid() % 10:
                shutil.rmtree(os.environ["ACLNN_CACHE_DIR"], ignore_errors=True)
        print("done")
    """
    racers = [start(SET_UP, program, ACLNN_CACHE_DIR=tmp_path / "kernels") for _ in range(3)]
    assert list(map(finish, racers)) == ["done"] * 3


def test_a_data_loaders_workers_compile_and_run_after_the_parent_has():
    pytest.importorskip("torch")
    program = """
        import torch
        torch.set_num_threads(3)
        x = torch.randn(8, 1 << 18, generator=torch.Generator().manual_seed(0))
        expected = aclnn.tanh(x)
        def load(indices):
            work(*indices)
            return aclnn.tanh(x[indices[0]])
        for _ in range(2 * EFFORT):
            loader = torch.utils.data.DataLoader(range(8), num_workers=2, collate_fn=load)
            assert torch.equal(torch.stack([aclnn.neg(each) for each in loader]), -expected)
        print(torch.allclose(expected.double(), x.double().tanh(), rtol=1e-6))
    """
    assert run(SET_UP, program) == "True"
