"""The pytest plugin: tests run once under each chosen profile.

pytest loads this in every project where aclnn is installed. It imports no torch, and changes no
test that neither asks for a profile nor is given one on the command line.
"""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from aclnn.errors import AclnnError
from aclnn.platform.loading import built_in, load_profile
from aclnn.platform.selection import resolve_platform, use_platform

_MARKER = "aclnn_platform"
_ACTIVE = "_aclnn_active_platform"
_CHOSEN: weakref.WeakKeyDictionary[pytest.Config, dict[Any, str]] = weakref.WeakKeyDictionary()
_NPU_REPORT: weakref.WeakKeyDictionary[pytest.Config, Any] = weakref.WeakKeyDictionary()
_DEFAULT_CHIP = "ascend910b"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("aclnn")
    group.addoption(
        "--aclnn-platform",
        action="append",
        default=[],
        metavar="NAME",
        help="Run each test under this profile, chip or .toml file, or 'all' six Ascend chips. "
        "Repeat it, or use commas, for several. A marker that names profiles keeps its own.",
    )
    group.addoption(
        "--aclnn-enforce",
        action="store_true",
        help="In tests that run under a chip, make PyTorch's ops raise what the chip would.",
    )
    group.addoption(
        "--aclnn-npu",
        action="store_true",
        help="Simulate the device npu and torch_npu. It behaves as the chip that a test runs "
        f"under, and otherwise as {_DEFAULT_CHIP}.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import torch_npu."""
    _simulate_if_asked(early_config, early_config.known_args_namespace)


def _simulate_if_asked(config: pytest.Config, options: Any) -> None:
    if not options.aclnn_npu or config in _NPU_REPORT:
        return
    from aclnn.platform.ascend.torch_npu import chip_names
    from aclnn.pytorch.npu import simulate_npu

    try:
        asked = [*_resolved(_names(options)), os.environ.get("ACLNN_PLATFORM", "").strip()]
        chips = (each for each in asked if each and load_profile(each).family in chip_names())
        _NPU_REPORT[config] = simulate_npu(next(chips, _DEFAULT_CHIP))
    except AclnnError as error:
        raise pytest.UsageError(f"--aclnn-npu: {error.detail}") from None


def _names(options: Any) -> list[str]:
    return [name for each in options.aclnn_platform for name in each.split(",")]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(*names, enforce=False): run the test under each of these aclnn profiles. With "
        "enforce=True, PyTorch's ops raise what the chip would.",
    )
    names = _names(config.option)
    try:
        _CHOSEN[config] = _resolved(names)
    except AclnnError as error:
        raise pytest.UsageError(f"--aclnn-platform: {error.detail}") from None
    if config.getoption("aclnn_enforce") and not names:
        raise pytest.UsageError("--aclnn-enforce needs --aclnn-platform")
    _simulate_if_asked(config, config.option)  # if a conftest.py loaded this plugin
    if journal := getattr(config, "workerinput", {}).get("aclnn_journal"):
        _NPU_REPORT[config].write_to(journal)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """What the device finds in a worker of pytest-xdist belongs in the one report."""
    if node.config in _NPU_REPORT:
        node.workerinput["aclnn_journal"] = _NPU_REPORT[node.config].journal()


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if config in _NPU_REPORT and _NPU_REPORT[config].findings:
        terminalreporter.section("aclnn")
        terminalreporter.line(str(_NPU_REPORT[config]))


def _resolved(names: Iterable[Any]) -> dict[Any, str]:
    """What to pass as `platform=` for each distinct profile, and that profile's name."""
    found: dict[Any, Any] = {}
    for each in names:
        expanded = [each]
        if each == "all":
            from aclnn.platform.ascend.torch_npu import chip_names

            expanded = list(chip_names())
        for name in expanded:
            found.setdefault(load_profile(name), _anchored(name))
    return {name: profile.name for profile, name in found.items()}


def _anchored(name: Any) -> Any:
    """A test may change the working directory."""
    is_path = not isinstance(name, str) or name.strip().lower().endswith(".toml")
    return Path(name).expanduser().absolute() if is_path else name


def _platforms_of(node: pytest.Item) -> dict[Any, str]:
    """The marker's names, else the command line's, else all six chips for a bare marker."""
    marker, chosen = node.get_closest_marker(_MARKER), _CHOSEN[node.config]
    if marker is None:
        return chosen
    for key in marker.kwargs.keys() - {"enforce"}:
        pytest.fail(f"{node.nodeid}: the {_MARKER} marker takes no `{key}`", pytrace=False)
    try:
        return _resolved(marker.args) or chosen or _resolved(["all"])
    except AclnnError as error:
        problem = error.detail
    pytest.fail(f"{node.nodeid}: {problem}", pytrace=False)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if platforms := _platforms_of(metafunc.definition):
        metafunc.parametrize(_ACTIVE, list(platforms), ids=list(platforms.values()), indirect=True)


@pytest.fixture(autouse=True)
def _aclnn_active_platform(request: pytest.FixtureRequest) -> Iterator[Any]:
    platform = getattr(request, "param", None)
    if platform is None and (platforms := _platforms_of(request.node)):
        platform, *others = platforms
        if others:
            message = f"pytest cannot repeat {request.node.nodeid}, so it ran under only"
            warnings.warn(pytest.PytestWarning(f"{message} {platforms[platform]}"), stacklevel=1)
    if platform is None:
        yield None
        return
    with use_platform(platform), _compiled_code_bound():
        yield platform


@contextlib.contextmanager
def _compiled_code_bound() -> Iterator[None]:
    """A refusal inside torch.compile fails the test, as it would in a call of an operator."""
    if resolve_platform() is built_in("native"):
        yield
        return
    from aclnn.pytorch.compiler.refusals import RefusalWarning

    # Each profile compiles a function again. Past its limit, Dynamo would run it unjudged.
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()
    with warnings.catch_warnings(action="error", category=RefusalWarning):
        yield


@pytest.fixture
def aclnn_platform(_aclnn_active_platform: Any) -> str:
    """The resolved name of the profile that the test is running under."""
    return resolve_platform(_aclnn_active_platform).name


# The older kind of wrapper, which every pytest that could load this plugin knows.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    """Only the test's body is enforced, so its fixtures prepare data as the host would."""
    marker = item.get_closest_marker(_MARKER)
    options = marker.kwargs if marker else {}
    platform = getattr(item, "funcargs", {}).get(_ACTIVE)
    enforced = platform is not None and options.get("enforce", item.config.option.aclnn_enforce)
    with _enforcement(platform) if enforced else contextlib.nullcontext():
        yield


def _enforcement(platform: Any) -> contextlib.AbstractContextManager[Any]:
    """Only torch_npu's routing is known, so other profiles bind aclnn's operators alone."""
    from aclnn.platform.ascend.torch_npu import chip_names
    from aclnn.pytorch.checker import enforce_platform

    if load_profile(platform).family in chip_names():
        return enforce_platform(platform)
    if load_profile(platform).family != "native":
        message = f"PyTorch's ops are not enforced under {platform}, which is no Ascend chip"
        warnings.warn(pytest.PytestWarning(message), stacklevel=1)
    return contextlib.nullcontext()
