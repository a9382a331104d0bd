"""Driver calls that build, change and launch graphs, by the rules of the driver's manual."""

import ctypes
from dataclasses import dataclass, field
from typing import NamedTuple

from . import state, streams
from .dispatch import entry, put
from .errors import DriverError, Status, unsupported
from .kernels import Kernel
from .state import GraphLaunch, Launch
from .streams import Action, Work


class _KernelParameters(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", ctypes.c_uint64),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("dynamic_shared", ctypes.c_uint32),
        *((name, ctypes.c_uint64) for name in ("pointers", "extra", "kernel", "context")),
    )


class Task(NamedTuple):
    """What a node does. Captured work is among the records already, and has no `launch`."""

    action: Action
    device: int
    launch: Launch | None = None


@dataclass(eq=False)
class Node:
    task: Task
    after: list["Node"]


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    destroyed: bool = False


@dataclass(eq=False)
class ExecutableGraph:
    source: Graph
    tasks: dict[Node, Task]  # a snapshot, in an order that the dependencies allow
    last: Work | None = None
    updates: int = 0  # since the last launch


def _require(condition, message: str) -> None:
    if not condition:
        raise DriverError(Status.INVALID_VALUE, "graph", message)


def _task_from(address: int) -> Task:
    """It copies the arguments, as the driver does during the call."""
    given = _KernelParameters.from_address(address)
    if given.extra or given.kernel or given.context:
        raise unsupported("nodes other than those of a function with a list of arguments")
    kernel, grid, block = state.find(given.function, Kernel), (*given.grid,), (*given.block,)
    device = kernel.module.device
    state.require_same_device("a function", device, state.current_device().ordinal)
    prepared = kernel.prepare(grid, block, given.dynamic_shared, given.pointers)
    return Task(lambda: kernel.run(prepared), device, Launch(kernel.name, grid, block, 0, device))


def _newest_first(nodes: list[Node]) -> list[Node]:
    """As far as the dependencies allow, which is the order that shows a missing one."""
    order, stack = {}, [(node, False) for node in nodes]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order[node] = None
        elif node not in order:
            stack += (node, True), *((earlier, False) for earlier in node.after)
    return list(order)


@entry("cuGraphCreate", "word unsigned")
def create(out, flags):
    _require(not flags, "the flags must be 0")
    put(out, state.register(Graph()))


@entry("cuStreamEndCapture", "word word")
def end_capture(handle, out):
    stream, graph = streams.find_stream(handle), Graph()
    put(out, 0)
    for action in streams.end_capture(stream):
        graph.nodes.append(Node(Task(action, stream.device.ordinal), graph.nodes[-1:]))
    put(out, state.register(graph))


@entry("cuGraphAddKernelNode", "word word word word word", since=12000)
def add_kernel_node(out, handle, dependencies, count, parameters):
    graph = state.find(handle, Graph)
    handles = (ctypes.c_uint64 * count).from_address(dependencies) if count else ()
    after = [state.find(each, Node) for each in handles]
    _require(len({*after}) == count and {*after} <= {*graph.nodes}, "a dependency is not valid")
    graph.nodes.append(Node(_task_from(parameters), after))
    put(out, state.register(graph.nodes[-1]))


@entry("cuGraphInstantiateWithFlags", "word word word")
def instantiate(out, handle, flags):
    if flags:
        raise unsupported("instantiation flags")
    streams.refuse_if_capturing("instantiating a graph")
    graph = state.find(handle, Graph)
    tasks = {node: node.task for node in _newest_first(graph.nodes)}
    put(out, state.register(ExecutableGraph(graph, tasks)))
    state.counters.graphs += 1


@entry("cuGraphExecKernelNodeSetParams", "word word word", since=12000)
def set_kernel_node(handle, node_handle, parameters):
    """It changes only later launches, and not the graph that the node belongs to."""
    executable, node = state.find(handle, ExecutableGraph), state.find(node_handle, Node)
    _require(node in executable.tasks and node.task.launch, "it is no kernel node of this graph")
    _require(not executable.source.destroyed, "the node has gone with its graph")
    task = _task_from(parameters)
    _require(task.device == node.task.device, "a node's context cannot change")
    executable.tasks[node] = task
    executable.updates += 1


@entry("cuGraphLaunch", "word word")
def launch(handle, stream_handle):
    """It follows the stream's work, and every earlier launch of this graph on any stream."""
    executable, stream = state.find(handle, ExecutableGraph), streams.find_stream(stream_handle)
    streams.invalidate(filter(None, [stream.capture]), "launching a graph")
    for task in executable.tasks.values():
        state.require_same_device("a graph", task.device, stream.device.ordinal)
    state.graph_launches.append(
        GraphLaunch(stream_handle, len(executable.tasks), executable.updates)
    )
    executable.updates = 0
    for task in executable.tasks.values():
        if task.launch:
            state.launches.append(task.launch._replace(stream=stream_handle))
        executable.last = streams.enqueue(stream, task.action, executable.last)


@entry("cuGraphDestroy", "word")
def destroy(handle):
    state.unregister(handle, Graph).destroyed = True


@entry("cuGraphExecDestroy", "word")
def destroy_executable(handle):
    """Launches that are in flight run to their end."""
    streams.refuse_if_capturing("destroying an executable graph")
    state.unregister(handle, ExecutableGraph)
    state.counters.graphs -= 1
