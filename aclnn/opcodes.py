"""The instructions of the loop program, each with all that the planner needs to know of it.

Level-0 ops name their meaning by an opcode and the back ends spell it, so the table lies below
both. Only the opcodes that take `ANY` dtype ever see a 16-bit float.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

from aclnn.dtypes import ALL, BOOL, FLOAT32, INT32, INT64, DType

ANY = frozenset(ALL)
COMPUTED = frozenset(dtype for dtype in ALL if not dtype.is_half)
FLOATS = frozenset(dtype for dtype in COMPUTED if dtype.is_float)
INTEGERS = COMPUTED - FLOATS - {BOOL}
INDICES = frozenset({INT32, INT64})


class Typing(enum.Enum):
    """How the dtypes of an instruction and its operands go together."""

    UNIFORM = enum.auto()  # all have one dtype
    PREDICATE = enum.auto()  # the operands have one dtype, and the result is a bool
    CHOICE = enum.auto()  # a bool, and then as UNIFORM
    GUARDED = enum.auto()  # it may have a bool guard, and after that an int64 displacement
    INDEXED = enum.auto()  # a value and an index, of which the result has the index's dtype
    FREE = enum.auto()  # the operand does not decide the result's dtype


class Group(enum.Enum):
    SOURCE = enum.auto()  # it gives a number that comes from no operand
    ACCESS = enum.auto()  # its payload numbers one of the nest's accesses
    ELEMENTWISE = enum.auto()
    TRANSCENDENTAL = enum.auto()  # elementwise, and a polynomial's worth of work
    REDUCTION = enum.auto()  # it has a row in `kernels/ir/reductions.py`
    SCAN = enum.auto()  # it has such a row too, and gives a result at each point
    SORT = enum.auto()


_UNIFORM, _PREDICATE, _CHOICE, _GUARDED, _INDEXED, _FREE = Typing
_SOURCE, _ACCESS, _ELEMENTWISE, _TRANSCENDENTAL, _REDUCTION, _SCAN, _SORT = Group


class Opcode(enum.Enum):
    """Each row has a name, an arity, a type rule, the dtypes that it takes, a group and a cost.

    The cost is roughly a number of machine instructions. Integer arithmetic wraps.
    """

    # The payload is the bits, or the number of one of the nest's scalars.
    CONSTANT = "constant", 0, _UNIFORM, ANY, _SOURCE, 0
    SCALAR = "scalar", 0, _UNIFORM, ANY, _SOURCE, 0, False
    # The displacement counts elements. Where the guard is false the address may be invalid, and
    # the value is unspecified.
    LOAD = "load", 2, _GUARDED, ANY, _ACCESS, 1, False
    # The address itself, of an access to the buffer `POSITION`.
    INDEX = "index", 0, _UNIFORM, INDICES, _ACCESS, 1, False

    # It rounds to nearest even. A float becomes an integer by truncating and saturating, with NaN
    # giving 0, and a bool by `!= 0`. A 16-bit float goes to or from float32, or comes from float64.
    CONVERT = "convert", 1, _FREE, ANY, _ELEMENTWISE, 1
    BITS = "bits", 1, _FREE, FLOATS | INDICES, _ELEMENTWISE, 0  # a float's, as an integer as wide
    # To that type and back.
    ROUND_FLOAT16 = "round_float16", 1, _UNIFORM, frozenset({FLOAT32}), _ELEMENTWISE, 1
    ROUND_BFLOAT16 = "round_bfloat16", 1, _UNIFORM, frozenset({FLOAT32}), _ELEMENTWISE, 5
    SELECT = "select", 3, _CHOICE, ANY, _ELEMENTWISE, 1
    # An entry of the body's table that the payload numbers. The operand must be in range.
    LOOKUP = "lookup", 1, _FREE, INTEGERS, _ELEMENTWISE, 4, False

    # On bools, ADD is or, SUB is exclusive or, and MUL is and.
    ADD = "add", 2, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    SUB = "sub", 2, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    MUL = "mul", 2, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    NEG = "neg", 1, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    ABS = "abs", 1, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    NOT = "not", 1, _UNIFORM, frozenset({BOOL}), _ELEMENTWISE, 1
    # A MUL that the sum over it may contract into an FMA.
    PRODUCT = "product", 2, _UNIFORM, FLOATS | INTEGERS, _ELEMENTWISE, 1
    # Arithmetic, by less than the type's width.
    SHIFT_RIGHT = "shift_right", 2, _UNIFORM, INTEGERS, _ELEMENTWISE, 1
    SHIFT_LEFT = "shift_left", 2, _UNIFORM, INTEGERS, _ELEMENTWISE, 1  # likewise
    BIT_AND = "bit_and", 2, _UNIFORM, INTEGERS | {BOOL}, _ELEMENTWISE, 1
    BIT_OR = "bit_or", 2, _UNIFORM, INTEGERS | {BOOL}, _ELEMENTWISE, 1
    BIT_XOR = "bit_xor", 2, _UNIFORM, INTEGERS | {BOOL}, _ELEMENTWISE, 1
    # It rounds towards 0, and a divisor of 0 gives 0.
    QUOTIENT = "quotient", 2, _UNIFORM, INTEGERS, _ELEMENTWISE, 30
    # A half of the 128 bits of Philox4x32-10, from the counter's two halves and the key.
    PHILOX_LOW = "philox_low", 3, _UNIFORM, frozenset({INT64}), _ELEMENTWISE, 80
    PHILOX_HIGH = "philox_high", 3, _UNIFORM, frozenset({INT64}), _ELEMENTWISE, 80
    # The signed four bits of the first that the second numbers, from 0 for the lowest up to 7.
    NIBBLE = "nibble", 2, _UNIFORM, frozenset({INT32}), _ELEMENTWISE, 3
    # NaN in either operand wins, and a tie gives the first.
    MAX = "max", 2, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    MIN = "min", 2, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    # As those, but a tie between 0 and -0 may give either, which saves a GPU two instructions.
    LARGER = "larger", 2, _UNIFORM, COMPUTED, _ELEMENTWISE, 1
    SMALLER = "smaller", 2, _UNIFORM, COMPUTED, _ELEMENTWISE, 1

    EQ = "eq", 2, _PREDICATE, COMPUTED, _ELEMENTWISE, 1
    NE = "ne", 2, _PREDICATE, COMPUTED, _ELEMENTWISE, 1
    LT = "lt", 2, _PREDICATE, COMPUTED, _ELEMENTWISE, 1
    LE = "le", 2, _PREDICATE, COMPUTED, _ELEMENTWISE, 1
    GT = "gt", 2, _PREDICATE, COMPUTED, _ELEMENTWISE, 1
    GE = "ge", 2, _PREDICATE, COMPUTED, _ELEMENTWISE, 1
    # Whether 0 <= first < second, for a second that is not negative.
    WITHIN = "within", 2, _PREDICATE, INTEGERS, _ELEMENTWISE, 1

    DIV = "div", 2, _UNIFORM, FLOATS, _ELEMENTWISE, 6
    FMOD = "fmod", 2, _UNIFORM, FLOATS, _ELEMENTWISE, 30  # C's, which is exact
    FLOOR = "floor", 1, _UNIFORM, FLOATS, _ELEMENTWISE, 1
    CEIL = "ceil", 1, _UNIFORM, FLOATS, _ELEMENTWISE, 1
    TRUNC = "trunc", 1, _UNIFORM, FLOATS, _ELEMENTWISE, 1
    NEAREST = "nearest", 1, _UNIFORM, FLOATS, _ELEMENTWISE, 1  # a tie goes to the even one
    FMA = "fma", 3, _UNIFORM, FLOATS, _ELEMENTWISE, 1
    SQRT = "sqrt", 1, _UNIFORM, FLOATS, _ELEMENTWISE, 6
    RSQRT = "rsqrt", 1, _UNIFORM, FLOATS, _ELEMENTWISE, 12
    EXP = "exp", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    LOG = "log", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    TANH = "tanh", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    ERF = "erf", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    NORMAL_CDF = "normal_cdf", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    SIN = "sin", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    COS = "cos", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    EXPM1 = "expm1", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    EXP2 = "exp2", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    LOG1P = "log1p", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    LOG2 = "log2", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    LOG10 = "log10", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    SINH = "sinh", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    COSH = "cosh", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    TAN = "tan", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    ASIN = "asin", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    ACOS = "acos", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    ATAN = "atan", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    ATAN2 = "atan2", 2, _UNIFORM, FLOATS, _TRANSCENDENTAL, 16
    ERFC = "erfc", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 32
    ERFINV = "erfinv", 1, _UNIFORM, FLOATS, _TRANSCENDENTAL, 32
    # C's on floats. On integers, a negative exponent gives 0 unless the base is 1 or -1.
    POW = "pow", 2, _UNIFORM, COMPUTED, _TRANSCENDENTAL, 16

    # Over all of the nest's reduced axes.
    REDUCE_SUM = "reduce_sum", 1, _UNIFORM, COMPUTED, _REDUCTION, 1, False
    REDUCE_PRODUCT = "reduce_product", 1, _UNIFORM, COMPUTED, _REDUCTION, 1, False
    REDUCE_MAX = "reduce_max", 1, _UNIFORM, COMPUTED, _REDUCTION, 1, False
    REDUCE_MIN = "reduce_min", 1, _UNIFORM, COMPUTED, _REDUCTION, 1, False
    # The index that came with the extreme value. NaN is the most extreme, and of equal values the
    # lowest index wins.
    REDUCE_ARGMAX = "reduce_argmax", 2, _INDEXED, COMPUTED, _REDUCTION, 9, False
    REDUCE_ARGMIN = "reduce_argmin", 2, _INDEXED, COMPUTED, _REDUCTION, 9, False

    # Along the nest's one reduced axis, of this point and all before it.
    SCAN_SUM = "scan_sum", 1, _UNIFORM, COMPUTED, _SCAN, 8, False
    SCAN_PRODUCT = "scan_product", 1, _UNIFORM, COMPUTED, _SCAN, 8, False
    # The first operand times the result before, plus the second. It starts from 0.
    SCAN_RECURRENCE = "scan_recurrence", 2, _UNIFORM, FLOATS, _SCAN, 24, False
    # What this point would hold if the row were in ascending order.
    SORT = "sort", 1, _UNIFORM, frozenset({INT64}), _SORT, 8, False
    # The same, for a row that rises and then falls, and whose length is a power of two.
    MERGE = "merge", 1, _UNIFORM, frozenset({INT64}), _SORT, 8, False

    # Only the CPU's schedule makes these two: see `kernels/cpu/heuristics/tabulation.py`.
    TABULATED = "tabulated", 1, _UNIFORM, ANY, _ELEMENTWISE, 12, False
    ARGUMENT = "argument", 0, _UNIFORM, ANY, _SOURCE, 0, False

    def __init__(
        self,
        text: str,
        arity: int,
        typing: Typing,
        dtypes: frozenset[DType],
        group: Group,
        cost: int,
        is_pure: bool = True,
    ) -> None:
        self.text = text
        self.arity = arity
        self.typing = typing
        self.dtypes = dtypes
        self.group = group
        self.cost = cost
        # Whether the instruction and its operands' values at one point decide its value.
        self.is_pure = is_pure
        self.has_access = group is Group.ACCESS
        self.is_reduction = group is Group.REDUCTION
        # Whether its value at a point depends on the order of a whole row.
        self.is_rowwise = group in (Group.SCAN, Group.SORT)
        self.is_transcendental = group is Group.TRANSCENDENTAL

    # Instructions are hashed all through planning, and an enum's own hash is written in Python.
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__

    def result_dtype(self, operands: Sequence[DType]) -> DType:
        """For an opcode whose operands decide it."""
        assert self.typing not in (_FREE, _GUARDED), self
        return BOOL if self.typing is _PREDICATE else operands[-1]

    def admits(self, result: DType, operands: Sequence[DType]) -> bool:
        """Whether an instruction with these dtypes follows the type rule."""
        if self.typing is _GUARDED:
            return tuple(operands) == (BOOL, INT64)[: len(operands)]
        if len(operands) != self.arity:
            return False
        if self.typing is _FREE:
            return self.dtypes.issuperset((result, *operands))
        if self.typing is _INDEXED:
            return operands[0] in self.dtypes and operands[1] is result and result in INDICES
        if self.typing is _PREDICATE:
            return result is BOOL and operands[0] in self.dtypes and len(set(operands)) == 1
        if self.typing is _CHOICE:
            if operands[0] is not BOOL:
                return False
            operands = operands[1:]
        return result in self.dtypes and all(each is result for each in operands)


class MissingOpcode(NotImplementedError):
    def __init__(self, backend: str, op: Opcode, dtype: DType) -> None:
        super().__init__(f"The {backend} back end cannot spell {op} on {dtype}.")


# Python 3.11 reaches each member through a descriptor, at three times the cost of later versions.
for _member in Opcode:
    type.__setattr__(Opcode, _member.name, _member)

# On float32, a payload of 1 lets a back end estimate these: see `l0ops/estimates.py`.
ESTIMATED = Opcode.DIV, Opcode.EXP, Opcode.NORMAL_CDF
ROUNDINGS = {dtype: Opcode[f"ROUND_{dtype.upper()}"] for dtype in ALL if dtype.is_half}
