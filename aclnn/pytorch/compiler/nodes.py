"""Reading the nodes of an aten graph, without adding a guard."""

from __future__ import annotations

import ast
import operator
import os
import re
from collections.abc import Sequence
from typing import Any

import torch

from aclnn.layout import Shape
from aclnn.planner.origins import Line, Origin

_FRAME = re.compile(r'File "([^"]*)", line (\d+)(?:, in (.*))?')
# Dynamo spells a module's path as the Python that reaches it from the frame's locals or globals.
_ROOT = re.compile(r"""^[LG]\['(self|fn)'\]|^(self|fn)\b""")
_SUBSCRIPT = re.compile(r"""(?:^[LG]|\._modules)?\[(\d+|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")\]""")
_LIBRARIES = tuple(
    os.path.dirname(each) + os.sep for each in (torch.__file__, __file__.rpartition("pytorch")[0])
)
SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
# Their results are views, though their schemas do not say so.
_UNDECLARED_VIEWS = (
    torch.ops.aten._unsafe_view.default,
    torch.ops.aten.unsafe_split.Tensor,
    torch.ops.aten.unsafe_split_with_sizes.default,
)
# Keys of a node's `meta`, which the passes set.
IS_WRITE = "aclnn_is_write"  # a region may make this write to an input
IS_FROZEN = "aclnn_is_frozen"  # it looks up the frozen weights
IS_PACKED = "aclnn_is_packed"  # it is a `Packed` when the graph runs


def example(node: Any) -> Any:
    """A fake tensor, a tuple of them, or a number."""
    return node.meta.get("val")


def is_item(node: Any) -> bool:
    return node.target is operator.getitem


def is_op(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def is_view(node: Any) -> bool:
    target = node.target
    return is_op(node) and (target.is_view or target in _UNDECLARED_VIEWS)


def aliases_of(node: Any, until: Any = None) -> list[Any]:
    """It, and then all the views of it, but for those behind the node `until`."""
    found = [node]
    for each in found:
        is_list = isinstance(example(each), list | tuple)
        users = (user for user in each.users if user is not until and user.args[:1] == (each,))
        found += (user for user in users if is_view(user) or (is_list and is_item(user)))
    return found


def hint(number: Any) -> Any:
    """A symbol's value in this call. None if it depends on a tensor's data."""
    return number.node.hint if isinstance(number, SYMBOLS) else number


def hints(numbers: Any) -> Shape:
    return tuple(map(hint, numbers))


def tensors_in(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if isinstance(each, torch.Tensor)]


def memory_order(tensor: Any) -> Shape | None:
    """The axes from the outermost in, or None if the elements overlap or have gaps between them."""
    shape, strides = hints(tensor.shape), hints(tensor.stride())
    if 0 in shape:
        return tuple(range(len(shape)))
    order = sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1))
    step = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != step:
            return None
        step *= shape[axis]
    return tuple(order)


def positional(node: Any) -> list[Any]:
    """An op's arguments in the order of its schema, with the defaults filled in."""
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def overload_of(name: str) -> Any:
    """From a name such as "aten::add.Tensor"."""
    namespace, packet, overload, *_ = (*name.replace("::", ".").split("."), "default")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload)


def called_by_position(op: Any, arguments: Sequence[Any]) -> Any:
    """With what `positional` gives."""
    declared = zip(op._schema.arguments, arguments)
    keywords = {each.name: value for each, value in declared if each.kwarg_only}
    return op(*arguments[: len(arguments) - len(keywords)], **keywords)


def name_of(node: Any) -> str:
    return str(node.target) if is_op(node) else getattr(node.target, "__name__", str(node.target))


def line_of(node: Any) -> Line | None:
    """The innermost outside torch and aclnn. A gradient has its forward op's."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)] or frames
    return Line(own[-1][0], int(own[-1][1]), own[-1][2]) if own else None


def source_of(node: Any) -> str:
    return str(line_of(node) or "")


def origin_of(node: Any, *, is_gradient: bool) -> Origin:
    node = node.args[0] if is_item(node) else node
    line, meta = line_of(node), node.meta
    modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    path, kind = [("", line.function if line else ""), *modules.values()][-1]
    return Origin(
        node.target.overloadpacket.__name__ if is_op(node) else name_of(node),
        getattr(kind, "__name__", None) or str(kind).rpartition(".")[2],
        (line,) if line else (),
        _SUBSCRIPT.sub(_as_attribute, _ROOT.sub("", path)).lstrip("."),
        is_gradient,
    )


def _as_attribute(subscript: re.Match[str]) -> str:
    try:
        return f".{ast.literal_eval(subscript[1])}"
    except (SyntaxError, ValueError):  # part of an attribute's name, which only looks like one
        return subscript[0]
