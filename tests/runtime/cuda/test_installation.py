"""What happens when a part of CUDA is missing or fails."""

import pytest

import aclnn
from aclnn.runtime.cuda import backend, cublas, driver, modules, nvrtc
from aclnn.runtime.cuda.memory import DeviceBuffer
from tests import standin
from tests.conftest import cuda_driver
from tests.support.calling import noise, place, read
from tests.support.cuda import python
from tests.support.machines import forget_plans

PLAN_THEN_USE = """
import sys, types
{preparation}
import aclnn
from aclnn.runtime.cuda.backend import diagnose

x = aclnn.TensorSpec((4, 64), "float16", device="cuda")
_, executor = aclnn.softmax.get_workspace_size(x, -1, x)
assert "__global__" in executor.plan.launches[0].source
assert not any(sys.modules.get(name) for name in ("llvmlite", "torch"))
interface = dict(shape=(4,), typestr="<f4", data=(1 << 40, False), version=3)
array = types.SimpleNamespace(__cuda_array_interface__=interface)
try:
    aclnn.neg(array, out=array)
except aclnn.AclnnError as error:
    print(error)
print(diagnose())
"""


def test_without_the_extra_plans_work_and_errors_say_what_to_install():
    script = PLAN_THEN_USE.format(preparation="sys.modules['cuda'] = None")
    error, diagnosis = python(script).splitlines()
    assert "361001" in error
    assert "pip install '.[cuda]'" in error and "pip install '.[cuda]'" in diagnosis


def test_without_a_driver_plans_work_and_errors_say_what_to_install(standin_cuda):
    error, diagnosis = python(PLAN_THEN_USE.format(preparation=""), LD_LIBRARY_PATH="").splitlines()
    assert "361001" in error
    assert "release 580" in error and "release 580" in diagnosis
    assert "for sm_75" in diagnosis


def test_a_second_process_compiles_nothing_and_never_needs_llvm(cuda, tmp_path):
    script = """
import sys, aclnn
from aclnn.runtime.cuda.memory import DeviceBuffer
x = DeviceBuffer(64, "cuda:0")
aclnn.mul(x, x, out=x)
x.download()
print(aclnn.cache_info().kernels_compiled, "llvmlite" in sys.modules)
"""
    environment = {"ACLNN_CACHE_DIR": str(tmp_path)}
    if cuda_driver() == "standin":
        environment["LD_LIBRARY_PATH"] = str(standin.library_directory())
    assert python(script, **environment).split() == ["1", "False"]
    assert python(script, **environment).split() == ["0", "False"]


def test_diagnosis_lists_each_device(cuda):
    rows = dict(backend.diagnose())
    assert list(rows)[:4] == ["cuda-python", "NVRTC", "CUDA driver", "cuda:0"]
    assert "sm_" in rows["cuda:0"]


@pytest.mark.parametrize(
    ("function", "status", "text"),
    [
        ("cuModuleLoadData", 2, "OUT_OF_MEMORY.*Free some"),
        ("cuMemAllocFromPoolAsync", 2, "OUT_OF_MEMORY.*Free some"),
        ("cuCtxGetCurrent", 3, "NOT_INITIALIZED.*does not survive fork"),
        ("cuLaunchKernel", 700, "ILLEGAL_ADDRESS.*restart"),
    ],
)
def test_a_driver_error_is_reported_and_the_next_call_works(function, status, text, standin_cuda):
    modules._MODULES.clear()
    forget_plans()
    data = noise(10)
    x, operator = place(data, standin_cuda), aclnn.compose(lambda x: -(x + x))
    standin.inject(function, status)
    with pytest.raises(aclnn.AclnnError, match=f"361001.*{function}.*{text}"):
        operator(x.tensor, out=x.tensor, fuse=False)
    assert int(driver.call("cuCtxGetCurrent")) == 0
    operator(x.tensor, out=x.tensor, fuse=False)
    assert (read(x) == -2 * data).all()


def test_a_device_that_does_not_exist_is_named(cuda):
    with pytest.raises(aclnn.AclnnError, match=r"361001.*no cuda:999.*CUDA_VISIBLE_DEVICES"):
        DeviceBuffer(1, "cuda:999")


@pytest.mark.parametrize(
    ("toolkit", "version", "problem"),
    [
        (12, 12000, "12.0, and 12.1 is needed.*530"),
        (12, 12010, None),
        (12, 13000, None),
        (13, 12080, r"12.8, and 13.0 is needed.*\[cuda12\]"),
        (13, 13000, None),
    ],
)
def test_a_driver_serves_its_major_release_and_earlier_ones(
    toolkit, version, problem, standin_cuda, monkeypatch
):
    monkeypatch.setattr(driver.binding("driver"), "CUDA_VERSION", 1000 * toolkit + 90)
    standin.state.settings.driver_version = version
    if problem:
        with pytest.raises(aclnn.AclnnError, match=f"361001.*{problem}"):
            driver.api.__wrapped__()
    else:
        assert driver.api.__wrapped__() is driver.binding("driver")


def test_a_cublas_that_is_newer_than_the_driver_is_left_alone(standin_cuda, monkeypatch):
    driver.api()
    monkeypatch.setattr(driver, "toolkit_major", lambda: 12)
    assert not isinstance(cublas._load.__wrapped__(), str)
    standin.state.settings.driver_version = 12080
    assert cublas._load.__wrapped__() == "release 13 needs a newer driver"


def test_an_nvrtc_that_is_newer_than_the_driver_is_named(standin_cuda):
    x = place(noise(10), standin_cuda).tensor
    modules._MODULES.clear()
    forget_plans()
    standin.state.settings.driver_version = 11080
    with pytest.raises(aclnn.AclnnError, match=r"361001.*CUDA 11\.8, and NVRTC is.*pip uninstall"):
        aclnn.neg(x, out=x)
    assert "pip uninstall" in dict(backend.diagnose())["cuda:0"]


def test_an_unlisted_card_takes_the_nearest_cubin_of_its_major(standin_cuda):
    assert 95 not in nvrtc.architectures()
    standin.set_architecture(95)
    x = place(data := noise(10), standin_cuda)
    aclnn.compose(lambda x: -x)(x.tensor, out=x.tensor)
    assert (read(x) == -data).all()
    assert "cannot target" not in dict(backend.diagnose())["cuda:0"]

    standin.set_architecture(990)
    with pytest.raises(aclnn.AclnnError, match=r"361001.*not sm_990\. Upgrade"):
        aclnn.compose(lambda x: x * x - x * 7)(x.tensor, out=x.tensor)
    assert "cannot target" in dict(backend.diagnose())["cuda:0"]
