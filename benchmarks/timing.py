"""Timing several contestants on one job, fairly."""

import bisect
import ctypes
import statistics
import sys
import time

from benchmarks.results import PEERS

ROUNDS = 5
MAX_ROUNDS = 20
REPEATS = 1.05  # the second best round over the best
BATCHES = 3
BATCH_SECONDS = 0.004
# Thread pools spin after their work. This lets the last contestant's threads go to sleep.
SETTLE_SECONDS = 0.02
LINGERING_SECONDS = {"onnxruntime": 0.04}  # its threads spin for longer still
COPIES = "copy", "memcpy"
BEATEN = 2  # a peer that takes this many times as long as another cannot be the best


def keep_freed_memory():
    """Peers that allocate their outputs then reuse warm pages, and pay for no page faults."""
    if sys.platform == "linux":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


def release_freed_memory():
    """Between jobs, or the holes that large tensors leave in the heap grow to tens of gigabytes."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


def _batch(function, count):
    start = time.perf_counter()
    for _ in range(count):
        function()
    return (time.perf_counter() - start) / count


def _median_time(function, settle):
    time.sleep(settle)
    count, deadline = 0, time.perf_counter() + 2 * BATCH_SECONDS
    while time.perf_counter() < deadline:
        function()
        count += 1
    return statistics.median(_batch(function, max(1, count // 2)) for _ in range(BATCHES))


def race(contestants, rounds=ROUNDS, settle=SETTLE_SECONDS):
    """Seconds a call for each: the best, over interleaved rounds, of the median of its batches.

    A shared machine has quick spells, and one that only some contestants met would decide the race.
    So those who could decide it go on, up to `MAX_ROUNDS`, until each has all but repeated its best
    round.
    """
    times = {name: [] for name in contestants}
    order = list(contestants)
    for done in range(1, max(rounds, MAX_ROUNDS) + 1):
        for name in order:
            bisect.insort(times[name], _median_time(contestants[name], settle))
            time.sleep(LINGERING_SECONDS.get(name, 0))
        order.reverse()  # so that nobody always follows the same neighbour
        if done >= max(rounds, 2):
            order = [name for name in order if _could_decide(name, times)]
            if all(times[name][1] < REPEATS * times[name][0] for name in order):
                break
    return {name: each[0] for name, each in times.items()}


def _could_decide(name, times):
    if name not in PEERS:
        return name not in COPIES
    return times[name][0] < BEATEN * min(times[peer][0] for peer in PEERS if peer in times)
