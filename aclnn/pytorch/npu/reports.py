"""The device's report, which grows as the program runs, in this process and in its children."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from aclnn.platform.profile import Profile
from aclnn.pytorch.checker.calls import AtenCall, Judgement
from aclnn.pytorch.checker.findings import Finding
from aclnn.pytorch.checker.report import Platform, Report


class LiveReport(Report):
    """A child appends each new kind of call to a journal, which its parent reads.

    So nothing is lost when a child is killed, and the price is that its calls are not counted.
    """

    _assumptions = Report._assumptions[2:]  # the device knows of the JIT, and where tensors are
    _caveat = "The device is simulated, by rules that were never run on a chip."

    def __init__(self, profile: Profile, requested: str) -> None:
        super().__init__("the simulated device", {profile: requested}, backward=False)
        self._lock = threading.RLock()
        self._journal = ""
        self._read_so_far = 0
        self._written: set[Any] | None = None  # a set in a child

    def include(self, profile: Profile) -> None:
        platform = Platform(profile.name, profile.name, profile.description)
        self._include([platform], {profile.name: profile.refused_dtypes})

    def _include(self, platforms: Sequence[Platform], lacking: Mapping[str, Any]) -> None:
        with self._lock:
            self.platforms += tuple(each for each in platforms if each.name not in self._lacking)
            self._lacking |= lacking

    def _add(
        self,
        platform: str,
        op: str,
        direction: str,
        judgement: Judgement,
        source: str,
        layer: str,
        call: AtenCall | None = None,
    ) -> None:
        key = platform, op, direction, judgement, source
        with self._lock:
            self.backward |= direction == "backward"
            super()._add(*key, layer, call)
            if self._written is None or key in self._written:
                return
            self._written.add(key)
            lacking = {name: list(map(str, dtypes)) for name, dtypes in self._lacking.items()}
            # The parent removes the file when it ends.
            with contextlib.suppress(FileNotFoundError):
                descriptor = os.open(self._journal, os.O_WRONLY | os.O_APPEND)
                os.write(descriptor, pickle.dumps((self.platforms, lacking, (*key, layer, call))))
                os.close(descriptor)

    def journal(self) -> str:
        """The file that children write to."""
        if not self._journal:
            descriptor, self._journal = tempfile.mkstemp(prefix="aclnn-npu-")
            os.close(descriptor)
            atexit.register(self._remove_journal)
        return self._journal

    def write_to(self, journal: str) -> None:
        """This process is a child."""
        self._lock = threading.RLock()  # another thread may have held it at the fork
        self._journal, self._written = journal, set()

    def _remove_journal(self) -> None:
        if self._written is None:
            self._read_journal()
            os.remove(self._journal)
            self._journal = ""

    def _read_journal(self) -> None:
        if not self._journal or self._written is not None:
            return
        with open(self._journal, "rb") as file:
            file.seek(self._read_so_far)
            # An entry that is being written is read the next time.
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    platforms, lacking, call = pickle.load(file)
                    self._read_so_far = file.tell()
                    self._include(platforms, lacking)
                    self._add(*call)

    @property
    def findings(self) -> Sequence[Finding]:
        with self._lock:
            self._read_journal()
            return super().findings
