"""The two functions that Python calls, written against CPython's stable C API."""

from __future__ import annotations

from aclnn.kernels.cpu.llvm import Function, Register, Variable, write_module
from aclnn.kernels.cpu.machine import Machine
from aclnn.runtime.shortcuts.facts import (
    Walker,
    array_address,
    is_null,
    write_describe,
    write_walk,
)
from aclnn.runtime.shortcuts.records import (
    FACTS_PER_SLOT,
    STACK_SLOTS,
    Apart,
    Entry,
    Found,
    Given,
    Known,
    Route,
    Walk,
)

IDENTIFY, TAKE = "identify", "take"


def write_builtins(machine: Machine) -> str:
    return write_module(machine, write_describe, write_walk, _identify, _follow, _attempt, _take)


def _new_walker(function: Function, room: Register) -> Walker:
    """`room` is a Python integer. The walk ends with the facts, the tensors and their addresses."""
    slots = function.call("i64", 0, "PyLong_AsSsize_t", [room])
    words = FACTS_PER_SLOT + len(Found) + 1  # for each slot
    memory = Variable(function.allocate(f"[{Walk.FACTS + STACK_SLOTS * words} x i64]"))
    with function.when(slots > STACK_SLOTS):
        memory.set(function.call("ptr", 0, "PyMem_Malloc", [(slots * words + Walk.FACTS) * 8]))
        with function.when(is_null(memory.get()), rarely=True):
            function.return_now(function.call("ptr", 0, "PyErr_NoMemory", []))
    walk = memory.get()
    walk.set_word(Walk.SLOTS, slots)
    walk.set_word(Walk.TENSORS, walk.offset(slots * FACTS_PER_SLOT + Walk.FACTS, "i64"))
    return Walker(walk)


def _none(walker: Walker) -> Register:
    none = walker.known(Known.NONE, "ptr")
    walker.python("void", "Py_IncRef", none)
    return none


def _none_if(walker: Walker, condition: Register) -> None:
    with walker.function.when(condition):
        walker.function.return_now(_none(walker))


def _finish(walker: Walker, result: Register) -> None:
    """The only way out of a function that made a walk."""
    walker.release()
    walker.function.return_now(result)


def _hash_and_facts(walk: Register) -> tuple[Register, Register]:
    """Their address, and their size in bytes."""
    return walk.offset(Walk.HASH, "i64"), (walk.word(Walk.FACT_COUNT) + 1) * 8


def _identify(function: Function) -> str:
    """`identify(room, *arguments)` gives None, or bytes: each `Found`, the hash, the facts.

    A word before them counts the tensors.
    """
    known, items, count = function.arguments(known="ptr", items="ptr", count="i64")
    walker = _new_walker(function, items.word(0, "ptr"))
    walk, zero = walker.walk, function.constant(0)
    walked = function.invoke("i1", "@walk", [walk, known, items.offset(1, "ptr"), count - 1])
    with function.when(~walked):
        _finish(walker, _none(walker))
    pieces = [
        (walk.offset(Walk.TENSOR_COUNT, "i64"), zero + 8),
        (walker.tensor(zero), walk.word(Walk.TENSOR_COUNT) * (8 * len(Found))),
        _hash_and_facts(walk),
    ]
    total = sum((size for _, size in pieces), zero)
    result = walker.python("ptr", "PyBytes_FromStringAndSize", zero.cast("inttoptr", "ptr"), total)
    with function.when(~is_null(result)):
        target = walker.python("ptr", "PyBytes_AsString", result)
        for source, size in pieces:
            function.call("ptr", 0, "memcpy", [target, source, size])
            target = target.offset(size)
    _finish(walker, result)
    return f"ptr @{IDENTIFY}({known}, {items}, {count})"


def _take(function: Function) -> str:
    """`take((table, room, program), stream, *arguments)`: a result, or None having done nothing."""
    known, items, count = function.arguments(known="ptr", items="ptr", count="i64")
    table, room, program = (
        function.call("ptr", 0, "PyTuple_GetItem", [items.word(0, "ptr"), function.constant(index)])
        for index in range(3)
    )
    walker = _new_walker(function, room)
    walk, python = walker.walk, walker.python
    walk.set_word(Walk.PROGRAM, python("i64", "PyLong_AsSsize_t", program))
    walked = function.invoke("i1", "@walk", [walk, known, items.offset(2, "ptr"), count - 2])
    with function.when(~walked):
        _finish(walker, _none(walker))
    key = python("ptr", "PyLong_FromLongLong", walk.word(Walk.HASH))
    with function.when(is_null(key), rarely=True):
        _finish(walker, key)
    entry = walker.look_up(table, key)
    python("void", "Py_DecRef", key)
    with function.when(is_null(entry)):
        _finish(walker, _none(walker))
    stream, last = items.word(1, "ptr"), items.word(count - 1, "ptr")
    result = function.invoke("ptr", "@attempt", [walk, entry, stream, last])
    python("void", "Py_DecRef", entry)
    _finish(walker, result)
    return f"ptr @{TAKE}({known}, {items}, {count})"


def _attempt(function: Function) -> str:
    """Follow the entry that has the walk's hash, if its facts and the addresses allow that."""
    arguments = function.arguments(walk="ptr", shortcut="ptr", stream="ptr", last="ptr")
    walk, entry, stream, last = arguments
    walker = Walker(walk)
    python = walker.python
    facts, (ours, size) = _item(walker, entry, Entry.FACTS), _hash_and_facts(walk)
    _none_if(walker, ~python("i64", "PyBytes_Size", facts).equals(size))
    theirs = python("ptr", "PyBytes_AsString", facts)
    _none_if(walker, ~function.call("i32", 0, "memcmp", [ours, theirs, size]).equals(0))

    route = python("ptr", "PyBytes_AsString", _item(walker, entry, Entry.ROUTE))
    room = walk.word(Walk.SLOTS)
    _none_if(walker, route.word(Route.SLOTS) > room)  # another thread has just added the entry
    bases = walker.tensor(room)
    _place(walker, route, bases)

    def follow(handle: Register) -> Register:
        return function.invoke("ptr", "@follow", [walk, entry, route, bases, handle, last])

    choose_stream = _item(walker, entry, Entry.CHOOSE_STREAM)
    with function.when(walker.is_a(choose_stream, Known.NONE_TYPE)):
        _none_if(walker, ~walker.is_a(stream, Known.NONE_TYPE))
        function.return_now(follow(stream))
    handle = python("ptr", "PyObject_CallOneArg", choose_stream, stream)
    function.return_if(is_null(handle), handle)
    function.return_if(walker.is_a(handle, Known.NONE_TYPE), handle)
    result = follow(handle)
    python("void", "Py_DecRef", handle)
    function.return_now(result)
    return f"internal ptr @attempt({', '.join(map(str, arguments))})"


def _item(walker: Walker, entry: Register, field: Entry) -> Register:
    return walker.python("ptr", "PyTuple_GetItem", entry, walker.function.constant(field))


def _given(route: Register, index: Register) -> Register:
    return route.offset(index * len(Given) + route.word(Route.SLOTS) + len(Route), "i64")


def _place(walker: Walker, route: Register, bases: Register) -> None:
    """Put the given tensors in their slots, after the checks that depend on where they lie."""
    function, count = walker.function, walker.walk.word(Walk.TENSOR_COUNT)
    with function.count(0, route.word(Route.SLOTS)) as slot:
        bases.set_word(slot, route.word(slot + len(Route)))
    with function.count(0, count) as index:
        given, found = _given(route, index), walker.tensor(index)
        slot, address = given.word(Given.SLOT), found.word(Found.ADDRESS)
        before, after = found.word(Found.BEFORE), found.word(Found.AFTER)
        outside = (before < given.word(Given.BEFORE)) | (after < given.word(Given.AFTER))
        capacity = given.word(Given.CAPACITY)
        moved = ~(address.equals(bases.word(slot)) & capacity.equals(before + after))
        _none_if(walker, outside | (moved & (capacity > -1)))
        bases.set_word(slot, address)
    with function.count(0, route.word(Route.APARTS)) as index:
        apart = _given(route, count).offset(index * len(Apart), "i64")
        distance = bases.word(apart.word(Apart.FIRST)) - bases.word(apart.word(Apart.SECOND))
        _none_if(walker, (distance > apart.word(Apart.LOW)) & (distance < apart.word(Apart.HIGH)))


def _follow(function: Function) -> str:
    """Allocate, launch and return. Each new tensor joins the walk, whose owner releases it."""
    arguments = function.arguments(
        walk="ptr", shortcut="ptr", route="ptr", bases="ptr", handle="ptr", last="ptr"
    )
    walk, entry, route, bases, handle, last = arguments
    walker, given = Walker(walk), walk.word(Walk.TENSOR_COUNT)
    python = walker.python

    def checked(name: str, *operands: Register) -> Register:
        result = python("ptr", name, *operands)
        function.return_if(is_null(result), result)
        return result

    def call(callee: Register, argument: Register) -> Register:
        """It takes over the reference to `argument`."""
        result = python("ptr", "PyObject_CallOneArg", callee, argument)
        python("void", "Py_DecRef", argument)
        function.return_if(is_null(result), result)
        return result

    def put(objects: Register, place: Register, index: Register) -> None:
        """One of the tensors, into a new tuple."""
        item = walker.tensor(index).word(Found.OBJECT, "ptr")
        python("void", "Py_IncRef", item)
        python("i32", "PyTuple_SetItem", objects, place, item)

    makers = _item(walker, entry, Entry.MAKERS)
    with function.count(0, python("i64", "PyTuple_Size", makers)) as index:
        made = checked("PyObject_CallNoArgs", python("ptr", "PyTuple_GetItem", makers, index))
        walker.tensor(given + index).set_word(Found.OBJECT, made)
        walk.set_word(Walk.TENSOR_COUNT, given + index + 1)
        bases.set_word(given + index, _address(walker, made))
    slots, alignment = route.word(Route.SLOTS), route.word(Route.ALIGNMENT)
    bases.set_word(slots - 1, (bases.word(slots - 1) + alignment - 1) & -alignment)

    # First, since a launch that finds a bad index raises after it has written.
    with function.when(route.word(Route.VERSIONED) > 0):
        written, place = (
            checked("PyTuple_New", route.word(Route.VERSIONED)),
            Variable(given.like(0)),
        )
        with (
            function.count(0, given) as index,
            function.when(_given(route, index).word(Given.VERSIONED).equals(1)),
        ):
            put(written, place.get(), index)
            place.set(place.get() + 1)
        python("void", "Py_DecRef", call(walker.known(Known.INCREMENT_VERSION, "ptr"), written))

    native, other = route.word(Route.FUNCTION, "ptr"), walk.word(Walk.PROGRAM, "ptr")
    program = is_null(other).choose(route.word(Route.PROGRAM, "ptr"), other)
    with function.when(~walker.is_a(handle, Known.NONE_TYPE)):
        packed, operands = (
            checked("PyBytes_FromStringAndSize", bases, slots * 8),
            function.allocate("[3 x ptr]"),
        )
        for position, operand in enumerate((program, packed, handle)):
            operands.set_word(position, operand)
        enqueue, three = _item(walker, entry, Entry.ENQUEUE), function.constant(3)
        no_names = function.constant(0).cast("inttoptr", "ptr")
        done = python("ptr", "PyObject_Vectorcall", enqueue, operands, three, no_names)
        python("void", "Py_DecRef", packed)
        function.return_if(is_null(done), done)
        python("void", "Py_DecRef", done)
    with function.when(~is_null(native)):
        thread = python("ptr", "PyEval_SaveThread")
        failure = function.invoke("i64", native, [program, bases])
        python("void", "PyEval_RestoreThread", thread)
        with function.when(~failure.equals(0), rarely=True):
            number = checked("PyLong_FromLongLong", failure)
            function.return_now(call(_item(walker, entry, Entry.FAIL), number))

    finish, chosen = _item(walker, entry, Entry.FINISH), route.word(Route.RESULT)
    with function.when(~walker.is_a(finish, Known.NONE_TYPE)):
        objects = checked("PyTuple_New", walk.word(Walk.TENSOR_COUNT))
        with function.count(0, walk.word(Walk.TENSOR_COUNT)) as index:
            put(objects, index, index)
        function.return_now(call(finish, objects))
    tensor = walker.tensor(chosen.intrinsic("smax", 0)).word(Found.OBJECT, "ptr")
    result = (chosen < 0).choose(last, tensor)
    python("void", "Py_IncRef", result)
    function.return_now(result)
    return f"internal ptr @follow({', '.join(map(str, arguments))})"


def _address(walker: Walker, made: Register) -> Register:
    address = Variable(walker.function.constant(0))
    for is_array in walker.function.either(walker.is_a(made, Known.ARRAY)):
        if is_array:
            address.set(array_address(made))
        else:
            address.set(walker.ask_torch(Known.GET_DATA_PTR, made, "i64")[0])
    return address.get()
