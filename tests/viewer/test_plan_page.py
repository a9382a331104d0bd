"""A plan's HTML page: what it says, and that it is inert and self-contained."""

import re

import pytest
from attrs import evolve
from typer.testing import CliRunner

import aclnn
from aclnn import TensorSpec
from aclnn.cli import app
from aclnn.viewer import plans as page
from aclnn.viewer.rails import MAX_LANES
from aclnn.viewer.units import bytes_text
from tests.support.pages import HOSTILE, assert_inert, of_class, parse, text_of


def glu_plan(platform, dtype="bfloat16", rows=4, device="cpu", **options):
    half, whole = (TensorSpec((rows, width), dtype, device=device) for width in (64, 128))
    planned = aclnn.glu_backward.get_workspace_size
    return planned(half, whole, -1, whole, platform=platform, **options)[1].plan


@aclnn.compose
def hourglass(x, gamma):
    """About 300 steps, with more values alive at once than there are lanes."""
    kept = []
    for layer in range(33):
        y, _ = aclnn.rms_norm(x, gamma)
        x = x + aclnn.softmax(aclnn.swiglu(aclnn.cat([y, y + gamma], -1)), layer % 2)
        kept.append(x)
    for skip in reversed(kept):
        x = aclnn.tanh(x) * skip
    return x


def long_plan(fuse):
    x, gamma = TensorSpec((16, 64), "float16"), TensorSpec(64, "float16")
    return hourglass.get_workspace_size(x, gamma, out=x, fuse=fuse)[1].plan


PLANS = {
    "unfused": lambda: glu_plan("ascend910b"),
    "fused": lambda: glu_plan("ascend910b", "float16", fuse=True),
    "cuda": lambda: glu_plan("ascend910b", device="cuda"),
    "empty": lambda: glu_plan("native", rows=0),
    "long": lambda: long_plan(False),
    "long and fused": lambda: long_plan(True),
}


@pytest.fixture(scope="module", params=PLANS)
def drawn(request):
    plan = PLANS[request.param]()
    return plan, parse(plan.to_html(full=True))


def test_it_fetches_nothing_and_every_link_leads_somewhere(drawn):
    assert_inert(drawn[1])


def test_each_launch_has_its_steps_bytes_reason_loops_and_source(drawn):
    plan, root = drawn
    cards, shown = list(root.iter("article")), set()
    assert len(cards) == len(plan.launches)
    for card, launch in zip(cards, plan.launches):
        rows = of_class(card, "row")
        working = [row.find("code/b").text for row in rows if "idle" not in row.get("class")]
        assert working == [step.op for step in launch.steps]
        shown |= {re.split(", | = ", text_of(row.find("code")))[0] for row in rows}
        assert card.find(f".//*[@title='{launch.bytes_moved:,} bytes']") is not None
        assert not plan.fuse or launch.reason in text_of(card)
        (loops,), (source,) = of_class(card, "loops"), of_class(card, "source")
        if source.tag == "a":
            source = root.find(f".//pre[@id='{source.get('href')[1:]}']")
        assert (loops.text, source.text) == (launch.loops, launch.source)
    assert shown == {step.outputs[0].name for step in plan.steps}


def test_each_operand_links_to_the_row_that_makes_it(drawn):
    plan, root = drawn
    made = {}
    for row in of_class(root, "row"):
        outputs, _, arguments = text_of(row.find("code")).partition(" = ")
        links = [(link.text, link.get("href")) for link in row.findall("code/a")]
        assert links == [(name, made[name]) for name in re.findall(r"%[\d.]+", arguments)]
        made.update(dict.fromkeys(outputs.split(", "), f"#{row.get('id')}"))
    assert len(made) == sum(len(step.outputs) for step in plan.steps)


def test_following_the_drawn_lines_gives_the_graph(drawn):
    """Reads the picture alone, and compares it with the links."""
    _, root = drawn
    lanes, cut = {}, False
    for row in of_class(root, "row"):
        node, arrived, below = int(row.find("svg/circle").get("cx")), set(), {}
        lines = [each for each in row.iter("path") if each.get("class") not in ("gap", "cut")]
        for line in (part for each in lines for part in each.get("d").split("M")[1:]):
            x, y = map(int, re.match(r"(\d+) (\d+)", line).groups())
            if y:
                turn = re.search(r"H(\d+)q(-?\d+)", line)
                lane = int(turn[1]) + int(turn[2]) if turn else node
                assert x == node and lane not in below
                below[lane] = f"#{row.get('id')}"
            elif line.endswith("V9999"):
                assert x != node
                below[x] = lanes[x]
            else:
                arrived.add(lanes[x])
        lanes = below
        assert len(lanes) <= MAX_LANES
        wanted = {link.get("href") for link in row.findall("code/a")}
        assert len(arrived - wanted) == ("begun in" in text_of(row)) or of_class(row, "cut")
        assert wanted <= arrived or of_class(row, "cut")
        cut |= not wanted <= arrived
    assert not lanes
    assert cut == ("a long edge" in text_of(root))


def test_each_buffer_is_drawn_where_and_when_it_lives(drawn):
    plan, root = drawn
    boxes = of_class(root, "buffer")
    assert len(boxes) == len(plan.buffers)
    for box, buffer in zip(boxes, plan.buffers):
        left, width, bottom, height = (
            float(each) / 100 for each in re.findall(r"([\d.]+)%", box.get("style"))
        )
        count, top = len(plan.launches), max(each.offset + each.size for each in plan.buffers)
        assert (round(left * count), round((left + width) * count) - 1) == buffer.lifetime
        assert (bottom, height) == pytest.approx((buffer.offset / top, buffer.size / top), abs=1e-5)


def test_two_plans_stand_side_by_side():
    plan = glu_plan("ascend910b", "float16")
    root = parse(plan.to_html(beside=glu_plan("ascend910b")))
    assert_inert(root)
    assert [len(section) for section in root.iter("section")] == [2] * 4
    (difference,) = of_class(root, "difference")
    assert text_of(difference) == "Steps that the other plan lacks: 3 Cast"
    assert_inert(parse(plan.to_html(beside=plan)))


@pytest.mark.parametrize("beside", ["native", 0, False, [], aclnn.Plan])
def test_a_bad_beside_is_refused(beside):
    with pytest.raises(aclnn.AclnnError, match=r"161002.*`beside` must be None or a plan"):
        glu_plan("native").to_html(beside)


def test_a_step_on_the_host_has_its_reason_beside_it():
    @aclnn.compose
    def mixed(codes, x):
        return aclnn.gelu(codes), aclnn.exp(x)

    codes, x = aclnn.Quantized(TensorSpec(8, "int8"), 0.05), TensorSpec(8, "float32")
    plan = mixed.get_workspace_size(codes, x, out=(codes, x), platform="ethos_u55+host")[1].plan
    assert_inert(root := parse(plan.to_html()))
    marked = [row for row in of_class(root, "row") if of_class(row, "host")]
    assert plan.host_steps
    assert {row.find("code/b").text: text_of(*of_class(row, "host")) for row in marked} == {
        plan.steps[index].op: f"host {reason}" for index, reason in plan.host_steps.items()
    }
    assert not of_class(root, "note") and "256 in all" in text_of(root)


def test_users_text_stays_text():
    text = HOSTILE
    plan = glu_plan("ascend910b", "float16")
    operand = evolve(plan.steps[0].inputs[0], name=text)
    step = evolve(plan.steps[0], op=text, inputs=(operand,), attrs={text: text})
    plan = evolve(
        plan,
        operator=text,
        platform=text,
        fuse=True,
        notes=(text, "\udcff"),
        steps=(step, *plan.steps[1:]),
        launches=tuple(evolve(each, reason=text) for each in plan.launches),
        buffers=tuple(evolve(each, name=text) for each in plan.buffers),
    )
    written = plan.to_html(glu_plan("native"))
    assert written.isascii()
    assert_inert(root := parse(written))
    assert of_class(root, "note")[0].text == text
    assert of_class(root, "buffer")[0].get("title").startswith(text)
    (frame,) = parse(plan._repr_html_())
    assert parse(frame.get("srcdoc")).find("body/h1").text == text


def test_a_notebook_gets_a_bounded_page_in_a_frame(monkeypatch):
    plan = glu_plan("ascend910b")
    monkeypatch.setattr(page, "NOTEBOOK_SOURCE", 1)
    (frame,) = parse(plan._repr_html_())
    inner = parse(frame.get("srcdoc"))
    assert frame.get("sandbox") == ""
    assert len(inner.findall(".//article")) == 7 and len(of_class(inner, "source")) == 1
    assert "Left out here" in text_of(inner)
    monkeypatch.setattr(page, "NOTEBOOK_STEPS", 9)
    assert "10 steps" in parse(plan._repr_html_()).text


def test_the_command_writes_the_page(tmp_path):
    call = ["plan", "glu_backward", "bf16[4,64]", "bf16[4,128]", "--platform", "910B4"]
    path = tmp_path / "plan.html"
    result = CliRunner().invoke(app, [*call, "--html", str(path), "--beside", "native"])
    assert result.exit_code == 0
    assert path.read_text() == glu_plan("ascend910b").to_html(glu_plan("native"))
    assert CliRunner().invoke(app, [*call, "--html", str(tmp_path)]).exit_code == 2
    assert CliRunner().invoke(app, [*call, "--beside", "native"]).exit_code == 2


def test_sizes_read_well():
    sizes = {0: "0 B", 1023: "1023 B", 1536: "1.5 KiB", 1_023_900: "999.9 KiB", 1 << 60: "1 EiB"}
    assert {size: bytes_text(size) for size in sizes} == sizes
