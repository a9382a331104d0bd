"""Threads that take away what another's call is using. Without the GIL they truly run at once.

Each runs in a process of its own, as a failure is a crash. `make test-free-threaded` runs them on
such a build.
"""

from tests.support.junk import EFFORT
from tests.support.programs import run

SET_UP = f"""
    import sys, sysconfig, threading
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np, aclnn
    WITHOUT_GIL = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    ROUNDS = {EFFORT} * (100_000 if WITHOUT_GIL else 2000)
    sys.setswitchinterval(1e-5)

    def race(work, disturb):
        done = threading.Event()
        def keep_disturbing():
            while not done.is_set():
                disturb()
        with ThreadPoolExecutor(8) as pool:
            disturbers = [pool.submit(keep_disturbing) for _ in range(2)]
            try:
                list(pool.map(lambda _: [work() for _ in range(ROUNDS)], range(6)))
            finally:
                done.set()
            for each in disturbers:
                each.result()
        assert not (WITHOUT_GIL and sys._is_gil_enabled()), "an import turned the GIL on"
        print("survived")
"""


def survives(program):
    # Freed memory is overwritten, so that a use of it shows.
    return run(SET_UP, program, PYTHONMALLOC="debug") == "survived"


def test_shortcuts_are_dropped_while_they_are_taken():
    assert survives("""
        x = np.arange(5.0)
        def work():
            for _ in range(5):
                assert aclnn.neg(x)[4] == -4
        def disturb():
            work()
            aclnn.neg._shortcuts.clear()
        race(work, disturb)
    """)


def test_a_list_of_tensors_loses_its_items_during_the_call():
    assert survives("""
        pieces = [np.full(3, 7.0) for _ in range(8)]
        def work():
            assert aclnn.cat(pieces).tolist() == [7] * 24
        def disturb():
            for index in range(8):
                pieces[index] = np.full(3, 7.0)
        race(work, disturb)
    """)


def test_a_list_of_numbers_changes_its_length_during_the_call():
    assert survives("""
        x, dims = np.ones((2, 3)), [0]
        def work():
            assert aclnn.reduce_sum(x, dims).tolist() in (6, [2, 2, 2])
        def disturb():
            dims[:] = [0, 1]
            dims[:] = [0]
        race(work, disturb)
    """)


def test_a_cache_is_filled_and_emptied_by_all():
    assert survives("""
        import random
        from aclnn.lru import LruCache
        cache = LruCache(8)
        def work():
            key = random.randrange(40), "plan"
            assert (cache.get(key) or cache.put(key, [key])) == [key]
        race(work, cache.clear)
    """)
