"""Arrays and dtypes of JAX, TensorFlow and other libraries, on the CPU.

Each test runs on mocks, and on the real library too where it is installed.
"""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import aclnn
from aclnn import AclnnError, TensorSpec
from tests.support.capsules import CPU, IS_COPY, READ_ONLY, Exporter

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
NAMES = "bool", "uint8", "int8", "int16", "int32", "int64"
NAMES += "float16", "bfloat16", "float32", "float64"


class Host(Exporter):
    def __init__(self, values):
        self.values = values = values.copy()
        strides = [each // values.itemsize for each in values.strides]
        super().__init__(values.ctypes.data, values.shape, strides, values.dtype.name, (CPU, 0))

    def __array__(self, dtype=None, copy=None):
        return self.values


class Unversioned(Host):
    """As JAX and TensorFlow: it takes the options of DLPack 1, and gives an older capsule."""

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self.capsule(versioned=False)


class WithoutOptions(Host):
    def __dlpack__(self, stream=None):
        return self.capsule(versioned=False)


class Versioned(Host):
    flags = 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self.capsule(max_version is not None, self.flags)


class ReadOnly(Versioned):
    flags = READ_ONLY


IMMUTABLE = {
    "unversioned": Unversioned,
    "without options": WithoutOptions,
    "read-only": ReadOnly,
    "jax": lambda values: pytest.importorskip("jax.numpy").array(values),
    "tensorflow": lambda values: pytest.importorskip("tensorflow").constant(values),
}


@pytest.fixture(params=IMMUTABLE)
def immutable(request):
    return IMMUTABLE[request.param]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_an_immutable_array_is_an_input_in_both_forms(immutable, dtype):
    values = VALUES.astype(dtype)
    x, out = immutable(values), np.zeros_like(values)
    for _ in range(4):
        np.testing.assert_array_equal(aclnn.neg(x), -values)
    aclnn.mul.run(None, aclnn.mul.get_workspace_size(x, x, out)[1])
    np.testing.assert_array_equal(out, values * values)


def test_an_immutable_array_is_never_written(immutable):
    target, memory = immutable(VALUES), immutable(np.zeros(4096, np.uint8))
    twice = aclnn.compose(lambda x: x * 2 + 1)
    size, executor = twice.get_workspace_size(VALUES, out=VALUES.copy(), fuse=False)
    assert size
    for write in (
        lambda: aclnn.neg(VALUES, out=target),
        lambda: aclnn.neg.get_workspace_size(VALUES, target),
        lambda: aclnn.inplace_fill_scalar(target, 7),
        lambda: twice(VALUES, out=target),
        lambda: executor.rebind(out=target),
        lambda: twice.run(memory, executor),
    ):
        with pytest.raises(AclnnError, match=r"161002.*must be writable"):
            write()
    np.testing.assert_array_equal(np.asarray(target), VALUES)
    assert not np.asarray(memory).any()


def test_a_versioned_capsule_may_be_written():
    out = Versioned(VALUES)
    assert aclnn.neg(VALUES, out=out) is out
    np.testing.assert_array_equal(out.values, -VALUES)


class Copying(Versioned):
    """It copies unless it is told not to, as the standard allows."""

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy is False:
            return self.capsule(versioned=True)
        self.snapshot = Host(self.values)
        return self.snapshot.capsule(versioned=True, flags=IS_COPY)


def test_an_executor_reads_the_producers_own_memory():
    x, out = Copying(VALUES), np.zeros_like(VALUES)
    _, executor = aclnn.neg.get_workspace_size(x, out)
    x.values += 100
    aclnn.neg.run(None, executor)
    np.testing.assert_array_equal(out, -(VALUES + 100))


def test_a_producer_that_can_only_copy_is_refused():
    class Honest(Copying):
        def __dlpack__(self, *, copy=None, **options):
            if copy is False:
                raise BufferError("it needs a copy")
            return super().__dlpack__(**options)

    class Heedless(Copying):
        def __dlpack__(self, *, max_version=None):
            return super().__dlpack__()

    for kind in (Honest, Heedless):
        with pytest.raises(AclnnError, match=r"161002.*`input`.*a copy"):
            aclnn.neg(kind(VALUES))


def test_jax_cannot_donate_an_array_that_an_executor_reads():
    jax = pytest.importorskip("jax")
    x, out = jax.numpy.array(VALUES) + 1, np.zeros_like(VALUES)
    _, executor = aclnn.neg.get_workspace_size(x, out)
    jax.jit(lambda each: each * 100, donate_argnums=0)(x).block_until_ready()
    aclnn.neg.run(None, executor)
    np.testing.assert_array_equal(out, -(VALUES + 1))


def test_jax_cannot_trace_a_call_and_so_lose_its_gradient():
    jax = pytest.importorskip("jax")
    for transform in (jax.jit, jax.grad, jax.vmap):
        with pytest.raises(AclnnError, match="`input`"):
            transform(lambda x: aclnn.neg(x).sum())(VALUES)


def like_jax(name):
    return type("_ScalarMeta", (type,), {})(name, (), {"dtype": np.dtype(name)})


def like_tensorflow(name):
    return type("DType", (), {"__module__": "tensorflow.python.framework.dtypes", "name": name})()


DTYPES = {
    "like jax": like_jax,
    "like tensorflow": like_tensorflow,
    "scalar type": lambda name: np.dtype(name).type,
    "numpy": np.dtype,
    "jax": lambda name: getattr(pytest.importorskip("jax.numpy"), name),
    "tensorflow": lambda name: getattr(pytest.importorskip("tensorflow"), name),
}


@pytest.mark.parametrize("library", DTYPES)
def test_another_librarys_dtype_goes_wherever_a_name_does(library):
    convert = aclnn.compose(lambda x, dtype: aclnn.cast(x, dtype))
    values = abs(VALUES)
    for name in NAMES:
        dtype = DTYPES[library](name)
        for result in (aclnn.cast(values, dtype), convert(values, dtype)):
            assert result.dtype.name == name
            np.testing.assert_array_equal(result, values.astype(name))
        assert TensorSpec(2, dtype).dtype == name
    for name in ("complex64", "uint32"):
        with pytest.raises(AclnnError, match=rf"161002.*`dtype`.*got {name}"):
            aclnn.cast(values, DTYPES[library](name))


@pytest.mark.parametrize("dtype", [np.intc, np.longlong, np.long, np.half, np.double, np.ubyte])
def test_the_names_of_c_types_mean_what_they_do_to_numpy(dtype):
    assert aclnn.cast(VALUES, dtype).dtype == np.dtype(dtype)


@pytest.mark.parametrize(
    "dtype",
    [
        np.floating,
        np.dtype(">f4"),
        ml_dtypes.float8_e4m3fn,
        like_tensorflow("qint8"),
        SimpleNamespace(name="float16"),
        np.float16(1),
        float,
    ],
)
def test_what_only_resembles_one_of_our_dtypes_is_refused(dtype):
    with pytest.raises(AclnnError, match=r"161002.*`dtype` must be one of"):
        aclnn.cast(VALUES, dtype)
