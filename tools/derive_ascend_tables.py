"""Writes the two extracted tables of aclnn/platform/ascend, from machine-extracted catalogues.

    python tools/derive_ascend_tables.py OPERATORS.jsonl ROUTES.jsonl

Each catalogue has one JSON object a line. The first has a line for each page of CANN's operator
manual, and the second one for each overload that torch_npu registers or leaves to the host. They
are not part of the project, and only a new release of CANN or torch_npu calls for this tool.
"""

import argparse
import json
import textwrap
from pathlib import Path

from aclnn.platform.ascend.facts import chips_in, document, dtypes_in

FOLDER = Path(__file__).parent.parent / "aclnn/platform/ascend"
CHIPS = chips_in("910 910b 910_93 950 310p 310b")
A2, OLD = chips_in("A2"), chips_in("old")
# The pages also name dtypes that torch does not have.
WORDS = "H F I U C E f16 bf16 f32 f64 i8 u8 i16 i32 i64 bool".split()  # noqa: SIM905
WORDS += [*dtypes_in("U C E"), "complex32", "float8_e8m0fnu"]
DTYPES = set(dtypes_in(" ".join(WORDS)))
COMMON = set(dtypes_in("H f64 I bool"))
# torch_npu's own ops that differentiate the recurrent layers. No aten line names them.
DERIVATIVES = {"_lstm_npu_backward", "_gru_npu_backward"}

OPERATORS_HEAD = """\
# What CANN's manual says of each ACLNN operator that torch_npu calls for an aten op.
#
# MACHINE-EXTRACTED, and never confirmed on hardware. tools/derive_ascend_tables.py wrote this file,
# so correct a fact in operators.toml, whose keys win over these and which explains most of them.
#   The pages of CANN 9.1: hicann/ops-nn e5c3fa9327ea, ops-math c41933244c31, ops-cv 6ae87653464d
#   `tested` and `unsupported`: the support list for torch 2.13, in Ascend/pytorch 9e73e708ab93
#
#   tensors  the tensor inputs in order, and then the first output
#   takes    the dtypes of each
#   ranks    the lowest and the highest rank of each, by default 0 and 8
#   unread   the chips for which the page has a further rule on dtypes, which was not extracted
#   excluded_in_place  the further chips that the page of its in-place twin leaves out
#
# Where a page tells 910b from 910_93, both get the wider list, as their code shares one.
# The support list marks a fifth of its entries as unsupported on 950 alone, even `embedding` and
# `mm`. That says only what has been tested, so such a mark is left out.
"""
ROUTES_HEAD = """\
# What torch_npu does with each aten overload.
#
# MACHINE-EXTRACTED from Ascend/op-plugin 517f2e7d0f20 and Ascend/pytorch 9e73e708ab93, for torch
# 2.13, and never confirmed on hardware. tools/derive_ascend_tables.py wrote this file, so correct a
# route in operators.toml or routes.toml, which win over it.
#
# An op that is not here is left to PyTorch's own definition, or has no kernel for dense tensors.
"""
KINDS = {
    "no_kernel": "Views, allocations and metadata.",
    "composite": "Written in other aten ops.",
    "legacy": "Only an older graph operator serves these.",
    "host": "torch_npu's kernel computes these on the CPU.",
    "unregistered": "Inferred from absence: no kernel and no decomposition, so on the host.",
    "not_dense": "Registered only for sparse or quantised tensors.",
}
CALLS_HEAD = """\
# Every operator that an overload can reach. Several may be a sequence or alternatives, as the
# conditions were not extracted. Arguments match the operator's `tensors`, and have the names of
# aten's schema. `result` is what the op returns, and `_` was not traced. After `or` stands where
# some chips or arguments go instead.
"""


def read(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def in_words(names, words, expand):
    """The shortest spelling that the groups of operators.toml give."""
    left, chosen = set(names), []
    for word in words:
        if left and set(expand(word)) <= left:
            chosen.append(word)
            left -= set(expand(word))
    return " ".join(chosen)


def dtype_words(names):
    return in_words(names, WORDS, dtypes_in)


def chip_words(names):
    words = [*document("operators")["groups"]["chips"], *(each[len("ascend") :] for each in CHIPS)]
    return in_words(names, words, chips_in)


def taken(page, parameter, chip):
    def listed(chip):
        own = set(parameter.get("dtypes", ())) - set(parameter.get("without", {}).get(chip, ()))
        return (own | set(parameter.get("also", {}).get(chip, ()))) & DTYPES

    lists = [listed(each) for each in page["chips"]]
    if chip not in page["chips"] and not (chip in A2 and set(A2) & set(page["chips"])):
        # The page is silent on this chip, and the checker doubts every call on it.
        return set.union(*lists) & COMMON | set.intersection(*lists)
    if chip in A2:
        return set.union(*(listed(each) for each in A2 if each in page["chips"]))
    # The profiles of the old chips refuse bfloat16, so a row need not.
    return listed(chip) | ({"bfloat16"} & set.union(*lists) if chip in OLD else set())


def tensors(page):
    """The places of the parameters that a row describes."""
    places = {"in": [], "out": []}
    for place, each in enumerate(page["params"]):
        if each.get("kind", "").startswith("tensor"):
            places["out" if each.get("dir") == "out" else "in"].append(place)
    return places["in"] + places["out"][:1]


def row(name, page, twin, support):
    parameters = [page["params"][place] for place in tensors(page)]
    keys = {"tensors": " ".join(each["name"] for each in parameters)}
    by_lists = {}
    for chip in CHIPS:
        lists = tuple(dtype_words(taken(page, each, chip)) for each in parameters)
        by_lists.setdefault(lists, []).append(chip)
    usual = max(by_lists, key=lambda lists: len(by_lists[lists]))
    keys["takes"] = usual
    ranks = [each.get("rank") or each.get("ranks") or [0, 8] for each in parameters]
    ranks = [[min(each), min(max(each), 8)] for each in ranks]
    if len(parameters) > 1 and parameters[-1].get("dir") == "out":
        ranks[-1] = [0, 8]  # it follows from the inputs, and aten may return another tensor first
    keys["ranks"] = ranks if any(each != [0, 8] for each in ranks) else None
    keys["excluded"] = chip_words(set(CHIPS) - set(page["chips"]))
    keys["excluded_in_place"] = chip_words(set(page["chips"]) - set(twin["chips"]))
    unread = set(page.get("unread_on", ()))
    keys["unread"] = chip_words(unread if set(A2) <= unread else unread - set(A2))
    keys["tested"] = dtype_words(support.get("dtypes", ()))
    unsupported = support.get("unsupported", [])
    keys["unsupported"] = chip_words(unsupported if unsupported != ["ascend950"] else ())
    for lists, chips in by_lists.items():
        for word in chip_words(chips).split() if lists != usual else ():
            keys[f"on.{word}.takes"] = lists
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value)
    return f"\n[{name.removeprefix('aclnn')}]\n{''.join(lines)}"


def base_of(name):
    """An in-place twin shares the row of its operator."""
    base = name.replace("aclnnInplace", "aclnn")
    return base if base[len("aclnn") :] in document("variants")["in_place"].split() else name


def operators_table(pages, routes):
    derivatives = DERIVATIVES | {
        name for each in routes if is_aten(each) for name in each.get("backward", {}).values()
    }
    support = {}
    # The list's entry for an op that works in place says less about the operator.
    for route in sorted(routes, key=lambda each: each["op"].split(".")[1].endswith("_")):
        if is_aten(route) or route["op"].split(".")[1] in derivatives:
            calls = route.get("calls", ())
            for call in calls:
                name = base_of(call["name"])
                entry = route.get("support", {}) if len(calls) == 1 or is_product(route) else {}
                if route["op"].split(".")[1].endswith("_") and name in support:
                    continue
                support[name] = support.get(name) or entry
    twins = {base_of(name): page for name, page in pages.items() if base_of(name) != name}
    rows = (
        row(name, pages[name], twins.get(name, pages[name]), support[name])
        for name in sorted(support.keys() & pages.keys())
    )
    return OPERATORS_HEAD + "".join(rows)


def is_aten(route):
    return route["op"].startswith("aten.")


def is_product(route):
    """Its other operators are for weights in an internal format."""
    return route["op"].split(".")[1] in ("addmm", "matmul", "mm")


def step(call, pages):
    name = call["name"].removeprefix("aclnn")
    page, base = (pages.get(each) for each in (call["name"], base_of(call["name"])))
    arguments = call.get("args", ())
    if not (page and base) or len(arguments) != len(page["params"]):
        return f"{name}()"
    words = []
    for place in tensors(page)[: len(tensors(base))]:
        is_output = page["params"][place].get("dir") == "out"
        words.append("result" if is_output else (arguments[place] or "_").lstrip("~"))
    return f"{name}({', '.join(words)})"


def routes_table(pages, routes):
    kinds, by_calls = {kind: [] for kind in KINDS}, {}
    for route in filter(is_aten, routes):
        overload, kind = route["op"].removeprefix("aten.").removesuffix(".default"), route["route"]
        if kind == "aclnn":
            text = "; ".join(step(call, pages) for call in route["calls"])
            text = " or ".join([text, *route.get("may_also", ())])
            by_calls.setdefault((overload.split(".")[0].rstrip("_"), text), []).append(overload)
        elif kind in ("sparse", "quantized"):
            kinds["not_dense"].append(overload)
        else:
            kinds["unregistered" if route.get("registered") is False else kind].append(overload)
    parts = [ROUTES_HEAD, "[kinds]"]
    for kind, overloads in kinds.items():
        words = textwrap.fill(" ".join(overloads), 100)
        parts.append(f'# {KINDS[kind]}\n{kind} = """\n{words}\n"""\n')
    parts.append(f"{CALLS_HEAD}[calls]")
    parts += [f'"{" ".join(names)}" = "{text}"' for (_, text), names in by_calls.items()]
    return "\n".join(parts) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("operators", type=Path)
    parser.add_argument("routes", type=Path)
    given = parser.parse_args()
    pages, routes = {each["name"]: each for each in read(given.operators)}, read(given.routes)
    (FOLDER / "extracted_operators.toml").write_text(operators_table(pages, routes), "utf-8")
    (FOLDER / "extracted_routes.toml").write_text(routes_table(pages, routes), "utf-8")


if __name__ == "__main__":
    main()
