"""Each operator at random sizes, dtypes, strides, overlaps and profiles, against PyTorch."""

import collections
import random

import numpy as np
import pytest
import torch
from attrs import evolve, field, frozen

import aclnn
from aclnn.api.parameters import KINDS
from aclnn.dtypes import FLOAT32, FLOAT64
from aclnn.kernels.cpu.machine import host
from aclnn.layout import dense_strides
from aclnn.platform.loading import ASCEND
from aclnn.selftest.cases import Case
from aclnn.selftest.comparison import unit_roundoff
from aclnn.selftest.memory import SENTINEL_BYTES, Guarded, Placement, host_view
from aclnn.selftest.oracles import to_numpy, torch_result
from aclnn.selftest.references import rounded, wide
from aclnn.selftest.rows import Input, between, dtype_of, leaves
from aclnn.selftest.runner import Outcome, Trial
from aclnn.selftest.table import TABLE
from tests.support.junk import EFFORT
from tests.support.machines import against_a_guard_page, planning_for
from tests.support.thinning import is_thinned

CALLS = {"cpu": 3 * EFFORT, "cuda:0": EFFORT // 10}
# Around the widths of vectors, unrolled loops and blocks.
EXTENTS = [*range(1, 10), 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 100, 127, 128, 130, 257, 1030]
MAX_ELEMENTS = 150_000
# A few elements can be unluckier than the table's larger samples.
SAFETY_FACTOR = 4


class Fenced:
    """As `Guarded`, with a guard page in the place of the sentinels at one end."""

    def __init__(self, values, strides, at_end):
        dtype = dtype_of(values)
        reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, values.shape)]
        size = (sum(map(abs, reaches)) + 1) * dtype.itemsize + SENTINEL_BYTES
        below = -sum(reach for reach in reaches if reach < 0) * dtype.itemsize
        self._where = values.shape, strides, dtype, below + at_end * SENTINEL_BYTES
        self._image = np.random.default_rng(size).integers(0, 256, size, np.uint8)
        self.initial = host_view(self._image, *self._where)
        self.initial[...] = values
        self._memory = against_a_guard_page(self._image, at_end)
        self.tensor = host_view(self._memory, *self._where)

    def read(self):
        image = self._memory.copy()
        host_view(image, *self._where)[...] = self.initial
        return self.tensor.copy(), np.array_equal(image, self._image)


def random_strides(chooser, shape, may_repeat):
    if chooser.random() < 0.5:
        return dense_strides(shape)
    order = list(reversed(range(len(shape))))
    if chooser.random() < 0.5:
        chooser.shuffle(order)
    strides, step = [0] * len(shape), chooser.choice([1, 1, 1, 1, 2, 3])
    for axis in order:
        strides[axis] = step * chooser.choice([1] * 10 + [-1] + [0] * may_repeat)
        step *= max(1, shape[axis] + chooser.choice([0, 0, 0, 1, 5]))
    return tuple(strides)


@frozen
class RandomTrial(Trial):
    """Each tensor has a layout of its own, and an output may be one of the inputs."""

    chooser: random.Random = field(kw_only=True)

    def _place(self, name, value, into, layout):
        is_list, placed = isinstance(value, list), []
        for index, array in enumerate(leaves(value)):
            may_alias = into is self.outputs and not self.case.row.updates
            tensor = self._taken_input(array) if may_alias else None
            strides = random_strides(self.chooser, array.shape, into is self.inputs)
            if tensor is None and self.device == "cpu":
                tensor = Fenced(array, strides, at_end=self.chooser.random() < 0.5)
            elif tensor is None:
                placement = Placement(strides, self.chooser.choice([0, 0, 1, 3]))
                tensor = Guarded(array, dtype_of(array), placement, self.device)
            into[f"{name}[{index}]" if is_list else name] = tensor
            placed.append(tensor)
        tensors = [each.tensor for each in placed]
        self.arguments[name] = tensors if is_list else tensors[0]
        return placed

    def _judge(self, *arguments):
        """A cancelling operator also has an absolute tolerance: a few roundings of a term near 1.

        Each reference moves that far towards its result, and every check then applies in full.
        """
        slack = 8 * unit_roundoff(self.case.dtype.compute) if self.case.dtype.is_float else 0
        for label in self.outputs if self.case.row.cancels else ():
            with np.errstate(invalid="ignore"):
                error = wide(self.outputs[label].read()[0]) - self.references[label]
            shift = np.where(np.isfinite(error), error.clip(-slack, slack), 0)
            self.references[label] = np.asarray(self.references[label] + shift)
        return super()._judge(*arguments)

    def _taken_input(self, array):
        for label, each in self.inputs.items():
            alike = (each.initial.shape, each.initial.dtype) == (array.shape, array.dtype)
            if alike and all(each.initial.strides) and self.chooser.random() < 0.2:
                return self.inputs.pop(label)
        return None


def resized(chooser, sample):
    """Extents that were equal stay so, and so does one that was twice another."""
    inputs = [each for value in sample.arguments.values() for each in leaves(value)]
    inputs = [each for each in inputs if isinstance(each, Input)]
    new = {0: 0, 1: 1}
    for extent in sorted({extent for each in inputs for extent in each.shape} - {0, 1}):
        if extent % 2 == 0 and extent // 2 in new and extent > 2:
            new[extent] = 2 * new[extent // 2]
        else:
            new[extent] = chooser.choice(EXTENTS) if chooser.random() < 0.7 else extent

    def changed(name, value):
        if isinstance(value, list):
            return [changed(name, each) for each in value]
        if isinstance(value, Input):
            return evolve(value, shape=tuple(map(new.get, value.shape)))
        return tuple(map(new.get, value)) if name == "normalized_shape" else value

    if any(np.prod([new[extent] or 1 for extent in each.shape]) > MAX_ELEMENTS for each in inputs):
        return resized(chooser, sample)
    arguments = {name: changed(name, value) for name, value in sample.arguments.items()}
    if "weight" in arguments and "kernel_size" in arguments:
        arguments["kernel_size"] = arguments["weight"].shape[2:]
    # The name seeds the data.
    return evolve(sample, name=f"{sample.name}-{chooser.getrandbits(32)}", arguments=arguments)


def with_pytorch_as_reference(row):
    def is_index(name, value):
        """Or a mask, or integer codes."""
        kind = KINDS[aclnn.operators[row.name]._kinds[name]]
        return not kind.is_listed and not dtype_of(value).is_float

    def reference(**arguments):
        dtypes = [rule(arguments) for rule in row.outputs.values()]
        if row.name == "cast" and dtypes[0].is_half:  # PyTorch rounds twice, through float32
            return row.reference(**arguments)

        def widened(name, value):
            if isinstance(value, list):
                return [widened(name, each) for each in value]
            if not isinstance(value, np.ndarray) or is_index(name, value):
                return value
            return value.astype(np.float64) if dtypes[0].is_float else value

        given = {name: widened(name, value) for name, value in arguments.items()}
        if row.name in ("add_rms_norm", "add_layer_norm"):  # they normalise the rounded sum
            total = given["input"] + given["other"] + given.pop("bias", 0)
            total = wide(rounded(total, dtypes[0]))
            given.update(input=total, other=np.zeros_like(total))
        results = [wide(to_numpy(each.contiguous())) for each in torch_result(row, given)]
        return results if len(row.outputs) > 1 or row.name == "split_with_size" else results[0]

    dtypes = [each for each in row.dtypes if not (row.oracle_in_float32 and each is FLOAT64)]
    return evolve(row, reference=reference, tolerance=SAFETY_FACTOR * row.tolerance, dtypes=dtypes)


def random_trial(chooser, row, device):
    """Sizes that PyTorch refuses are drawn again."""
    while True:
        sample = resized(chooser, chooser.choice(row.samples))
        dtype = chooser.choice([each for each in row.dtypes if each in sample.dtypes])
        try:
            return RandomTrial(Case(row, sample, dtype, "random"), device, chooser=chooser)
        except (RuntimeError, IndexError, ValueError):
            continue


@pytest.mark.parametrize("name", TABLE)
def test_random_calls_match_pytorch(name, device):
    row, failures, outcomes = with_pytorch_as_reference(TABLE[name]), [], collections.Counter()
    wanted = CALLS[device] or int(list(TABLE).index(name) % 4 == 0)
    wanted = min(wanted, 1) if is_thinned(row) else wanted
    if not wanted:
        pytest.skip("a CUDA kernel is slow to compile, so a short run takes every fourth operator")
    while outcomes[Outcome.OK] + len(failures) < wanted:
        seed = f"{name} {device} {outcomes.total()}"
        chooser = random.Random(seed)
        trial = random_trial(chooser, row, device)
        platform = chooser.choice(["native"] * 6 + list(ASCEND))
        # Without a cache, small tensors get the schedules of large ones.
        far = device == "cpu" and chooser.random() < 0.25
        with planning_for(evolve(host(), cache_bytes=0) if far else host()):
            result = trial.run(platform, fuse=chooser.random() < 0.8)
        outcomes[result.outcome] += 1
        if result.outcome is Outcome.FAILED:
            shapes = [each.initial.shape for each in trial.inputs.values()]
            failures.append(f"{seed}: {trial.case.name} {shapes} on {platform}: {result.detail}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(("error", "outcome"), [(1e-7, Outcome.OK), (1e-5, Outcome.FAILED)])
def test_the_absolute_tolerance_excuses_no_more_than_it_says(error, outcome):
    row = TABLE["gelu"]
    tail = evolve(row.samples[0], arguments={"input": Input((50,), between(-6, -5))})
    off = evolve(row, reference=lambda **given: row.reference(**given) + error)
    trial = RandomTrial(Case(off, tail, FLOAT32, "random"), "cpu", chooser=random.Random(0))
    assert trial.run("native", fuse=True).outcome is outcome


def in_plain_memory(value, as_torch):
    """A copy with the same strides, of a kind that shortcuts recognise."""
    if isinstance(value, list):
        return [in_plain_memory(each, as_torch) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    strides = [abs(each) for each in value.strides] if as_torch else value.strides
    reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, value.shape)]
    memory = np.zeros(sum(map(abs, reaches)) + value.itemsize, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, memory, -sum(min(n, 0) for n in reaches), strides)
    copy[...] = value
    if not as_torch:
        return copy
    flat = torch.from_numpy(memory).view(getattr(torch, value.dtype.name))
    return flat.as_strided(value.shape, [stride // value.itemsize for stride in strides])


def described(result):
    if isinstance(result, list | tuple):
        return type(result), [described(each) for each in result]
    if isinstance(result, torch.Tensor):
        return result.stride(), described(to_numpy(result.contiguous()))
    return result if result is None else (result.dtype, result.strides, result.tobytes())


@pytest.mark.parametrize("name", TABLE)
def test_random_warm_calls_and_runs_repeat_cold_ones(name):
    row, operator = with_pytorch_as_reference(TABLE[name]), aclnn.operators[name]
    for seed in range(max(1, EFFORT // 2)):
        chooser = random.Random(f"{name} warm {seed}")
        given, as_torch = random_trial(chooser, row, "cpu").arguments, chooser.random() < 0.5
        options = {"fuse": chooser.random() < 0.7}
        calls = []
        for _ in range(3):
            arguments = {key: in_plain_memory(each, as_torch) for key, each in given.items()}
            outputs = [] if row.in_place else row.outputs
            inputs = {key: each for key, each in arguments.items() if key not in outputs}
            calls.append(described(operator(**inputs, **options)))
        assert calls[0] == calls[2], seed

        _, executor = operator.get_workspace_size(**arguments, **options)
        written, runs = [arguments[key] for key in row.outputs if key in arguments], []
        for _ in range(3):
            for each in (each for value in written for each in leaves(value) if each is not None):
                each[...] = 1
            operator.run(aclnn.empty_workspace(executor), executor)
            runs.append(described(written))
        assert runs[0] == runs[2], seed
