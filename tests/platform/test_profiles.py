"""Choosing a profile, and reading a user's own."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import aclnn
from aclnn import TensorSpec
from aclnn.api.definition import REGISTRY
from aclnn.api.variants import base_of
from aclnn.platform import loading
from aclnn.platform.ascend import facts

OWN = """\
name = "board"
extends = "910B4"
max_rank = 3

[operators.glu_backward]
dtypes = ["float16", "bf16"]
widened = ["bf16"]
note = "slow on revision A"
"""


def plan(dtype="float16", rank=1, **options):
    grad, x = (TensorSpec((1,) * (rank - 1) + (width,), dtype) for width in (2, 4))
    return aclnn.glu_backward.get_workspace_size(grad, x, -1, x, **options)[1].plan


def refusal(**options):
    with pytest.raises(aclnn.AclnnError) as caught:
        plan(**options)
    assert caught.value.status == 161002
    return str(caught.value)


@pytest.mark.parametrize(
    ("profile", "names"),
    {
        "ascend910": [
            "910",
            "Ascend910A",
            "910ProB",
            "ascend-910-premium-a",
            "Atlas 300T",
            "Atlas training series",
        ],
        "ascend910b": [
            "910B",
            "Ascend910B",
            "910b4",
            "910B4-1",
            "Atlas A2",
            "A2",
            "Atlas 800I A2",
            " ASCEND910B2C ",
        ],
        "ascend910_93": ["Ascend910_9391", "910C", "Atlas A3", "910_93"],
        "ascend950": ["950", "Ascend950PR_957b", "Ascend 950DT", "910_95", "A5"],
        "ascend310p": ["Ascend310P3", "310P3Vir04", "300I Duo", "Atlas 300I Pro", "300V"],
        "ascend310b": ["310B1", "Atlas 200I DK A2", "Atlas 500 A2", "200I/500 A2"],
        "native": ["Native"],
    }.items(),
)
def test_chip_names_are_matched_as_people_type_them(profile, names):
    assert {plan(platform=name).platform for name in names} == {profile}


def test_an_unknown_chip_gets_the_nearest_suggested():
    assert "the nearest is 910B4, which is ascend910b" in refusal(platform="910B44")
    for name in ("310", "310C", "350", "610Lite", "910E", "Kirin9030", "", "_ascend", "ascend"):
        assert "the nearest is" in refusal(platform=name)


def test_the_argument_beats_the_block_which_beats_the_environment(monkeypatch):
    assert (plan().platform, plan().fuse) == ("native", True)
    monkeypatch.setenv("ACLNN_PLATFORM", "310P3")
    assert (plan().platform, plan().fuse) == ("ascend310p", False)
    with aclnn.use_platform("A3"):
        assert plan().platform == "ascend910_93"
        assert plan(platform="950").platform == "ascend950"
        with pytest.raises(KeyError), aclnn.use_platform("native"):
            raise KeyError
        assert plan().platform == "ascend910_93"
    monkeypatch.setenv("ACLNN_PLATFORM", "nonsense")
    assert "`ACLNN_PLATFORM`" in refusal()


def test_a_block_is_per_thread_and_per_task():
    async def task(name):
        with aclnn.use_platform(name):
            await asyncio.sleep(0)
            return plan().platform

    async def both():
        return await asyncio.gather(task("910"), task("950"))

    assert asyncio.run(both()) == ["ascend910", "ascend950"]
    with ThreadPoolExecutor(1) as other, aclnn.use_platform("910"):
        assert other.submit(plan).result().platform == "native"


def test_the_profile_is_resolved_once():
    x = TensorSpec(4, "f32")
    with aclnn.use_platform("910"):
        _, executor = aclnn.neg.get_workspace_size(x, x)
    assert executor.rebind(out=x).plan.platform == "ascend910"


@pytest.mark.parametrize(
    "saved",
    [
        OWN.encode(),
        OWN.encode("utf-8-sig"),
        OWN.encode("utf-16"),
        OWN.replace("\n", "\r\n").encode("utf-8-sig"),
        OWN.upper()
        .replace("BOARD", "board")
        .replace("SLOW ON REVISION", "slow on revision")
        .encode(),
        OWN.replace("glu_backward", "GluBackward").encode(),
    ],
)
def test_a_users_file_works_as_people_save_it(saved, tmp_path):
    path = tmp_path / "My Board.TOML"
    path.write_bytes(saved)
    own = plan("bfloat16", platform=path)
    assert (own.platform, own.fuse, own.notes) == ("board", False, ("slow on revision A",))
    assert [step.op for step in own.steps].count("Cast") == 3
    assert "on board: `grad_out` must have one of the dtypes float16, bfloat16" in refusal(
        dtype="float32", platform=str(path)
    )
    assert "rank at most 3" in refusal(rank=4, platform=path)


def test_a_file_extends_its_neighbour_and_an_edit_is_seen_at_once(tmp_path):
    base, own = tmp_path / "base.toml", tmp_path / "own.toml"
    own.write_text('extends = "base.toml"')
    base.write_text("max_rank = 2")
    assert plan(rank=2, platform=own).platform == "own"
    base.write_text("max_rank = 1")
    assert "rank at most 1" in refusal(rank=2, platform=own)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_rnak = 3", "`max_rnak` is unknown. The nearest known key is `max_rank`"),
        ('max_rank = "8"', "`max_rank` must be an integer"),
        ("max_rank = 17", "`max_rank` must lie between"),
        ("max_rank = 2\nMAX_RANK = 3", "`MAX_RANK` is given twice"),
        ("fuse = 1", "`fuse` must be true or false"),
        ("fuse = True", "fuse = True"),
        ("format = 2", "`format` must be 1"),
        ('name = "a\\nb"', "`name` must be one line"),
        ('extends = "910X"', "`extends` must be one of"),
        ('extends = "absent.toml"', "`extends`"),
        ('extends = "bad.toml"', "`extends` forms a cycle"),
        ("chips = 3", "`chips` must be a list"),
        ("operators = 3", "`operators` must be a table"),
        ("[operators]\nglu = []", "`operators.glu` must be a table"),
        ("[operators.gluu]", "`operators.gluu` is unknown"),
        ("[operators.glu]\nwidened = []", "`operators.glu.widened` is unknown"),
        ('[operators.glu]\ndtypes = "f16"', "`operators.glu.dtypes` must be a list"),
        ('[operators.glu]\ndtypes = ["f17"]', "`operators.glu.dtypes` must list dtypes"),
        ('[operators.glu]\ndtypes = ["int8"]', "`operators.glu.dtypes` can only narrow"),
        ('[operators.glu]\nproduct_table = "no"', "`operators.glu.product_table` must be one of"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("# nothing", "it is empty"),
        ("name = ", "not valid TOML"),
        ("#" * 1_100_000, "larger than 1 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_the_file_and_the_key(text, words, tmp_path):
    path = tmp_path / "bad.toml"
    path.write_text(text)
    message = refusal(platform=path)
    assert "bad.toml" in message and words in message


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "b.toml"')
    (tmp_path / "b.toml").write_text('extends = "./a.toml"')
    assert "a.toml -> b.toml -> a.toml" in refusal(platform=tmp_path / "a.toml")
    (tmp_path / "latin.toml").write_bytes('name = "é"'.encode("latin-1"))
    assert "UTF-8" in refusal(platform=tmp_path / "latin.toml")
    os.mkfifo(tmp_path / "pipe.toml")
    for path in (tmp_path, tmp_path / "pipe.toml"):
        assert "not a regular file" in refusal(platform=path)
    for path in ("absent.toml", "nul\0.toml"):
        assert "cannot be read" in refusal(platform=path)


def test_every_aclnn_name_has_a_vendor_row():
    names = {name for operator in REGISTRY.values() for name in operator.aclnn_names}
    assert names <= {f"aclnn{name}" for name in facts.row_names()}


def test_the_vendor_rows_name_real_chips_and_known_keys():
    general = "like dtypes exempt_dtypes min_rank max_rank lacking excluded on aten with_scalar"
    general += " judged_as name index tested unsupported ranks unread"
    for name in facts.row_names():
        row, operator = facts.document("operators")[name], aclnn.operators.get(f"aclnn{name}")
        rules = loading.built_in("native").operators
        own = rules[base_of(operator).name] if operator else ["max_dilation"]
        for keys in (row, *row.get("on", {}).values()):
            assert set(keys) <= {*general.split(), *own}, name
        words = [row.get(key, "") for key in ("lacking", "excluded", "unsupported")]
        assert set(facts.chips_in(" ".join([*words, *row.get("on", ())]))) <= set(loading.ASCEND)
