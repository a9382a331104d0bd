"""Finding inputs that reach every part of a model, by trying the usual forms on fake tensors."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import transformers

from aclnn.errors import invalid
from aclnn.pytorch.checker.coverage import Reached
from aclnn.pytorch.checker.findings import listed
from aclnn.pytorch.checker.huggingface import pictures, signals, texts
from aclnn.pytorch.checker.huggingface.samples import Inputs, Samples
from aclnn.pytorch.checker.targets import Subject, described
from aclnn.pytorch.checker.tracing import Stage

# For each medium, the parameters that may take it, and the forms to try.
_MEDIA: Mapping[str, tuple[Sequence[str], Callable[[Samples, str], Iterator[Inputs]]]] = {
    "image": (pictures.IMAGES, pictures.images),
    "video": (pictures.VIDEOS, pictures.videos),
    "audio": (signals.SOUNDS, signals.sounds),
    "series": (signals.SERIES, signals.series),
}
_MAX_TRIALS = 48
_Call = tuple[Any, tuple[Any, ...], Inputs]


class _Trial(NamedTuple):
    inputs: Inputs
    failed: str  # the error, if there was one
    reached: Reached
    result: Any = None


class _Form(NamedTuple):
    inputs: Inputs
    features: int | None  # how many placeholders one sample needs, if the text has any


def with_inputs(model: Any, batch: int, tokens: int | None) -> Subject:
    """A model in training mode gets labels too."""
    samples = Samples(model, batch)
    tokens = tokens or texts.default_length(samples)
    trial, others, left_out = _fitted(samples, tokens)
    if not trial.inputs:
        rule = (
            "must take tokens, images, audio or a time series. For others, write a module:function"
        )
        raise invalid("target", rule, f"a model that takes {listed(list(samples.accepted))}")
    calls: list[_Call] = [(model, (), each.inputs) for each in others]
    dtype = str(model.dtype).removeprefix("torch.")
    given = {**{k: v for each in others for k, v in each.inputs.items()}, **trial.inputs}
    shapes = (f"{name} {list(each.shape)}" for name, each in given.items() if torch.is_tensor(each))
    notes = [
        f"Checked {type(model).__name__} in {dtype}, in {'training' if model.training else 'eval'} "
        f"mode, with {', '.join(shapes)}."
    ]
    notes.extend(f"No made-up {name} fitted: {why}" for name, why in left_out.items())
    if not (trial.failed or left_out):
        missed = {
            name: part
            for name, part in trial.reached.not_run.items()
            if all(_is_missed(name, each.reached) for each in others)
        }
        alone = {name: list(_alone(part, samples, tokens)) for name, part in missed.items()}
        calls.extend(itertools.chain(*alone.values()))
        if names := [name for name, found in alone.items() if found]:
            notes.append(f"The forward pass skips {listed(names)}, which ran apart from it.")
    return Subject(model, (), trial.inputs, tuple(notes), True, tuple(calls), tuple(left_out))


def _is_missed(name: str, reached: Reached) -> bool:
    return any(f"{name}.".startswith(f"{part}.") for part in reached.not_run)


def _try(function: Any, args: Sequence[Any], inputs: Inputs) -> _Trial:
    stage, failed, result = Stage(), "", None
    try:
        with stage.active(gradients=False):
            stage.holders.adopt_reachable([function])
            result = stage.call(function, args, inputs)
    except Exception as error:
        failed = described(error)
    return _Trial(inputs, failed, stage.reached, result)


def _fitted(samples: Samples, tokens: int) -> tuple[_Trial, list[_Trial], dict[str, str]]:
    """The main call, any further ones, and the error for each input of which no form fitted."""
    names = {
        medium: name
        for medium, (parameters, _) in _MEDIA.items()
        if (name := next((each for each in parameters if each in samples.accepted), None))
        if _has_tower(samples, medium)
    }
    forms = {medium: _forms(samples, medium, name) for medium, name in names.items()}
    together = _search(samples, tokens, forms)
    if not together.failed or not forms:
        return together, [], {}
    # Some models take one medium at a time. Failing that, the text alone is worth checking.
    apart = {
        names[medium]: _search(samples, tokens, {medium: each})
        for medium, each in forms.items()
        if len(forms) > 1
    }
    fitting = [each for each in apart.values() if not each.failed]
    if not fitting and "input_ids" in samples.accepted:
        fitting = [each for each in [_search(samples, tokens, {})] if not each.failed]
    if not fitting:
        return together, [], {}
    left_out = {name: why for name in names.values() if (why := apart.get(name, together).failed)}
    return fitting[0], fitting[1:], left_out


def _has_tower(samples: Samples, medium: str) -> bool:
    """A family's class takes every medium, though one of its members may lack a tower."""
    name = "audio_config" if medium == "audio" else "vision_config"
    return vars(samples.config).get(name, True) is not None


def _forms(samples: Samples, medium: str, name: str) -> list[_Form]:
    """If the model's tower can be asked how many features it makes, only a form that it takes."""
    forms = list(_MEDIA[medium][1](samples, name))
    if "input_ids" not in samples.accepted or texts.placeholder(samples, medium) is None:
        return [_Form(each, None) for each in forms]
    owners = samples.model, getattr(samples.model, "model", None)
    towers = [getattr(each, f"get_{medium}_features", None) for each in owners]
    for tower, form in itertools.product(filter(None, towers), forms):
        accepted = inspect.signature(tower).parameters
        inputs = {key: value for key, value in form.items() if key in accepted and key != name}
        trial = _try(tower, [form[name]], inputs)
        if not trial.failed and (count := _rows(trial.result)):
            return [_Form(form, count // samples.batch), _Form(form, None)]
    count = samples.setting("num_query_tokens", "image_seq_length", "mm_tokens_per_image")
    return [_Form(each, features) for features in dict.fromkeys((count, None)) for each in forms]


def _rows(features: Any) -> int:
    if isinstance(features, Mapping):
        pooled = features.get("pooler_output")
        return _rows(features.get("last_hidden_state") if pooled is None else pooled)
    if isinstance(features, list | tuple):
        return sum(map(_rows, features))
    return int(features.shape[:-1].numel()) if torch.is_tensor(features) else 0


def _search(samples: Samples, tokens: int, forms: Mapping[str, Sequence[_Form]]) -> _Trial:
    """The first inputs that the model takes, or else those with which it got furthest."""
    best = _Trial({}, "none was tried", Reached(0, -1, {}, []))
    for inputs in itertools.islice(_candidates(samples, tokens, forms), _MAX_TRIALS):
        trial = _try(samples.model, (), inputs)
        if not trial.failed:
            return trial
        best = max(best, trial, key=lambda each: each.reached.ran)
    return best


def _candidates(
    samples: Samples, tokens: int, forms: Mapping[str, Sequence[_Form]]
) -> Iterator[Inputs]:
    by_text = []
    for chosen in itertools.islice(itertools.product(*forms.values()), _MAX_TRIALS):
        features = {medium: each.features for medium, each in zip(forms, chosen) if each.features}
        media = {name: value for each in chosen for name, value in each.inputs.items()}
        media |= texts.prompts(samples)
        by_text.append([text | media for text in texts.texts(samples, tokens, features)])
    for inputs in itertools.chain(*zip(*by_text)):
        if samples.model.training and (labels := texts.labels(samples, inputs, tokens)):
            yield inputs | labels
        yield inputs


def _alone(part: Any, samples: Samples, tokens: int) -> Iterator[_Call]:
    """Calls that run as much as they can of a part that the model's forward pass skips."""
    trial = None
    args: tuple[Any, ...] = ()
    if isinstance(part, transformers.PreTrainedModel):
        trial, others, left_out = _fitted(Samples(part, samples.batch), tokens)
        trial = None if trial.failed or others or left_out else trial
    if trial is None:
        trials = ((_try(part, [each], {}), (each,)) for each in _activations(part, samples))
        trial, args = next((each for each in trials if not each[0].failed), (None, ()))
    inner: Iterable[Any] = ()
    if trial is not None:
        yield part, args, trial.inputs
        inner = trial.reached.not_run.values()
    elif type(part).forward is torch.nn.Module.forward:
        inner = part.children()  # it has no code of its own that would go unchecked
    for each in inner:
        yield from _alone(each, samples, tokens)


def _activations(part: Any, samples: Samples) -> Iterator[Any]:
    """What the first few of its layers would take."""
    layers = (each for each in part.modules() if next(each.parameters(False), None) is not None)
    for layer in itertools.islice(layers, 3):
        weight, batch = next(layer.parameters(False)), samples.batch
        if isinstance(layer, torch.nn.Embedding):
            yield samples.integers(batch, 16, value=0)
        elif hasattr(layer, "in_channels") and hasattr(layer, "kernel_size"):
            yield samples.floats(batch, layer.in_channels, *[64] * len(layer.kernel_size))
        elif weight.dim():
            yield samples.floats(batch, 16, weight.shape[-1])
            yield samples.floats(batch, weight.shape[-1], 16, 16)
