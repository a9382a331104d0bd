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

Look up a model here to see whether it is expected to run on each Ascend chip. The page has
[the checker's](checker.md) results for every model type in transformers {transformers}, and for
three models of diffusers {diffusers}, with torch {torch}. The checker's rules were **never
confirmed on hardware**.

Each type was checked in one default configuration. Your checkpoint may have other sizes, dtypes or
options, so check it too:

```sh
aclnn check openai-community/gpt2 --dtype float16 --backward
```

## How to read the tables

Each cell has the most serious [verdict](checker.md#verdicts) that any of the model's calls got on
that chip. From the best to the worst:

- `ok`: every call passes the recorded rules.
- `doubtful`: the public sources contradict each other about some call, or leave the chip out.
- `differs`: some call runs, but computes something other than it does on the CPU.
- `host`: some call falls back to the CPU.
- `refused`: some call fails. The last column names the aten ops that are refused on any chip.

Only `refused` means that the model will not run. Both the forward and the backward pass were
checked, so a refusal may concern only training.

A model has a **full verdict** if both passes were traced to the end, every part of the model ran,
and the checker had a rule for every op on every chip. That verdict may still be a refusal. The
other models are [listed apart](#without-a-full-verdict), with the reason.

| Models | Full verdict | Of | Share |
|---|--:|--:|--:|
{shares}

The next table counts the verdicts on each chip. It covers the transformers types that have a full
verdict and a model class of their own.

| Chip | {verdicts} |
|---|{rule}
{totals}

## How the models were checked

`make sweep` writes this page. It builds each model from the defaults of its configuration class,
with its usual head, in float16 and in training mode. Where those defaults describe no model that
can run, `tools/sweep/defaults.py` completes them. Each stack of layers is cut to two, or to more if
two would lose a kind of layer. The input is one sample of 16 tokens, with an image, a video and a
sound if the model takes them.

Each model is traced once, and that trace is judged for every chip. Only attention is traced again,
for the chips that have no fused kernel for it. A model is marked float32 if its float16 trace
stopped on a mismatch of dtypes, so that it was checked in float32 instead.

Some types only configure a part of another model, such as a vision tower. Such a part is checked
inside that model, and shares its result. If that model has no full verdict, the part is checked on
its own.

A language model chose the 100 most used types from what it knew of their use, without download
counts, and before any type was checked.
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
