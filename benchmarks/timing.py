"""Timing several contestants on one job, fairly."""

import ctypes
import math
import statistics
import sys
import time

ROUNDS = 5
BATCHES = 3
BATCH_SECONDS = 0.004
# Thread pools spin after their work. This lets the last contestant's threads go to sleep.
SETTLE_SECONDS = 0.02


def keep_freed_memory():
    """Peers that allocate their outputs then reuse warm pages, and pay for no page faults."""
    if sys.platform == "linux":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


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
    """Seconds a call for each: the best, over interleaved rounds, of the median of its batches."""
    best = dict.fromkeys(contestants, math.inf)
    order = list(contestants)
    for _ in range(rounds):
        for name in order:
            best[name] = min(best[name], _median_time(contestants[name], settle))
        order.reverse()  # so that nobody always follows the same neighbour
    return best
