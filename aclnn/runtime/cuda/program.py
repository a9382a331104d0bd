"""A plan loaded on one device: which stream it takes, what it waits for, and how it is enqueued."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping, Sequence

from aclnn.dtypes import UINT8
from aclnn.errors import invalid
from aclnn.kernels.cuda.arguments import WORD
from aclnn.kernels.cuda.target import ALIGNMENT
from aclnn.layout import Layout, checked_layout
from aclnn.lru import cached_attribute
from aclnn.planner.plan import Outline
from aclnn.runtime.backend import Enqueue, Launcher, StreamLaunch
from aclnn.runtime.cuda import graphs, streams, workspaces
from aclnn.runtime.cuda.image import Image
from aclnn.runtime.cuda.memory import DeviceArray
from aclnn.runtime.cuda.status import status_of
from aclnn.runtime.intake import torch_tensors
from aclnn.runtime.tensor import Origin, Tensor


def _packed(addresses: Sequence[int]) -> bytes:
    return struct.pack(f"{len(addresses)}Q", *addresses)


def _workspace_base(address: int) -> bytes:
    return _packed([-(-address // ALIGNMENT) * ALIGNMENT])


class _Loaded:
    """What all the programs of a plan share, whatever their scalars."""

    def __init__(self, plan: Outline) -> None:
        self.image = image = Image(plan)
        self.device, self.status = image.device, status_of(image.device)
        self.workspace_size = plan.workspace_size
        self.graph = graphs.Graph(image) if graphs.is_wanted(image) else None
        self._has_been_called = False

    def enqueue_for_call(self) -> Enqueue:
        """A one-call that never repeats goes through cuda-python, and so does not load LLVM."""
        repeats, self._has_been_called = self._has_been_called, True
        return self.enqueue if repeats else self._through_graph(self.image.enqueue)

    def _through_graph(self, one_by_one: Enqueue) -> Enqueue:
        return functools.partial(self.graph.enqueue, one_by_one) if self.graph else one_by_one

    @cached_attribute
    def enqueue(self) -> Enqueue:
        from aclnn.runtime.cuda.launcher import native_enqueue  # which imports LLVM

        return self._through_graph(native_enqueue(self.image) or self.image.enqueue)

    @cached_attribute
    def enqueue_with_workspace(self) -> Enqueue:
        """It ignores the last of the bases."""
        from aclnn.runtime.cuda.launcher import native_enqueue

        pool = None if self.graph else workspaces.pool_of(self.device)
        native = (
            None if pool is None else native_enqueue(self.image, int(pool), self.workspace_size)
        )
        return native or functools.partial(_lending, self.enqueue, self.image, self.workspace_size)

    @cached_attribute
    def torch_stream(self) -> Callable[[], int]:
        self.status.torch_stream = current = torch_tensors.stream_getter(self.device.ordinal)
        return current

    @cached_attribute
    def workspace_layout(self) -> Layout:
        return checked_layout("workspace", (self.workspace_size,), None, UINT8, self.device.name)

    @cached_attribute
    def torch_workspace(self) -> Callable[[], Tensor]:
        return torch_tensors.allocator(self.workspace_layout)

    def stream_chooser(self, *, has_torch: bool) -> Callable[[object], int]:
        """It gives the handle for the user's `stream`, unless an earlier launch found an error."""
        default = self.torch_stream if has_torch else int  # which gives 0, the legacy stream
        status, handle_of = self.status, streams.handle_of

        def choose(stream: object) -> int:
            handle = default() if stream is None else handle_of(stream)
            if status.word[0]:
                status.raise_pending()
            return handle

        return choose

    def current_stream_chooser(self) -> Callable[[object], int | None]:
        """The same, but it gives None for any stream other than torch's current one."""
        current, status, handle_of = self.torch_stream, self.status, streams.handle_of

        def choose(stream: object) -> int | None:
            handle = current()
            if stream is not None and not streams.is_same(handle_of(stream), handle):
                return None
            if status.word[0]:
                status.raise_pending()
            return handle

        return choose


def _lending(
    enqueue: Enqueue, image: Image, size: int, words: bytes, bases: bytes, stream: int
) -> None:
    with image.device, workspaces.lend(size, image.device, stream) as address:
        enqueue(words, bases[:-WORD] + _workspace_base(address), stream)


def _has_torch(tensors: Sequence[Tensor]) -> bool:
    return any(tensor.origin is Origin.TORCH for tensor in tensors)


def _are_ours(tensors: Sequence[Tensor]) -> bool:
    """Nothing need keep those alive, since freeing one waits for the device."""
    return all(isinstance(tensor.owner, DeviceArray) for tensor in tensors)


class CudaProgram:
    """A loaded plan with its scalars. It never changes, so threads can share it."""

    alignment = ALIGNMENT

    def __init__(self, loaded: _Loaded, words: bytes) -> None:
        self._loaded = loaded
        self.words = words
        self.native = 0, id(words)

    @classmethod
    def load(cls, plan: Outline) -> CudaProgram:
        loaded = _Loaded(plan)
        return cls(loaded, loaded.image.words)

    def with_scalars(self, bits: Mapping[int, int]) -> CudaProgram:
        return CudaProgram(self._loaded, self._loaded.image.with_scalars(bits))

    def bind(self, tensors: Sequence[Tensor]) -> Launcher:
        loaded, words = self._loaded, self.words
        loaded.status.raise_pending()
        bases = _packed([tensor.address for tensor in tensors])
        if loaded.graph:
            loaded.graph.prepare(words, bases + _workspace_base(0))
        choose, enqueue = loaded.stream_chooser(has_torch=_has_torch(tensors)), loaded.enqueue
        foreign = streams.with_producers(tensors)

        def launch(workspace: Tensor | None, stream: object) -> None:
            handle = choose(stream)
            whole = bases + _workspace_base(workspace.address if workspace else 0)
            if producers := foreign + streams.with_producers([workspace] if workspace else []):
                with loaded.device, streams.ordered(handle, producers):
                    enqueue(words, whole, handle)
            else:
                enqueue(words, whole, handle)

        return launch

    def for_warm_runs(self, tensors: Sequence[Tensor]) -> StreamLaunch:
        choose = self._loaded.stream_chooser(has_torch=_has_torch(tensors))
        producers = streams.with_producers(tensors)
        return StreamLaunch(streams.unless_ordering(choose, producers), self._loaded.enqueue)

    def for_torch_calls(self) -> StreamLaunch:
        loaded = self._loaded
        # torch's allocator reuses memory only in the order of the current stream.
        workspace = loaded.workspace_layout if loaded.workspace_size else None
        return StreamLaunch(loaded.current_stream_chooser(), loaded.enqueue, workspace)

    def for_warm_calls(self, tensors: Sequence[Tensor]) -> StreamLaunch | None:
        loaded = self._loaded
        if all(tensor.origin is Origin.TORCH for tensor in tensors):
            return self.for_torch_calls()
        if _are_ours(tensors):
            enqueue = loaded.enqueue_with_workspace if loaded.workspace_size else loaded.enqueue
            return StreamLaunch(loaded.stream_chooser(has_torch=False), enqueue)
        return None

    def call(self, tensors: Sequence[Tensor], stream: object) -> None:
        loaded, has_torch = self._loaded, _has_torch(tensors)
        handle, size = loaded.stream_chooser(has_torch=has_torch)(stream), loaded.workspace_size
        if not loaded.image.launches:
            return
        enqueue = loaded.enqueue_for_call()
        workspace = loaded.torch_workspace() if size and has_torch else None
        bases = _packed([tensor.address for tensor in tensors])
        bases += _workspace_base(workspace.address if workspace else 0)
        current = loaded.torch_stream() if has_torch else handle
        is_current = streams.is_same(handle, current)
        if is_current and all(tensor.origin is Origin.TORCH for tensor in tensors):
            enqueue(self.words, bases, handle)
            return
        with loaded.device:
            capturing = streams.is_capturing(handle)
            if not is_current:
                if capturing:
                    rule = "must be torch's current stream for the one-call form to be captured"
                    raise invalid("stream", rule, "another")
                streams.wait(handle, current)  # for the last users of the memory just allocated
            with streams.ordered(handle, streams.with_producers(tensors)):
                if size and workspace is None:
                    _lending(enqueue, loaded.image, size, self.words, bases, handle)
                else:
                    enqueue(self.words, bases, handle)
            if not (capturing or _are_ours(tensors)):
                streams.hold_until_done((tuple(tensors), workspace), handle, loaded.device)
