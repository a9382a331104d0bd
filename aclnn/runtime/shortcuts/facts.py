"""Native code that lists all that the checks could ask about a call's arguments.

Without the interpreter lock, another thread may empty a list or a dict at any moment. So only what
cannot change is borrowed: an argument, a tuple's item, an array's base. A walk owns a reference to
each tensor that it finds, until `Walker.release`.
"""

from __future__ import annotations

import sys

from aclnn.kernels.cpu.llvm import Function, Register, Variable
from aclnn.layout import DEVICE_ALIGNMENT, MAX_RANK
from aclnn.runtime.shortcuts.records import FACTS_PER_SLOT, STACK_SLOTS, Found, Known, Walk

MAX_DEPTH = 8
MAX_TEXT = 32
_ONE_OBJECT = 8 + max(MAX_TEXT, 2 * MAX_RANK)  # facts, at most
_UNBOUNDED = 1 << 61
# The bits of an address that the checks and the choice of a plan look at.
_HOST_BITS, _DEVICE_BITS = 7, DEVICE_ALIGNMENT - 1

_HEAD = object.__basicsize__  # which ends with the type
# NumPy's stable ABI fixes these fields of an array, and the word of a dtype that holds its kind,
# its byte order and its number.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEAD, _HEAD + 56, 8)
_DTYPE_WORD = _HEAD + 8
# Only for numbers does that word settle the item size. bfloat16 is among the registered ones.
_OBJECT, _HALF, _FIRST_REGISTERED = 17, 23, 256
_OWNS_DATA, _WRITEABLE = 0x4, 0x400


def number(pointer: Register) -> Register:
    return pointer.cast("ptrtoint", "i64")


def is_null(pointer: Register) -> Register:
    return number(pointer).equals(0)


class Walker:
    """Writes one function's reads and writes of a `Walk`."""

    def __init__(self, walk: Register) -> None:
        self.function = walk.function
        self.walk = walk

    def known(self, field: Known, element: str = "i64") -> Register:
        return self.walk.word(Walk.KNOWN, "ptr").word(field, element)

    def is_a(self, item: Register, *kinds: Known) -> Register:
        kind, found = item.offset(_HEAD - 8).load("i64"), self.function.constant(0, "i1")
        for each in kinds:
            found |= kind.equals(self.known(each))
        return found

    def python(self, element: str, name: str, *arguments: Register) -> Register:
        return self.function.call(element, 0, name, arguments)

    def tensor(self, index: Register) -> Register:
        return self.walk.word(Walk.TENSORS, "ptr").offset(index * len(Found), "i64")

    @property
    def room_for_facts(self) -> Register:
        return self.walk.word(Walk.SLOTS) * FACTS_PER_SLOT - self.walk.word(Walk.FACT_COUNT)

    def refuse_if(self, condition: Register) -> None:
        self.function.return_if(condition, self.function.constant(0, "i1"))

    def accept(self) -> None:
        self.function.return_now(self.function.constant(1, "i1"))

    def note(self, *facts: Register) -> None:
        count = self.walk.word(Walk.FACT_COUNT)
        for index, fact in enumerate(facts):
            self.walk.set_word(count + Walk.FACTS + index, fact.cast("zext", "i64"))
        self.walk.set_word(Walk.FACT_COUNT, count + len(facts))

    def note_axes(self, rank: Register, shape: Register, strides: Register) -> None:
        self.refuse_if(rank > MAX_RANK)
        self.note(rank)
        with self.function.count(0, rank) as axis:
            self.note(shape.word(axis), strides.word(axis))

    def note_tensor(self, *fields: Register, low_bits: Register | int = _HOST_BITS) -> None:
        """Takes a `Found`. Of the address, only its alignment is a fact."""
        count = self.walk.word(Walk.TENSOR_COUNT)
        self.refuse_if(count > self.walk.word(Walk.SLOTS) - 2)
        for field, value in zip(Found, fields, strict=True):
            self.tensor(count).set_word(field, value)
        self.python("void", "Py_IncRef", fields[Found.OBJECT])
        self.walk.set_word(Walk.TENSOR_COUNT, count + 1)
        self.note(fields[Found.ADDRESS] & low_bits)

    def release(self) -> None:
        with self.function.count(0, self.walk.word(Walk.TENSOR_COUNT)) as index:
            self.python("void", "Py_DecRef", self.tensor(index).word(Found.OBJECT, "ptr"))
        with self.function.when(self.walk.word(Walk.SLOTS) > STACK_SLOTS):
            self.python("void", "PyMem_Free", self.walk)

    def look_up(self, table: Register, key: Register) -> Register:
        """A new reference to a dict's value, or null. Hashing the key must not fail."""
        if sys.version_info >= (3, 13):
            found = self.function.allocate("ptr")
            self.python("i32", "PyDict_GetItemRef", table, key, found)
            return found.load("ptr")
        value = self.python("ptr", "PyDict_GetItem", table, key)  # these all have the lock
        self.python("void", "Py_IncRef", value)
        return value

    def obtain(self, name: str, *arguments: Register) -> Register:
        """The new reference that a function returns. If it fails, the walk is refused."""
        value = self.python("ptr", name, *arguments)
        with self.function.when(is_null(value), rarely=True):
            self.python("void", "PyErr_Clear")
        self.refuse_if(is_null(value))
        return value

    def describe_owned(self, item: Register, depth: Register) -> None:
        """It takes over the reference to `item`."""
        understood = self.describe(item, depth)
        self.python("void", "Py_DecRef", item)
        self.refuse_if(~understood)

    def describe(self, item: Register, depth: Register) -> Register:
        return self.function.invoke("i1", "@describe", [self.walk, item, depth])

    def ask_torch(self, question: Known, item: Register, element: str) -> tuple[Register, Register]:
        """Its answer, and whether it failed."""
        handle, answer = (
            item.offset(self.known(Known.HANDLE_OFFSET)),
            self.function.allocate(element),
        )
        status = self.function.invoke("i32", self.known(question, "ptr"), [handle, answer])
        return answer.load(element), ~status.equals(0)


def array_address(array: Register) -> Register:
    return array.offset(_DATA).load("i64")


def write_describe(function: Function) -> str:
    """Adds one object to a walk, and returns whether it is of a kind that is understood."""
    walk, item, depth = function.arguments(walk="ptr", item="ptr", depth="i64")
    walker = Walker(walk)
    walker.refuse_if((walker.room_for_facts < 2 * _ONE_OBJECT) | (depth > MAX_DEPTH))
    with function.when(walker.is_a(item, Known.TENSOR, Known.PARAMETER)):
        _torch_tensor(walker, item)
    # A shortcut keeps its profile alive, and the others never die.
    with function.when(walker.is_a(item, Known.NONE_TYPE, Known.BOOL, Known.PROFILE, Known.DTYPE)):
        walker.note(number(item))
        walker.accept()
    walker.note(item.offset(_HEAD - 8).load("i64"))
    for kinds, write in (
        ((Known.TUPLE, Known.SIZE), _tuple),
        ((Known.LIST,), _list),
        ((Known.INT,), _integer),
        ((Known.FLOAT,), _float),
        ((Known.STR,), _text),
        ((Known.ARRAY,), _array),
        ((Known.DEVICE_ARRAY, Known.DEVICE_BUFFER), _device_array),
    ):
        with function.when(walker.is_a(item, *kinds)):
            write(walker, item, depth + 1)
            walker.accept()
    _wrapper(walker, item, depth + 1)
    walker.accept()
    return f"internal i1 @describe({walk}, {item}, {depth})"


def _tuple(walker: Walker, sequence: Register, depth: Register) -> None:
    length = walker.python("i64", "PyTuple_Size", sequence)
    walker.note(length)
    with walker.function.count(0, length) as index:
        item = walker.python("ptr", "PyTuple_GetItem", sequence, index)
        walker.refuse_if(is_null(item))
        walker.refuse_if(~walker.describe(item, depth))


def _list(walker: Walker, sequence: Register, depth: Register) -> None:
    length = walker.python("i64", "PyList_Size", sequence)
    walker.note(length)
    with walker.function.count(0, length) as index:
        walker.describe_owned(walker.obtain("PySequence_GetItem", sequence, index), depth)


def _integer(walker: Walker, item: Register, depth: Register) -> None:
    overflow = walker.function.allocate("i32")
    walker.note(walker.python("i64", "PyLong_AsLongLongAndOverflow", item, overflow))
    walker.refuse_if(~overflow.load("i32").equals(0))


def _float(walker: Walker, item: Register, depth: Register) -> None:
    walker.note(walker.python("double", "PyFloat_AsDouble", item).bits())


def _text(walker: Walker, item: Register, depth: Register) -> None:
    length = walker.python("i64", "PyUnicode_GetLength", item)
    walker.refuse_if(length > MAX_TEXT)
    walker.note(length)
    with walker.function.count(0, length) as index:
        walker.note(walker.python("i32", "PyUnicode_ReadChar", item, index))


def _wrapper(walker: Walker, item: Register, depth: Register) -> None:
    kind = number(item.offset(_HEAD - 8).load("ptr"))  # not the type, whose hash could run code
    key = walker.obtain("PyLong_FromLongLong", kind)
    names = walker.look_up(walker.known(Known.WRAPPERS, "ptr"), key)
    walker.python("void", "Py_DecRef", key)
    walker.refuse_if(is_null(names))
    walker.python("void", "Py_DecRef", names)  # the dict keeps them for ever
    with walker.function.count(0, walker.python("i64", "PyTuple_Size", names)) as index:
        name = walker.python("ptr", "PyTuple_GetItem", names, index)
        walker.describe_owned(walker.obtain("PyObject_GetAttr", item, name), depth)


def _array(walker: Walker, array: Register, depth: Register) -> None:
    function, address, base = walker.function, array_address(array), array.offset(_BASE).load("ptr")
    before, after = (Variable(function.constant(_UNBOUNDED)) for _ in range(2))
    with function.when(~is_null(base)):
        walker.refuse_if(~walker.is_a(base, Known.ARRAY))
        owns = ~(base.offset(_FLAGS).load("i32") & _OWNS_DATA).equals(0)
        walker.refuse_if(~(owns & is_null(base.offset(_BASE).load("ptr"))))
        size = walker.obtain("PyObject_GetAttr", base, walker.known(Known.NBYTES, "ptr"))
        before.set(address - array_address(base))
        after.set(walker.python("i64", "PyLong_AsSsize_t", size) - before.get())
        walker.python("void", "Py_DecRef", size)
    dtype = array.offset(_DTYPE).load("ptr").offset(_DTYPE_WORD).load("i64")
    kind = dtype.binary("lshr", 32)
    registered = (kind > _FIRST_REGISTERED - 1) & (kind < 2 * _FIRST_REGISTERED)
    walker.refuse_if(~((kind < _OBJECT) | kind.equals(_HALF) | registered))
    walker.note(dtype, array.offset(_FLAGS).load("i32") & _WRITEABLE)
    rank = array.offset(_RANK).load("i32").cast("zext", "i64")
    walker.note_axes(rank, *(array.offset(field).load("ptr") for field in (_SHAPE, _STRIDES)))
    walker.note_tensor(array, address, before.get(), after.get())


def _device_array(walker: Walker, array: Register, depth: Register) -> None:
    record = walker.obtain("PyObject_GetAttr", array, walker.known(Known.RECORD, "ptr"))
    words = walker.python("ptr", "PyBytes_AsString", record)
    with walker.function.count(1, walker.python("i64", "PyBytes_Size", record) >> 3) as index:
        walker.note(words.word(index))
    address, unbounded = words.word(0), walker.function.constant(_UNBOUNDED)
    walker.python("void", "Py_DecRef", record)
    walker.note_tensor(array, address, unbounded, unbounded, low_bits=_DEVICE_BITS)


def _torch_tensor(walker: Walker, item: Register) -> None:
    """The dispatch keys come first: any other kind of device, layout or lazy view has others."""
    function = walker.function
    function.write("fence acquire")  # another thread may just have written what is known of torch
    implementation = item.offset(walker.known(Known.HANDLE_OFFSET)).load("ptr")
    keys = implementation.offset(walker.known(Known.KEYS_OFFSET)).load("i64")
    on_host, on_cuda = (
        keys.equals(walker.known(plain)) | keys.equals(walker.known(inference))
        for plain, inference in (
            (Known.PLAIN_KEYS, Known.INFERENCE_KEYS),
            (Known.CUDA_PLAIN_KEYS, Known.CUDA_INFERENCE_KEYS),
        )
    )
    walker.refuse_if(~(on_host | on_cuda))

    def ask(question: Known, element: str = "i64") -> Register:
        answer, failed = walker.ask_torch(question, item, element)
        walker.refuse_if(failed)
        return answer

    def call(element: str, callee: Known, *arguments: Register) -> Register:
        return function.invoke(element, walker.known(callee, "ptr"), arguments)

    dtype = ask(Known.GET_DTYPE, "i32")
    needs_gradient = call("i8", Known.REQUIRES_GRAD, implementation)
    needs_gradient &= call("i8", Known.GRAD_MODE_IS_ENABLED)
    place = Variable(function.constant(0, "i32"))
    with function.when(on_cuda):
        place.set(ask(Known.GET_DEVICE_INDEX, "i32") + 1)
    mode = (place.get() << 1) | (needs_gradient & 1).cast("zext", "i32")
    walker.note(walker.known(Known.TENSOR), dtype, mode)
    walker.note_axes(ask(Known.GET_DIM), ask(Known.GET_SIZES, "ptr"), ask(Known.GET_STRIDES, "ptr"))
    address = ask(Known.GET_DATA_PTR)
    before = ask(Known.GET_STORAGE_OFFSET) * call("i64", Known.DTYPE_ELEMENT_SIZE, dtype)
    # A storage without memory starts at 0.
    after = (address > before).choose(ask(Known.GET_STORAGE_SIZE) - before, 0)
    low_bits = on_cuda.choose(function.constant(_DEVICE_BITS), _HOST_BITS)
    walker.note_tensor(item, address, before, after, low_bits=low_bits)
    walker.walk.set_word(Walk.SAW_TORCH, function.constant(1))
    walker.accept()


def write_walk(function: Function) -> str:
    """Fills a walk from arguments, and returns whether a shortcut may be taken."""
    walk, known, items, count = function.arguments(
        walk="ptr", known="ptr", items="ptr", count="i64"
    )
    walker, zero = Walker(walk), function.constant(0)
    walk.set_word(Walk.KNOWN, walker.python("ptr", "PyByteArray_AsString", known))
    for field in (Walk.TENSOR_COUNT, Walk.FACT_COUNT, Walk.SAW_TORCH):
        walk.set_word(field, zero)
    with function.count(0, count) as index:
        walker.refuse_if(~walker.describe(items.word(index, "ptr"), zero))
    with function.when(walk.word(Walk.SAW_TORCH).equals(1)):
        _refuse_modes(walker)

    # An output that is exactly one of the inputs may have a plan of its own.
    last = walk.word(Walk.TENSOR_COUNT) - 1
    with function.count(0, last) as index:
        first, second = (walker.tensor(each).word(Found.ADDRESS) for each in (index, last))
        with function.when(first.equals(second)):
            walker.refuse_if(walker.room_for_facts < 1)
            walker.note(index)

    mixed = Variable(zero)
    with function.count(0, walk.word(Walk.FACT_COUNT)) as index:
        product = (mixed.get() ^ walk.word(index + Walk.FACTS)) * 0x9E3779B97F4A7C15
        mixed.set(product ^ product.binary("lshr", 32))
    walk.set_word(Walk.HASH, mixed.get())
    walker.accept()
    return f"internal i1 @walk({walk}, {known}, {items}, {count})"


def _refuse_modes(walker: Walker) -> None:
    """Tracing, dispatch modes and forward-mode gradients each need a closer look."""
    for question in (Known.IS_TRACING, Known.COUNT_MODES):
        answer = walker.obtain("PyObject_CallNoArgs", walker.known(question, "ptr"))
        active = walker.python("i32", "PyObject_IsTrue", answer)
        walker.python("void", "Py_DecRef", answer)
        walker.refuse_if(~active.equals(0))
    names, name = (
        walker.known(each, "ptr") for each in (Known.FORWARD_GLOBALS, Known.FORWARD_LEVEL)
    )
    level = walker.look_up(names, name)
    walker.refuse_if(is_null(level))
    inactive = Variable(walker.function.constant(0, "i1"))
    with walker.function.when(walker.is_a(level, Known.INT)):
        overflow = walker.function.allocate("i32")
        value = walker.python("i64", "PyLong_AsLongLongAndOverflow", level, overflow)
        inactive.set(value < 0)
    walker.python("void", "Py_DecRef", level)
    walker.refuse_if(~inactive.get())
