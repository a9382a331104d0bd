"""Finding inputs that reach every part of a model, by trying the usual forms on fake tensors."""

from __future__ import annotations

import inspect
import itertools
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import transformers

from aclnn.errors import invalid
from aclnn.pytorch.checker.coverage import Reached
from aclnn.pytorch.checker.findings import listed
from aclnn.pytorch.checker.huggingface import pictures, signals, texts
from aclnn.pytorch.checker.huggingface.others import others
from aclnn.pytorch.checker.huggingface.samples import Inputs, Samples
from aclnn.pytorch.checker.sources import users_line
from aclnn.pytorch.checker.targets import Subject, described
from aclnn.pytorch.checker.tracing import Stage

# For each medium, the parameters that may take it, and the forms to try.
_MEDIA: Mapping[str, tuple[Sequence[str], Callable[[Samples, str], Iterator[Inputs]]]] = {
    "image": (pictures.IMAGES, pictures.images),
    "video": (pictures.VIDEOS, pictures.videos),
    "audio": (signals.SOUNDS, signals.sounds),
    "series": (signals.SERIES, signals.series),
}
_MAX_TRIALS = 32
_MAX_FORMS = 5
_NEEDS_A_BATCH = "more than 1 value per channel"  # from a batch norm in training
_Call = tuple[Any, tuple[Any, ...], Inputs]


class _Trial(NamedTuple):
    inputs: Inputs
    failed: str  # the error, if there was one
    reached: Reached
    result: Any = None


class _Form(NamedTuple):
    inputs: Inputs
    features: int | None  # how many placeholders one sample needs, if the text has any


def with_inputs(model: Any, batch: int | None, tokens: int | None) -> Subject:
    """A model in training mode gets labels too."""
    samples = Samples(model, batch or 1)
    tokens = tokens or texts.default_length(samples)
    trial, further, left_out = _fitted(samples, tokens)
    if batch is None and _NEEDS_A_BATCH in trial.failed:
        return with_inputs(model, 2, tokens)
    if trial.failed and (first := next(iter(samples.accepted), "")) not in trial.inputs:
        # A vocoder or a decoder takes the activations of another model.
        trials = (_try(model, (), {first: each}) for each in _activations(model, samples))
        trial = next((each for each in trials if not each.failed), trial)
    if not any(map(torch.is_tensor, trial.inputs.values())):
        rule = (
            "must take tokens, images, audio or a time series. For others, write a module:function"
        )
        raise invalid("target", rule, f"a model that takes {listed(list(samples.accepted))}")
    calls: list[_Call] = [(model, (), each.inputs) for each in further]
    dtype = str(model.dtype).removeprefix("torch.")
    given = {**{k: v for each in further for k, v in each.inputs.items()}, **trial.inputs}
    shapes = (f"{name} {list(each.shape)}" for name, each in given.items() if torch.is_tensor(each))
    notes = [
        f"Checked {type(model).__name__} in {dtype}, in {'training' if model.training else 'eval'} "
        f"mode, with {', '.join(shapes)}."
    ]
    notes.extend(f"No made-up {name} fitted: {why}" for name, why in left_out.items())
    if not (trial.failed or left_out):
        missed = {
            name: part
            for call in (trial, *further)
            for name, part in call.reached.not_run.items()
            if all(_is_missed(name, each.reached) for each in (trial, *further))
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
        source = users_line(list(traceback.walk_tb(error.__traceback__))[::-1])
        failed = f"{described(error)} ({os.path.basename(source)})"
    return _Trial(inputs, failed, stage.reached, result)


def _fitted(samples: Samples, tokens: int) -> tuple[_Trial, list[_Trial], dict[str, str]]:
    """The main call, any further ones, and the error for each input of which no form fitted."""
    names = {
        medium: name
        for medium, (parameters, _) in _MEDIA.items()
        if (name := next((each for each in parameters if each in samples.accepted), None))
        if _has_tower(samples, medium)
    }
    if {"hidden_states", "grid_thw"} <= samples.accepted.keys():
        names["image"] = "hidden_states"  # a vision tower on its own
    forms = {medium: _forms(samples, medium, name) for medium, name in names.items()}
    together = _search(samples, tokens, forms)
    if not together.failed or not forms or _NEEDS_A_BATCH in together.failed:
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
    if medium == "audio" and {"inputs", "input_ids"} <= samples.accepted.keys():
        return False  # another name for the tokens
    name = "audio_config" if medium == "audio" else "vision_config"
    return vars(samples.config).get(name, True) is not None


def _forms(samples: Samples, medium: str, name: str) -> list[_Form]:
    """If the tower can be asked how many features it makes, a form that it takes is first."""
    forms = list(_MEDIA[medium][1](samples, name))
    marked = "image_embeds_position_mask" in samples.accepted
    if "input_ids" not in samples.accepted or not (marked or texts.placeholder(samples, medium)):
        return [_Form(each, None) for each in forms]
    towers = (getattr(each, f"get_{medium}_features", None) for each in samples.model.modules())
    for tower, (index, form) in itertools.product([*filter(None, towers)][:2], enumerate(forms)):
        accepted = inspect.signature(tower).parameters
        inputs = {key: value for key, value in form.items() if key in accepted and key != name}
        trial = _try(tower, [form[name]], inputs)
        if not trial.failed and (count := _rows(trial.result)):
            # The model around the tower may still want it packed in another way.
            return [_Form(each, count // samples.batch) for each in forms[index:][:_MAX_FORMS]]
    count = samples.setting("num_query_tokens", "image_seq_length", "latent_query_num")
    if medium == "audio" and (positions := samples.setting("max_source_positions")):
        count = positions // 2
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
        labels = texts.labels(samples, inputs, tokens) if samples.model.training else {}
        trial = _try(samples.model, (), inputs | labels)
        # A model refuses labels before it starts, or when it has nearly finished.
        midway = 1 < trial.reached.ran < trial.reached.layers / 2 and "loss" not in trial.failed
        if trial.failed and labels and not midway:
            trial = _try(samples.model, (), inputs)
        if not trial.failed or _NEEDS_A_BATCH in trial.failed:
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
        media |= others(samples, tokens)
        by_text.append([text | media for text in texts.texts(samples, tokens, features)])
    return filter(None, itertools.chain(*itertools.zip_longest(*by_text)))


def _alone(part: Any, samples: Samples, tokens: int) -> Iterator[_Call]:
    """Calls that run as much as they can of a part that the model's forward pass skips."""
    trial = None
    args: tuple[Any, ...] = ()
    if isinstance(part, transformers.PreTrainedModel):
        trial, further, left_out = _fitted(Samples(part, samples.batch), tokens)
        trial = None if trial.failed or further or left_out else trial
    if trial is None:
        trials = ((_try(part, each, {}), each) for each in _arguments(part, samples))
        trial, args = next((each for each in trials if not each[0].failed), (None, ()))
    inner: Iterable[Any] = ()
    if trial is not None:
        yield part, args, trial.inputs
        inner = trial.reached.not_run.values()
    elif type(part).forward is torch.nn.Module.forward:
        inner = part.children()  # it has no code of its own that would go unchecked
    for each in inner:
        yield from _alone(each, samples, tokens)


def _arguments(part: Any, samples: Samples) -> Iterator[tuple[Any, ...]]:
    """An activation for each parameter without a default, and a mask where the name says so."""
    names = [
        each.name
        for each in inspect.signature(part.forward).parameters.values()
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    for activation in _activations(part, samples):
        if names == ["tokens", "attentions"]:  # a head that reads contacts off the attention maps
            maps = samples.floats(samples.batch, 1, activation.shape[-1], 16, 16)
            yield samples.integers(samples.batch, 16), maps
        for mask in (None, activation[:, :1]):
            yield activation, *(mask if "mask" in name else activation for name in names[1:])
            if len(names) < 2:
                break


def _activations(part: Any, samples: Samples) -> Iterator[Any]:
    """What the first few of its layers would take."""
    layers = (each for each in part.modules() if next(each.parameters(False), None) is not None)
    for layer in itertools.islice(layers, 3):
        weight, batch = next(layer.parameters(False)), samples.batch
        if isinstance(layer, torch.nn.Embedding):
            yield samples.integers(batch, 16, value=0)
            codes = samples.setting("num_codebooks", "n_mel_bins", default=1)
            yield samples.integers(batch, 16, codes, value=0)
        elif hasattr(layer, "in_channels") and hasattr(layer, "kernel_size"):
            sides = [64] * len(layer.kernel_size)
            yield samples.floats(batch, layer.in_channels, *sides)
            # The part may move the channels first, or give the layer half of them.
            yield samples.floats(batch, *sides, layer.in_channels)
            yield samples.floats(batch, 2 * layer.in_channels, *sides)
            if layer.in_channels == len(sides) == 1:
                yield samples.floats(batch, 1, signals.SAMPLES)
        elif weight.dim():
            yield samples.floats(batch, 16, weight.shape[-1])
            yield samples.floats(batch, weight.shape[-1], 16, 16)
            yield samples.floats(batch, weight.shape[0], 16)
