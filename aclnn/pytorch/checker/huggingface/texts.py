"""Tokens, with a placeholder for each feature of an image or a sound, and labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from aclnn.pytorch.checker.huggingface.samples import Inputs, Samples

_DEFAULT_TOKENS = 128
_TOKEN_TYPES = {"image": 1, "video": 2, "audio": 3}
# The heads whose labels have a shape that the class's name gives away.
_LABEL_FOR_EACH_TOKEN = (
    *("ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForTokenClassification", "ForCTC"),
    *("ForConditionalGeneration", "EncoderDecoderModel", "ForSpeechToText"),
)
# Tokens beside the main ones.
_OTHER_TOKENS = (
    *("decoder_input_ids", "qformer_input_ids", "input_shape_ids"),
    *("input_pronunciation_ids", "protein_input_ids", "protein_attention_mask"),
)


def placeholder(samples: Samples, medium: str) -> int | None:
    names = f"{medium}_token_id", f"{medium}_token_index", f"{medium}_placeholder_token_id"
    found = samples.setting(*names)
    return found if isinstance(found, int) else None


def default_length(samples: Samples) -> int:
    if samples.model.training and (factors := samples.setting("axial_pos_shape")):
        return int(math.prod(factors))  # Reformer trains on one length alone
    longest = getattr(samples.config.get_text_config(), "max_position_embeddings", None) or 0
    return min(_DEFAULT_TOKENS, longest) if longest > 0 else _DEFAULT_TOKENS


def _plain_token(samples: Samples) -> int:
    names = "pad_token_id", "bos_token_id", "eos_token_id", "image_token_id", "audio_token_id"
    special = [*samples.settings(*names)]
    return next(each for each in itertools.count(1) if each not in special)


def texts(samples: Samples, tokens: int, features: Mapping[str, int]) -> Iterator[Inputs]:
    """`features` has the number of placeholders that one sample needs for each medium."""
    placeholders = {medium: placeholder(samples, medium) for medium in features}
    yield (inputs := _text(samples, tokens, features, placeholders))
    if "attention_mask" in inputs and "decoder_input_ids" in inputs:
        # It may be the mask of a sound, and then the text is the decoder's.
        yield {name: inputs[name] for name in inputs.keys() - {"input_ids", "attention_mask"}}
    elif "attention_mask" in inputs:
        yield {name: inputs[name] for name in inputs.keys() - {"attention_mask"}}
    if "video" in features:
        as_images = placeholders | {"video": placeholder(samples, "image")}
        yield _text(samples, tokens, features, as_images)
    decoder = getattr(samples.config, "decoder_config", None)
    if codebooks := samples.setting("num_codebooks") or getattr(decoder, "num_channels", None):
        for name in sorted(inputs.keys() & {"input_ids", "decoder_input_ids"})[:1]:
            yield inputs | {name: inputs[name].repeat(codebooks, 1)}
            for count in (codebooks, codebooks + 1):
                yield inputs | {name: inputs[name][..., None].repeat(1, 1, count)}


def _text(
    samples: Samples, tokens: int, features: Mapping[str, int], placeholders: Mapping[str, Any]
) -> Inputs:
    batch, plain = samples.batch, _plain_token(samples)
    ids, types = [], []
    for medium, count in features.items():
        opening, closing = (
            samples.setting(f"{medium}_{side}_token_id", f"vision_{side}_token_id", default=plain)
            for side in ("start", "end")
        )
        ids += [plain, opening, *[placeholders[medium] or plain] * count, closing]
        types += [0, 0, *[_TOKEN_TYPES[medium]] * count, 0]
    length = len(ids) + tokens
    inputs = {name: samples.integers(batch, tokens, value=plain) for name in _OTHER_TOKENS}
    inputs["task_inputs"] = samples.integers(batch, samples.setting("task_seq_len", default=1))
    if "input_ids" in samples.accepted:
        inputs["input_ids"] = samples.integers(batch, length, value=plain)
        inputs["attention_mask"] = samples.integers(batch, length)
        inputs["bbox"] = samples.integers(batch, length, 4)
        if ids:
            inputs["input_ids"][:, : len(ids)] = torch.tensor(ids)
            kinds = samples.each(*types, *[0] * tokens)
            inputs["mm_token_type_ids"] = inputs["moe_mm_token_type_ids"] = kinds
            inputs["image_embeds_position_mask"] = (kinds == 1).long()
            if "mm_token_type_ids" not in samples.accepted:
                inputs["token_type_ids"] = (kinds == 1).long()
        if tiles := samples.setting("max_num_tiles"):
            inputs["cross_attention_mask"] = samples.integers(batch, length, 1, tiles)
        if "perceiver_embeddings" in samples.accepted:
            inputs["image_attention_mask"] = samples.integers(batch, length, 1)
    if samples.model.training:
        inputs["use_cache"] = False
    return samples.taken(**inputs)


def labels(samples: Samples, inputs: Mapping[str, Any], tokens: int) -> Inputs:
    """What makes the model compute its loss."""
    name, batch = type(samples.model).__name__, samples.batch
    pixels = inputs.get("pixel_values")
    if "return_loss" in samples.accepted and "labels" not in samples.accepted:
        return {"return_loss": True}
    # Some learn to speak in continuous latents, with a placeholder for each.
    if "labels_mask" in samples.accepted and "input_ids" in inputs:
        ids, count = inputs["input_ids"].clone(), (tokens + 1) // 2
        ids[:, -count - 1 :] = placeholder(samples, "audio_bos") or 0
        ids[:, -count:] = placeholder(samples, "audio_latent") or 0
        latents = samples.floats(batch, count, samples.setting("latent_dim", default=1))
        return {"input_ids": ids, "labels": latents, "labels_mask": samples.mask(batch, count)}
    if name.endswith(_LABEL_FOR_EACH_TOKEN):
        ids = inputs.get("decoder_input_ids", inputs.get("input_ids"))
        shape = (batch, min(tokens, 8)) if ids is None else ids.shape
        return samples.taken(labels=samples.integers(*shape, value=_plain_token(samples)))
    if name.endswith("Classification") and samples.config.num_labels > 1:
        return samples.taken(labels=samples.integers(batch))
    if name.endswith("ForSemanticSegmentation") and pixels is not None:
        return samples.taken(labels=samples.integers(batch, *pixels.shape[-2:]))
    if name.endswith("ForObjectDetection"):
        boxes = torch.empty(2, 4, device="meta")
        return samples.taken(labels=[{"class_labels": samples.integers(2), "boxes": boxes}] * batch)
    if pixels is not None and "mask_labels" in samples.accepted:
        masks = samples.floats(2, *pixels.shape[-2:])
        return {"mask_labels": [masks] * batch, "class_labels": [samples.integers(2)] * batch}
    return {}
