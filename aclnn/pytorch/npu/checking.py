"""`aclnn check` starts the device only for code that uses it, since it cannot be removed again."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aclnn.pytorch.npu import simulate_npu

_MENTION = re.compile(rb"(?<![a-z])npu(?![a-z])")


@contextlib.contextmanager
def device_if_used(module: str, platform: str) -> Iterator[None]:
    """While `module`, a name or a file, builds a model. What it does there is not judged.

    It uses the device if its text mentions that, or as soon as any module imports torch_npu.
    """
    with contextlib.ExitStack() as stack:
        importer = _Importer(platform, stack)
        if _MENTION.search(_text_of(module)):
            importer.start()
        sys.meta_path.append(importer)
        stack.callback(sys.meta_path.remove, importer)
        yield


def _text_of(module: str) -> bytes:
    """Without importing its package, which may look for the device."""
    file: str | None = module
    if not module.endswith(".py"):
        folders = [os.getcwd(), *sys.path]
        for part in module.split("."):
            spec = importlib.machinery.PathFinder.find_spec(part, folders)
            if spec is None:
                return b""
            file, folders = spec.origin, list(spec.submodule_search_locations or ())
    try:
        return Path(file or "").read_bytes()
    except OSError:
        return b""


class _Importer:
    def __init__(self, platform: str, stack: contextlib.ExitStack) -> None:
        self._platform = platform
        self._stack = stack

    def start(self) -> None:
        import torch  # noqa: F401  (which loads the real torch_npu, if that is installed)

        if "torch_npu" not in sys.modules:
            simulate_npu(self._platform)
            from aclnn.pytorch.npu import simulation

            self._stack.enter_context(simulation.current().judge().quietly())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Libraries ask `importlib.util.find_spec` whether it is installed, whatever the model is.
        if name != "torch_npu" or sys._getframe(2).f_code is importlib.util.find_spec.__code__:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: Any) -> Any:
        self.start()
        return sys.modules["torch_npu"]

    def exec_module(self, module: Any) -> None:
        pass
