"""What phase 1 accepts: each operator's own rules, and how each chip narrows them.

The test rows were written from the vendor's rules and not from the profiles, so each checks the
other.
"""

import itertools

import numpy as np
import pytest

import aclnn
from aclnn import TensorSpec
from aclnn.dtypes import as_dtype
from aclnn.selftest.rows import leaves
from aclnn.selftest.table import RULES, TABLE
from tests.support.specs import changes_from, plan, refusal, spec, status, valid_call

OLD = ("910", "310p", "310b")
CHIPS = (*OLD, "910b", "910_93", "950")
H = {"f16", "bf16", "f32"}
INTEGERS = {"u8", "i8", "i16", "i32", "i64"}
ALL = H | INTEGERS | {"bool", "f64"}
every_operator = pytest.mark.parametrize("name", TABLE)


def dtypes_in(words):
    groups = {"H": H, "I": INTEGERS, "all": ALL}
    return {each for word in words.split() for each in groups.get(word, [word])}


def chips_in(words):
    groups = {"old": OLD, "A2": ("910b", "910_93"), "all": CHIPS, "none": ()}
    chips = {each for word in words.split() for each in groups.get(word, [word])}
    assert chips <= set(CHIPS)
    return chips


def chips_with(name):
    return [chip for chip in CHIPS if chip not in chips_in(TABLE[name].chips.lacking)]


def dtypes_on(name, chip):
    facts = TABLE[name].chips
    own = [words for chips, words in facts.own.items() if chip in chips_in(chips)]
    return dtypes_in(own[-1]) if own else dtypes_in(facts.dtypes) - {"bf16" * (chip in OLD)}


@every_operator
def test_each_chip_takes_exactly_its_dtypes(name):
    for chip in chips_with(name):
        expected = dtypes_on(name, chip)
        verdicts = {dtype: status(name, chip, dtype) for dtype in ALL}
        assert verdicts == {dtype: 0 if dtype in expected else 161002 for dtype in ALL}, chip


@every_operator
def test_native_takes_exactly_the_dtypes_of_its_row_and_of_every_chip(name):
    dtypes = {each.short for each in TABLE[name].dtypes}.union(
        *(dtypes_on(name, each) for each in CHIPS)
    )
    assert {dtype for dtype in ALL if status(name, "native", dtype) == 0} == dtypes


@pytest.mark.parametrize("name", [name for name in TABLE if TABLE[name].chips.lacking])
def test_a_chip_that_lacks_the_operator_refuses_it(name):
    for chip in chips_in(TABLE[name].chips.lacking):
        message = refusal(name, chip)
        assert f"ascend{chip}" in message and "lacks" in message


def a_dtype_of(name):
    """float16, unless the operator takes only integers."""
    dtypes = dtypes_on(name, "910b")
    return "f16" if "f16" in dtypes else min(dtypes)


@every_operator
def test_a_chip_that_only_the_product_table_excludes_gets_a_note(name):
    notes = {chip: plan(name, chip, a_dtype_of(name)).notes for chip in chips_with(name)}
    noted = {chip for chip in notes if "product table" in str(notes[chip])}
    assert noted == chips_in(TABLE[name].chips.excluded)
    assert plan(name, "native", a_dtype_of(name)).notes == ()


@pytest.mark.parametrize(
    ("name", "chips"), [("add", {"310b"}), ("sub", {"310b"}), ("div", {"310p", "310b"})]
)
def test_the_note_may_depend_on_whether_other_is_a_number(name, chips):
    assert {chip for chip in CHIPS if plan(name, chip, other=2).notes} == chips


def test_notes_warn_of_results_that_a_chip_does_not_guarantee():
    narrowing = changes_from("dtype='i8' out=i8[2,64]")
    for chip in CHIPS:
        assert ("-2048" in str(plan("cast", chip, "i32", **narrowing).notes)) == (chip != "950")
    assert "rstd" in str(plan("add_rms_norm", "310p").notes)
    assert plan("add_rms_norm", "310p", rstd=None).notes == ()
    assert "`mean` and `rstd`" in str(plan("add_layer_norm", "310p").notes)
    assert "`row_idx` with 0" in str(plan("moe_gating_top_k_softmax", "310p").notes)


@pytest.mark.parametrize("name", [name for name in TABLE if TABLE[name].least_rank is not None])
def test_rank_limits(name):
    row = TABLE[name]

    def accepts(platform, rank):
        shape = (*[1] * (rank - 1), 64) if rank else ()
        return status(name, platform, a_dtype_of(name), shape) == 0

    lowest, highest = max(row.least_rank, row.chips.min_rank), row.chips.max_rank
    for chip in chips_with(name):
        assert accepts(chip, highest) and (highest == 16 or not accepts(chip, highest + 1)), chip
    assert accepts("native", 16)
    for platform, least in (("native", row.least_rank), ("910b", lowest)):
        assert accepts(platform, least) and not (least and accepts(platform, least - 1)), platform


def is_optional(row, key):
    """Whether some sample does without it. A mask that switches an output off does not count."""
    calls = [each.arguments for each in row.samples if "output_mask" not in each.arguments]
    if key in row.outputs and not row.updates:
        return any(call.get(key, ...) is None for call in calls)
    return any(key not in each.arguments for each in row.samples)


def outputs_that_need(row, key):
    """Those that every sample without that input leaves out, other than by a mask."""
    calls = [each.arguments for each in row.samples]
    calls = [call for call in calls if key not in call and "output_mask" not in call]
    if key in row.outputs or not calls:
        return []
    return [each for each in row.outputs if all(call.get(each, ...) is None for call in calls)]


@every_operator
def test_a_missing_tensor_is_reported_before_anything_else(name):
    dtype = a_dtype_of(name)
    for key, value in valid_call(name, dtype).items():
        if isinstance(leaves(value)[0], TensorSpec):
            optional = is_optional(TABLE[name], key)
            absent = dict.fromkeys((key, *outputs_that_need(TABLE[name], key)))
            assert status(name, "native", dtype, **absent) == (0 if optional else 161001), key
            # A rank, and mostly a dtype, that the chip would refuse.
            doubly_wrong = status(name, "310b", "bf16", (1,) * 9 + (64,), **{key: None})
            assert (doubly_wrong == 161001) != optional, key


@pytest.mark.parametrize("name", [name for name in TABLE if not TABLE[name].in_place])
def test_an_output_is_never_broadcast_or_reshaped(name):
    dtype = a_dtype_of(name)
    for key in TABLE[name].outputs:
        given = valid_call(name, dtype)[key]
        model = given[0] if isinstance(given, list) else given
        for shape in ((1, *model.shape), (3, *model.shape), (*model.shape[:-1], 7)):
            wrong = TensorSpec(shape, model.dtype)
            change = {key: [wrong, model] if isinstance(given, list) else wrong}
            message = refusal(name, "native", dtype, **change)
            assert f"`{key}" in message and str(list(shape)) in message


@every_operator
def test_empty_outputs_need_no_launch_but_every_check(name):
    dtype, row = a_dtype_of(name), TABLE[name]
    call = valid_call(name, dtype, (0, 64))
    # Some have parameters' gradients to zero.
    if all(0 in each.shape for key in row.outputs for each in leaves(call[key])):
        for platform in ("native", "910b") if row.chips.takes_empty else ("native",):
            empty = plan(name, platform, dtype, (0, 64))
            # A list of groups is still checked against the rows.
            assert (len(empty.launches), empty.workspace_size) == ("group_list" in call, 0)
    expected = 0 if "bf16" in dtypes_on(name, "310p") else 161002
    assert status(name, "310p", "bf16", (0, 64)) == expected


GATES = ("glu", "glu_backward", "swiglu", "swiglu_backward", "geglu")


@pytest.mark.parametrize("name", [*GATES, "softmax", "log_softmax", "softmax_backward", "cat"])
def test_dim_lies_within_the_rank(name):
    assert [status(name, dim=dim) for dim in (-3, -1, 1, 2)] == [161002, 0, 0, 161002]


KINDS = {dtype: 0 if dtype == "bool" else 1 if dtype in INTEGERS else 2 for dtype in ALL}


def promotion(first, second):
    if KINDS[first] != KINDS[second] or first == second:
        return max(first, second, key=KINDS.get)
    special = {frozenset({"u8", "i8"}): "i16", frozenset({"f16", "bf16"}): "f32"}
    wider = max(first, second, key=lambda dtype: as_dtype(dtype).itemsize)
    return special.get(frozenset({first, second}), wider)


def result_dtype(function, *dtypes_and_shapes):
    seen = []

    @aclnn.compose
    def observed(tensors):
        seen.append(as_dtype(function(*tensors).dtype).short)
        return tensors[0]

    tensors = [TensorSpec(shape, dtype) for dtype, shape in dtypes_and_shapes]
    observed.get_workspace_size(tensors, out=tensors[0])
    return seen[0]


def test_tensors_promote_by_kind_and_width_whatever_their_rank():
    for first, second in itertools.product(ALL, repeat=2):
        for shape in ((3,), ()):
            assert result_dtype(aclnn.mul, (first, (3,)), (second, shape)) == promotion(
                first, second
            )


@pytest.mark.parametrize("dtype", sorted(ALL))
def test_a_number_promotes_only_a_tensor_of_a_lower_kind(dtype):
    results = [result_dtype(lambda x, y=y: x * y, (dtype, (3,))) for y in (True, 2, np.float64(2))]
    assert results == [dtype, "i64" if dtype == "bool" else dtype, dtype if "f" in dtype else "f32"]


def test_can_cast_allows_narrowing_but_no_lower_kind():
    for source, target in itertools.product(ALL, repeat=2):
        verdict = status("add", "native", source, out=spec(target, 2, 64))
        assert verdict == (0 if KINDS[source] <= KINDS[target] else 161002), (source, target)
        assert status("cast", "native", source, dtype=target, out=spec(target, 2, 64)) == 0
        assert status("inplace_copy", "native", source, out=spec(target, 2, 64)) == 0


@pytest.mark.parametrize("name", [name for name in TABLE if TABLE[name].chips.relation])
def test_the_relation_binds_the_dtype_of_out(name):
    relation, shape = TABLE[name].chips.relation, valid_call(name)["out"].shape
    wider = {"same": set(), "listed": dtypes_on(name, "910b"), "cast": ALL}[relation] - {"i32"}
    for dtype in ("f32", "f64", "i32"):
        assert status(name, "910b", out=spec(dtype, *shape)) == (0 if dtype in wider else 161002)
    assert status(name, "310p", out=spec("bf16", *shape)) == 161002


@pytest.mark.parametrize("rule", RULES)
def test_an_operators_own_rules(rule):
    call, changes, verdict = (part.strip() for part in rule.split("|"))
    *names, tensors = call.split()
    model = changes_from(f"x={tensors}{'[2,64]' * ('[' not in tensors)}")["x"]
    blamed, _, chips = (part.strip() for part in f" {verdict}".partition(" on "))
    for name in names:
        usual = [each for each in ("910b", "950") if each in chips_with(name)]
        platforms = ["native", *(chips_with(name) if chips else usual)]
        for platform in platforms:
            given = name, platform, model.dtype, model.shape
            if blamed and (not chips or platform in chips_in(chips)):
                assert f": `{blamed}`" in refusal(*given, **changes_from(changes)), platform
            else:
                assert plan(*given, **changes_from(changes)).platform.endswith(platform)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_broadcast_and_take_numbers_on_either_side(name):
    for changes in ("other=i8[64]", "other=1.5", "input=2"):
        assert len(plan(name, **changes_from(changes)).launches) == 1
