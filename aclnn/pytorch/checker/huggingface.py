"""A transformers model from its configuration alone: no weights, and no code from the hub."""

from __future__ import annotations

import inspect
import math
import os
from typing import Any

from aclnn.dtypes import as_dtype
from aclnn.errors import AclnnError, brief, invalid
from aclnn.pytorch.checker.targets import Subject, described

_DEFAULT_TOKENS = 128
_DEFAULT_IMAGE = 224
_AUDIO_SAMPLES = 16000
_MAX_REAL_TOKENS = 1 << 19
_MEDIA = ("pixel_values", "input_features", "input_values")
# The heads whose labels have a shape that the class's name gives away.
_LABEL_FOR_EACH_TOKEN = (
    *("ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForTokenClassification"),
    "ForConditionalGeneration",
)
_LABEL_FOR_EACH_SAMPLE = ("ForSequenceClassification", "ForImageClassification")


def from_configuration(
    target: str,
    *,
    dtype: str | None,
    batch: int | None,
    tokens: int | None,
    attention: str | None,
    backward: bool,
) -> Subject:
    if attention not in (None, "sdpa", "eager"):
        raise invalid("--attention", "must be sdpa or eager", brief(attention))
    if dtype is not None and not (dtype := as_dtype(dtype, "--dtype")).is_float:
        raise invalid("--dtype", "must be a floating dtype", dtype)
    if not os.path.exists(target) and (not target or target.startswith((".", "~", os.sep))):
        raise invalid("target", "must be a folder or a file that exists", brief(target))
    # Some models fetch compiled kernels from the hub while they are built.
    os.environ["USE_HUB_KERNELS"] = "0"
    try:
        import transformers
    except ImportError:
        rule = "can name a Hugging Face model only with transformers installed"
        raise invalid("target", rule, brief(target)) from None
    try:
        config = transformers.AutoConfig.from_pretrained(target, trust_remote_code=False)
        model = _build(config, dtype, attention).train(backward)
        inputs = _inputs(model, batch or 1, tokens, backward)
    except AclnnError:
        raise
    except Exception as error:
        rule = (
            "must be package.module:function, a torch.export file, or a Hugging Face model that "
            "transformers can build without remote code"
        )
        raise invalid("target", rule, described(error)) from None
    shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in inputs.items())
    notes = [
        f"Checked {type(model).__name__} in {str(model.dtype).removeprefix('torch.')}, in "
        f"{'training' if backward else 'eval'} mode, with {shapes}."
    ]
    accepted = inspect.signature(model.forward).parameters
    if left_out := [name for name in _MEDIA if name in accepted and name not in inputs]:
        notes.append(f"The parts that need {' or '.join(left_out)} did not run, and are unchecked.")
    if getattr(config, "quantization_config", None):
        notes.append("The configuration's quantisation was left out, and was not checked.")
    return Subject(model, (), inputs, tuple(notes))


def _build(config: Any, dtype: str | None, attention: str | None) -> Any:
    import torch
    import transformers

    _keep_local(config)
    wanted = getattr(torch, dtype) if dtype else getattr(config, "dtype", None) or torch.float32
    options = {"dtype": wanted, "attn_implementation": attention}
    with torch.device("meta"):
        for name in config.architectures or ():
            kind = getattr(transformers, name, None)
            if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
                return kind._from_config(config, **options)  # type: ignore[attr-defined]
        return transformers.AutoModel.from_config(config, trust_remote_code=False, **options)


def _keep_local(config: Any) -> None:
    """A configuration can name kernels on the hub, and a backbone's weights."""
    config._attn_implementation = config._experts_implementation = None
    if getattr(config, "use_pretrained_backbone", False):
        config.use_pretrained_backbone = False
    for value in list(vars(config).values()):
        if hasattr(value, "model_type"):
            _keep_local(value)


def _inputs(model: Any, batch: int, tokens: int | None, backward: bool) -> dict[str, Any]:
    import torch

    def floats(*shape: int) -> Any:
        return torch.empty(batch, *shape, dtype=model.dtype, device="meta")

    def integers(*shape: int) -> Any:
        device = "cpu" if batch * math.prod(shape) <= _MAX_REAL_TOKENS else "meta"
        return torch.ones(batch, *shape, dtype=torch.int64, device=device)

    config, main = model.config, model.main_input_name
    accepted = inspect.signature(model.forward).parameters
    longest = getattr(config.get_text_config(), "max_position_embeddings", None) or _DEFAULT_TOKENS
    tokens = tokens or (min(_DEFAULT_TOKENS, longest) if longest > 0 else _DEFAULT_TOKENS)
    inputs = {}
    if main == "input_ids":
        inputs[main] = integers(tokens)
        if "attention_mask" in accepted:
            inputs["attention_mask"] = integers(tokens)
    elif main == "input_values":
        inputs[main] = floats(_AUDIO_SAMPLES)
    elif main == "input_features" and hasattr(config, "num_mel_bins"):
        inputs[main] = floats(config.num_mel_bins, 2 * config.max_source_positions)
    elif main != "pixel_values":
        rule = "must take tokens, images or audio. For others, write a package.module:function"
        raise invalid("target", rule, f"a model that takes {main}")
    # In a model of text and images, the image is optional unless there is no language head.
    if "pixel_values" in accepted and (main == "pixel_values" or not model.can_generate()):
        vision = getattr(config, "vision_config", getattr(config, "encoder", config))
        size = getattr(vision, "image_size", None) or _DEFAULT_IMAGE
        sides = (size, size) if isinstance(size, int) else size
        inputs["pixel_values"] = floats(getattr(vision, "num_channels", 3), *sides)
    if "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = integers(tokens)
    name = type(model).__name__
    if backward and name.endswith(_LABEL_FOR_EACH_TOKEN):
        inputs["labels"] = integers(tokens)
    elif backward and name.endswith(_LABEL_FOR_EACH_SAMPLE) and config.num_labels > 1:
        inputs["labels"] = integers()
    return inputs
