"""The cache behind plans and kernels."""

from aclnn.lru import LruCache


def test_what_was_used_last_stays():
    cache = LruCache(3)
    for key in "abc":
        cache.put(key, key.upper())
    cache.get("a")
    cache.put("d", "D")
    assert [cache.get(key) for key in "abcd"] == ["A", None, "C", "D"]


def test_a_large_cache_stays_nearly_full_and_never_overflows():
    cache = LruCache(512)
    for key in range(3000):
        cache.put(key, key)
        assert cache.get(0) == 0
        assert min(key + 1, 480) <= len(cache) <= 512
    assert [cache.get(key) for key in range(2600, 3000)] == list(range(2600, 3000))


def test_comparing_keys_may_empty_the_cache():
    """As another thread can, which runs whenever a key's own code does."""
    cache = LruCache(4)

    class Key(int):
        def __hash__(self):
            return 1

        def __eq__(self, other):
            if self % 7 == 0:
                cache.clear()
            return int(self) == int(other)

    for number in range(200):
        cache.put(Key(number % 11), number % 11)
        assert cache.get(Key(number % 5)) in (None, number % 5)
