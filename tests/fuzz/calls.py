"""One operator at random sizes, dtypes, strides, overlaps and profiles."""

import contextlib
import functools
import importlib.util
import random
import re

import numpy as np
from attrs import evolve, field, frozen

import aclnn
from aclnn.api.parameters import KINDS
from aclnn.dtypes import FLOAT64
from aclnn.layout import dense_strides
from aclnn.platform.loading import ASCEND
from aclnn.selftest.cases import Case
from aclnn.selftest.comparison import unit_roundoff
from aclnn.selftest.memory import Guarded, Placement
from aclnn.selftest.oracles import to_numpy, torch, torch_result
from aclnn.selftest.references import rounded, wide
from aclnn.selftest.rows import Input, dtype_of, leaves
from aclnn.selftest.runner import Outcome, Trial
from aclnn.selftest.table import TABLE
from tests.fuzz.jobs import Checked
from tests.support.fences import Fenced, packed
from tests.support.machines import planning_for, random_machine

HAS_TORCH = importlib.util.find_spec("torch") is not None
REFUSALS = (RuntimeError, IndexError, ValueError)  # of a reference
# Around the widths of vectors, unrolled loops and blocks.
EXTENTS = [*range(1, 10), 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 100, 127, 128, 130, 257, 1030]
MAX_ELEMENTS = 150_000
# A few elements can be unluckier than the table's larger samples.
SAFETY_FACTOR = 4
# PyTorch takes one element at a time, and so is dozens of roundings off in a few thousand.
RUNNING_SUMS = ("var", "var_mean", "std")
# Where indices repeat, PyTorch's threads race for these.
LAST_ONE_STAYS = ("index_put", "index_copy")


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


@contextlib.contextmanager
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@functools.cache
def with_pytorch_as_reference(row):
    """Where there is no PyTorch, as under an emulator, the row keeps its own, in NumPy."""
    if not HAS_TORCH:
        return evolve(row, tolerance=SAFETY_FACTOR * row.tolerance)

    def is_index(name, value):
        """Or a mask, or integer codes."""
        kind = KINDS[aclnn.operators[row.name]._kinds[name]]
        return not kind.is_listed and not dtype_of(value).is_float

    def reference(**arguments):
        dtypes = [rule(arguments) for rule in row.outputs.values()]
        if row.name == "cast" and dtypes[0].is_half:  # PyTorch rounds twice, through float32
            return row.reference(**arguments)
        if row.name == "inplace_uniform":  # which numbers round up to `to` depends on the dtype
            return row.reference(**arguments)
        if row.name in RUNNING_SUMS and dtypes[0] is FLOAT64:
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
        with one_thread() if row.name in LAST_ONE_STAYS else contextlib.nullcontext():
            results = [wide(to_numpy(each.contiguous())) for each in torch_result(row, given)]
        return results if len(row.outputs) > 1 or row.name == "split_with_size" else results[0]

    dtypes = [each for each in row.dtypes if not (row.oracle_in_float32 and each is FLOAT64)]
    return evolve(row, reference=reference, tolerance=SAFETY_FACTOR * row.tolerance, dtypes=dtypes)


def random_trial(chooser, row, device):
    """Sizes that the reference refuses are drawn again. Also gives the seed of the layouts."""
    while True:
        sample = resized(chooser, chooser.choice(row.samples))
        dtype = chooser.choice([each for each in row.dtypes if each in sample.dtypes])
        case, seed = Case(row, sample, dtype, "random"), chooser.getrandbits(32)
        with contextlib.suppress(*REFUSALS):
            return RandomTrial(case, device, chooser=random.Random(seed)), seed


def redrawn(chooser, case):
    """Other values, indices and lengths in the same shapes, and at times other numbers."""
    factor = chooser.choice([1, 1, 0.5, 0.75, 0.875])
    arguments = {
        name: value * factor if type(value) is float else value
        for name, value in case.sample.arguments.items()
    }
    name = f"{case.sample.name}-{chooser.getrandbits(32)}"
    return evolve(case, sample=evolve(case.sample, name=name, arguments=arguments))


def pack_weights(trial):
    """Whether it has one that can be packed."""
    found = False
    for name, kind in aclnn.operators[trial.case.row.name]._kinds.items():
        if (packing := KINDS[kind].packed) and name in trial.inputs:
            weight = trial.inputs[name].initial
            ranks = (2, 3) if packing == "matmul" else (3, 4, 5)
            if weight.ndim in ranks and (dtype_of(weight).is_float or kind == "Weight"):
                trial.arguments[name], found = packed(trial.arguments[name], packing), True
    return found


def cases(job):
    """The jobs take the operators in turn."""
    return cases_of(list(TABLE.values())[job.number % len(TABLE)], job)


def cases_of(row, job, packs=False):
    """A call that its profile refuses is drawn again."""
    row, chooser = with_pytorch_as_reference(row), random.Random(job.key)
    while True:
        trial, seed = random_trial(chooser, row, job.device)
        platform, fuse = chooser.choice(["native"] * 6 + list(ASCEND)), chooser.random() < 0.8
        first, (machine_name, machine) = trial.case, random_machine(chooser, job.device)
        tensors = [each.initial for each in (*trial.inputs.values(), *trial.outputs.values())]
        layouts = [(each.shape, each.strides) for each in tensors]
        plan = f"{first.name} {layouts} on {platform}, {fuse=}, {packs=}, for {machine_name}"
        traits = {f"aclnn.{row.name}"}
        traits |= {"16-bit floats"} if first.dtype.is_half else set()
        traits |= {"state"} if row.in_place else set()
        traits |= {"run-time lengths"} if "actual_seq_kvlen" in trial.inputs else set()
        traits |= {"an Ascend profile"} if platform != "native" else set()
        with planning_for(machine):
            for draw in range(job.draws):
                if draw:
                    try:
                        case = redrawn(chooser, first)
                        trial = RandomTrial(case, job.device, chooser=random.Random(seed))
                    except REFUSALS:
                        continue
                if packs and pack_weights(trial):
                    traits.add("packed weights")
                result = trial.run(platform, fuse)
                # The references in NumPy take some shapes that make no sense.
                is_senseless = not HAS_TORCH and "PARAM_INVALID" in result.detail
                if (result.outcome is Outcome.NOT_SUPPORTED or is_senseless) and not draw:
                    break
                assert result.outcome is not Outcome.FAILED, f"{plan}, {draw=}: {result.detail}"
                if result.outcome is Outcome.OK:
                    yield Checked(re.sub(r"-\d+/", "/", plan), frozenset(traits))
            else:
                return
