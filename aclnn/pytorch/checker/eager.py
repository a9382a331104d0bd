"""Calls that a fake kernel lets through and that eager PyTorch refuses, found by trying them.

The CPU's kernel runs on made-up values. A small call is tried as it is. A large one is shrunk,
which may spoil its shapes, so only an error that does not depend on them counts.
"""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from aclnn.lru import LruCache
from aclnn.pytorch.checker.calls import PYTORCH, AtenCall, Judgement, Spec, specs
from aclnn.pytorch.checker.describing import aside, aten_op, in_order, plain, rebuilt

_MAX_ELEMENTS = 1 << 16
_MAX_SHRUNK_INTEGER = 8
# Their kernels trust their arguments, or the values in an integer tensor.
_UNTRIED = re.compile(r"_(?!linalg_(det|eigh|slogdet|solve))|linalg_l[du]\w*solve|lu_|.*\.data$")
# For these, zeros are valid in every integer tensor.
_INDEXED = re.compile(r"index|scatter|gather|embedding$|nll_loss|put$|take$")
_AT_ANY_SIZE = re.compile(r"dtype|\btypes?\b|overflow|not implemented for|single memory", re.I)
# What only the CPU lacks.
_GAP = re.compile(r"not implemented|low precision|unsupported dtype|\bcpu\b(?! but)", re.IGNORECASE)
_FAILURES = (RuntimeError, TypeError, ValueError, IndexError)
_errors: LruCache[str] = LruCache(4096)


def error_of(call: AtenCall, result: Any) -> str:
    """For a forward call that its fake kernel took. It is empty where nothing speaks against it."""
    if not _may_try(call):
        return ""
    results = specs(plain(result, lambda _: False))
    is_small = _elements(_tensors(call)) + _elements(results) <= _MAX_ELEMENTS
    tried = call if is_small else _shrunk(call)
    if _elements(_tensors(tried)) > _MAX_ELEMENTS:
        return ""
    written = "self" if call.in_place else "out"
    expanded = written if written in call.arguments and _is_expanded(result) else ""
    error = _errors.get(key := (repr(tried), expanded))
    error = _errors.put(key, _raised(tried, expanded)) if error is None else error
    return error if _AT_ANY_SIZE.search(error) or (is_small and _needs_no_values(call)) else ""


def objections(error: str, said: Sequence[Judgement]) -> Iterator[Judgement]:
    """What the error adds to all that was `said` of the call on one chip."""
    verdicts = {each.verdict for each in said}
    if "refused" in verdicts:
        return
    if not _GAP.search(error):
        fix = "Mend the call until it runs on the CPU."
        yield Judgement("refused", None, f"PyTorch itself refuses it: {error}", fix, PYTORCH)
    elif "host" in verdicts:
        reason = f"torch_npu takes it to the CPU, where PyTorch refuses it: {error}"
        yield Judgement("refused", None, reason, "Convert the tensors to float32.", PYTORCH)


def _tensors(call: AtenCall) -> list[Spec]:
    return specs(tuple(call.arguments.values()))


def _elements(tensors: Sequence[Spec]) -> int:
    return sum(math.prod(each.shape) for each in tensors)


def _is_expanded(tensor: Any) -> bool:
    is_dense = isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided
    pairs = zip(tensor.shape, tensor.stride()) if is_dense else ()
    return any(extent > 1 and not stride for extent, stride in pairs)


def _may_try(call: AtenCall) -> bool:
    op = None if "::" in call.name else aten_op(call.key)
    return (
        op is not None
        and (torch.Tag.nondeterministic_seeded not in op.tags or "generator" in call.arguments)
        and not _UNTRIED.match(call.key)
        and bool(_tensors(call) or call.name in ("full", "scalar_tensor"))
        and all(hasattr(torch, each.dtype) for each in _tensors(call))
    )


def _needs_no_values(call: AtenCall) -> bool:
    """Whether the made-up values cannot be what the kernel objects to."""
    if any(each.dtype in ("bool", "uint8") for each in specs(call.arguments.get("indices"))):
        return False
    return bool(_INDEXED.match(call.name)) or not any(
        "int" in each.dtype for each in _tensors(call)
    )


def _shrunk(call: AtenCall) -> AtenCall:
    def small(value: Any, is_count: bool) -> Any:
        if isinstance(value, Spec):
            return value._replace(shape=tuple(min(each, 2) for each in value.shape))
        if isinstance(value, tuple):
            return tuple(small(each, is_count) for each in value)
        return 2 if is_count and type(value) is int and value > _MAX_SHRUNK_INTEGER else value

    kinds = {each.name: str(each.real_type) for each in aten_op(call.key)._schema.arguments}
    given = call.arguments.items()
    return call._replace(
        arguments={name: small(value, "int" in kinds[name].lower()) for name, value in given}
    )


def _made_up(spec: Spec) -> Any:
    dtype = getattr(torch, spec.dtype)
    make = torch.ones if dtype.is_floating_point or dtype.is_complex else torch.zeros
    return make(spec.shape, dtype=dtype, device="cpu")


def _raised(call: AtenCall, expanded: str) -> str:
    """The first line of what the CPU's kernel raises. `expanded` may name an argument."""
    op = aten_op(call.key)
    with aside(), warnings.catch_warnings(action="ignore"):
        given = rebuilt(call, _made_up, "cpu")
        if "generator" in given:
            given["generator"] = torch.Generator()  # the user's random numbers stay as they are
        if expanded:
            given[expanded] = given[expanded].new_ones(()).expand_as(given[expanded])
        args, kwargs = in_order(op, given)
        try:
            op(*args, **kwargs)
        except torch.linalg.LinAlgError:
            return ""  # a matrix of ones is singular
        except _FAILURES as error:
            return str(error).strip().partition("\n")[0].rstrip(".")
    return ""
