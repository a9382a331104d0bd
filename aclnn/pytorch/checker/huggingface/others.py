"""The inputs that only a few families take, beside their text, images or sound."""

from __future__ import annotations

from aclnn.pytorch.checker.huggingface.samples import Inputs, Samples

_STEPS = 8


def others(samples: Samples, tokens: int) -> Inputs:
    batch, accepted, floats = samples.batch, samples.accepted, samples.floats

    def setting(name: str) -> int:
        return int(samples.setting(name, default=1))

    inputs: Inputs = {}
    if "input_boxes" in accepted:  # what a model of segmentation is asked to find
        side = samples.setting("image_embedding_size", default=64) * 4
        inputs |= {
            "input_points": floats(batch, 1, 1, 2),
            "input_labels": samples.integers(batch, 1, 1),
            "input_boxes": floats(batch, 1, 4),
            "input_boxes_labels": samples.integers(batch, 1),
            "input_masks": floats(batch, 1, side, side),
        }
    if "visual_feats" in accepted:  # a detector's regions
        inputs["visual_feats"] = floats(batch, _STEPS, setting("visual_feat_dim"))
        inputs["visual_pos"] = floats(batch, _STEPS, setting("visual_pos_dim"))
    if "visual_embeds" in accepted:
        inputs["visual_embeds"] = floats(batch, _STEPS, setting("visual_embedding_dim"))
    if "returns_to_go" in accepted:  # an episode
        inputs |= {
            "states": floats(batch, _STEPS, setting("state_dim")),
            "actions": floats(batch, _STEPS, setting("act_dim")),
            "returns_to_go": floats(batch, _STEPS, 1),
            "timesteps": samples.integers(batch, _STEPS),
        }
    elif "actions" in accepted:  # a robot's
        inputs["state"] = floats(batch, setting("max_state_dim"))
        inputs["actions"] = floats(batch, setting("chunk_size"), setting("max_action_dim"))
    if "duration_labels" in accepted and samples.model.training:  # the speech to be learnt
        inputs |= {
            "duration_labels": samples.integers(batch, tokens),
            "spectrogram_labels": floats(batch, tokens, setting("num_mel_bins")),
            "pitch_labels": floats(batch, tokens, 1),
            "energy_labels": floats(batch, tokens, 1),
        }
    return samples.taken(**inputs)
