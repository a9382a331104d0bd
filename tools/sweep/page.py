"""docs/models.md, from the results of a sweep."""

import re
import textwrap
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from aclnn.platform.ascend.torch_npu import chip_names

MOST_USED = re.sub("#.*", "", Path(__file__).with_name("most_used.txt").read_text()).split()
_GRAVEST_FIRST = ("refused", "unknown", "host", "differs", "doubtful")

_OPENING = """\
# Models by chip

This is what [the checker](checker.md) says of every model type in transformers {transformers}, and
of three models of diffusers {diffusers}, with torch {torch}. `make sweep` writes this page. The
rules were **never confirmed on hardware**.

A model has a **full verdict** when its forward and backward passes were traced to the end, every
part ran, and no op is `unknown` on any chip. That verdict may be a refusal.

| Models | Full verdict | Of | Share |
|---|--:|--:|--:|
{shares}

A language model chose the 100 most used from what it knew of their use, without download counts,
and before any was swept. A type that only configures a part of another, such as a vision tower, is
checked inside that one and shares its result, or on its own if that one has no full verdict.

## How to read the tables

Each model is built from its configuration class's defaults, with its usual head, in float16 and in
training mode. It has two layers in each stack, or more where two would lose a kind of layer. It
gets one sample of 16 tokens, with an image, a video and a sound if it takes them. Where the
defaults describe no model that can run, `tools/sweep/defaults.py` completes them. A checkpoint may
have other sizes, dtypes or options, so check your own with `aclnn check`.

Each model is traced once and judged for every chip. Only attention is traced again, for the chips
that have no fused kernel for it. A model marked float32 is one whose float16 trace stopped on a
mismatch of dtypes.

A cell has the gravest [verdict](checker.md#verdicts) of any call, and the last column has the aten
ops that some chip refuses. A refusal may concern training alone. `host`, `differs` and `doubtful`
do not keep a report from being ok.

| Chip | {verdicts} |
|---|{rule}
{totals}

Those are the counts among the transformers types with a class of their own and a full verdict.
"""


def is_full(result):
    unknown = any(each["verdict"] == "unknown" for each in result.get("causes", ()))
    return result["status"] == "traced" and not unknown


def holder(name, results):
    """A type that has this one as a part, if possible one that ran whole and is of its family."""
    holders = [each for each in results if name in results[each].get("parts", ())]
    return min(
        holders,
        key=lambda each: (results[each]["status"] != "traced", not name.startswith(each), each),
        default=None,
    )


def written(results):
    diffusion = [name for name in results if name.startswith("diffusers-")]
    types = sorted(set(results) - set(diffusion))
    # A part may have failed on its own for want of inputs that its holder makes.
    parts = {
        name: found
        for name in types
        if results[name]["status"] != "traced" and (found := holder(name, results))
        if results[name]["status"] == "part" or results[found]["status"] == "traced"
    }
    whole = [name for name in types if name not in parts]
    full = {name for name in results if is_full(results[parts.get(name, name)])}
    groups = {
        "The 100 most used": MOST_USED,
        "All types of transformers": types,
        "All but those that are only parts": whole,
        "diffusers": diffusion,
    }
    shares = [
        _row(title, count := len(full & set(names)), len(names), f"{count / len(names):.1%}")
        for title, names in groups.items()
    ]
    verdicts = ["ok", *(each for each in _GRAVEST_FIRST[::-1] if each != "unknown")]
    totals = []
    for chip in chip_names():
        counts = Counter(_gravest(results[name], chip) for name in whole if name in full)
        totals.append(_row(f"`{chip}`", *(counts[each] for each in verdicts)))
    opening = _OPENING.format(
        **{
            name: version(name).partition("+")[0] for name in ("transformers", "diffusers", "torch")
        },
        shares="\n".join(shares),
        verdicts=" | ".join(verdicts),
        rule="--:|" * len(verdicts),
        totals="\n".join(totals),
    )
    others = [name for name in whole if name in full and name not in MOST_USED]
    misses = [name for name in (*diffusion, *whole) if name not in full]
    listed = ", ".join(f"`{name}` (in `{holder}`)" for name, holder in parts.items())
    return "\n".join(
        [
            opening,
            *_section("The 100 most used", sorted(full & set(MOST_USED)), results),
            *_section("diffusers", sorted(full & set(diffusion)), results),
            *_section("The other types", others, results),
            "## Without a full verdict\n",
            _row("Model", "Why"),
            "|---|---|",
            *(
                _row(f"`{name}`" + " (most used)" * (name in MOST_USED), _why(results[name]))
                for name in misses
            ),
            "\n## Parts of other types\n",
            textwrap.fill(listed + ".", 100, break_on_hyphens=False),
            "",
        ]
    )


def _section(title, names, results):
    chips = chip_names()
    yield f"## {title}\n"
    yield _row("Model", *(chip.removeprefix("ascend").upper() for chip in chips), "Refused ops")
    yield "|---" * (len(chips) + 2) + "|"
    for name in names:
        cells = (_gravest(results[name], chip).replace("refused", "**refused**") for chip in chips)
        other = f" ({dtype})" if (dtype := results[name].get("dtype")) else ""
        yield _row(f"`{name}`{other}", *cells, _ops(results[name], "refused"))
    yield ""


def _gravest(result, chip):
    verdicts = {each["verdict"] for each in result["causes"] if chip in each["platforms"]}
    return next((each for each in _GRAVEST_FIRST if each in verdicts), "ok")


def _ops(result, verdict):
    ops = (op for each in result["causes"] if each["verdict"] == verdict for op in each["ops"])
    return ", ".join(
        f"`{name}`"
        for name in sorted(
            {op.removeprefix("aten.").removesuffix(".default").partition(".")[0] for op in ops}
        )
    )


def _why(result):
    if result["status"] == "traced":
        return f"No rule for {_ops(result, 'unknown')}"
    opening = {
        "not built": "It cannot be built",
        "no inputs": "No inputs could be made up",
        "stopped": "The trace stopped",
        "partial": "These parts did not run",
    }[result["status"]]
    # An error's text may hold this machine's paths, and characters that mean something in Markdown.
    why = re.sub(r" \([^()]*:\d+\)$|[`|]|\S*[/\\](?=\S)", "", " ".join(result["why"].split()))
    return f"{opening}: `{textwrap.shorten(why, 130, placeholder=' ...')}`"


def _row(*cells):
    return f"| {' | '.join(map(str, cells))} |"
