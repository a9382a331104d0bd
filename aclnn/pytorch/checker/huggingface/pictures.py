"""The forms in which models take images and videos, the likeliest first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch

from aclnn.pytorch.checker.huggingface.samples import Inputs, Samples

IMAGES = ("pixel_values", "pixel_values_images", "image_pixel_values", "flattened_patches", "image")
VIDEOS = ("pixel_values_videos",)
_VISION = ("Vision", "Visual", "Image", "Video", "ViT")
# Classifiers take the first. A detector needs more cells than it has queries.
_USUAL_SIDES = (224, 384, 512, 1536)


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else (size[-2:][0], size[-1])


class _Geometry:
    def __init__(self, samples: Samples) -> None:
        def setting(*names: str, default: Any) -> Any:
            return samples.setting(*names, default=default, about=_VISION)

        self.channels = setting("num_channels", "in_channels", "in_chans", default=3)
        self.patch = _pair(setting("patch_size", "spatial_patch_size", default=16))[0]
        self.merge = _pair(
            setting(
                *("spatial_merge_size", "merge_size", "pooling_kernel_size", "merge_kernel_size"),
                default=2,
            )
        )[0]
        self.depth = setting("temporal_patch_size", default=1)
        width = self.channels * self.patch**2
        # Of one patch, as a vector.
        self.widths = dict.fromkeys((*samples.first_width("patch_?emb"), self.depth * width, width))
        self.frames = setting("num_frames", "frames_per_clip", default=2)
        named = samples.settings(
            "image_size", "img_size", "max_img_size", "crop_size", about=_VISION
        )
        self.sizes = list(dict.fromkeys(map(_pair, (*filter(None, named), *_USUAL_SIDES))))


def images(samples: Samples, name: str) -> Iterator[Inputs]:
    geometry, batch = _Geometry(samples), samples.batch
    if {"image_grid_thw", "grid_thw", "image_grid_hw"} & samples.accepted.keys():
        for pixels, grid in _on_a_grid(samples, geometry, 1):
            merges = torch.full((batch,), geometry.merge)
            extra = {"merge_sizes": merges, "image_merge_sizes": merges}
            grids = {"image_grid_thw": grid, "grid_thw": grid, "image_grid_hw": grid[:, 1:]}
            yield samples.taken(**{name: pixels}, **grids, **extra)
    if "target_sizes" in samples.accepted:
        yield _in_one_row(samples, geometry, name, "target_sizes")
    if {"spatial_shapes", "image_position_ids", "pixel_position_ids"} & samples.accepted.keys():
        yield from _as_patches(samples, geometry, name)
    if name == "flattened_patches":
        # Each patch comes after its row and its column.
        width = samples.setting("patch_embed_hidden_size", default=max(geometry.widths)) + 2
        yield {name: samples.floats(batch, 64, width)}
    for size in geometry.sizes:
        picture = geometry.channels, *size
        if "aspect_ratio_ids" in samples.accepted:
            tiles = samples.setting("max_num_tiles", default=4)
            yield {
                name: samples.floats(batch, 1, tiles, *picture),
                "aspect_ratio_ids": samples.integers(batch, 1),
                "aspect_ratio_mask": samples.integers(batch, 1, tiles),
            }
        if pinpoints := samples.setting("image_grid_pinpoints"):
            # The whole image, and then its tiles.
            whole = min(pinpoints, key=math.prod)
            tiles = 1 + math.prod(whole) // math.prod(size)
            sizes = samples.taken(image_sizes=samples.each(*whole))
            yield {name: samples.floats(batch, tiles, *picture), **sizes}
        if "prompt_masks" in samples.accepted:  # an example goes above the image
            half = samples.floats(batch, geometry.channels, size[0] // 2, size[1])
            yield dict.fromkeys((name, "prompt_pixel_values", "prompt_masks"), half)
        extra = {}
        if "high_res_pixel_values" in samples.accepted:
            side = samples.config.high_res_vision_config.image_size
            extra["high_res_pixel_values"] = samples.floats(batch, geometry.channels, side, side)
        shapes = [picture, (geometry.frames, *picture), (1, *picture)]
        if samples.setting("num_frames") and "input_ids" not in samples.accepted:
            shapes.insert(0, shapes[1])
        for shape in dict.fromkeys(shapes):
            yield {name: samples.floats(batch, *shape), **extra}
            if "image_sizes" in samples.accepted:
                yield {name: samples.floats(batch, *shape), "image_sizes": samples.each(*size)}
        if "pixel_attention_mask" in samples.accepted:
            tiles = samples.floats(batch, 1, *picture)
            yield {name: tiles, "pixel_attention_mask": samples.mask(batch, 1)}
        if size == geometry.sizes[0]:
            cube = geometry.depth, geometry.patch, geometry.patch, geometry.channels
            yield {name: samples.floats(batch * 16, *cube)}
            for width, samples_axis in itertools.product(geometry.widths, ((batch,), ())):
                yield {name: samples.floats(*samples_axis, 64, width)}


def videos(samples: Samples, name: str) -> Iterator[Inputs]:
    geometry, batch = _Geometry(samples), samples.batch
    if "video_grid_thw" in samples.accepted:
        for frames in (1, 2):
            for pixels, grid in _on_a_grid(samples, geometry, frames):
                merges = torch.full((batch,), geometry.merge)
                yield samples.taken(**{name: pixels}, video_grid_thw=grid, video_merge_sizes=merges)
    if "target_sizes_videos" in samples.accepted:
        yield _in_one_row(samples, geometry, name, "target_sizes_videos")
    if "video_position_ids" in samples.accepted:
        for image in _as_patches(samples, geometry, "pixel_values"):
            pixels, positions = image["pixel_values"], image["image_position_ids"]
            yield samples.taken(
                **{name: pixels},
                video_position_ids=positions,
                num_frames_per_video=samples.integers(batch),
            )
            yield {name: pixels[:, None], "video_position_ids": positions[:, None]}
    for size in geometry.sizes[:2]:
        yield {name: samples.floats(batch, geometry.frames, geometry.channels, *size)}
        yield {name: samples.floats(batch * geometry.frames, geometry.channels, *size)}


def _on_a_grid(samples: Samples, geometry: _Geometry, frames: int) -> Iterator[tuple[Any, Any]]:
    """The patches of all the samples in one list, as Qwen-VL takes them."""
    side = 4 * geometry.merge
    grid, count = samples.each(frames, side, side), samples.batch * frames * side**2
    patch = geometry.channels, geometry.patch, geometry.patch
    yield from ((samples.floats(count, width), grid) for width in geometry.widths)
    yield samples.floats(count, *patch), grid
    yield samples.floats(1, count, *patch), grid
    yield samples.floats(samples.batch, count // samples.batch, max(geometry.widths)), grid
    block = geometry.merge * geometry.patch  # the grid may count merged patches
    yield samples.floats(count, block, block, geometry.channels), grid


def _in_one_row(samples: Samples, geometry: _Geometry, name: str, sizes: str) -> Inputs:
    """The patches of all the samples side by side, as MiniCPM takes them."""
    row = samples.floats(1, geometry.channels, geometry.patch, samples.batch * 64 * geometry.patch)
    return {name: row, sizes: samples.each(8, 8).int()}


def _as_patches(samples: Samples, geometry: _Geometry, name: str) -> Iterator[Inputs]:
    """A row of patches for each sample, with their places."""
    side, batch = 2 * geometry.merge, samples.batch
    places = torch.cartesian_prod(*[torch.arange(side)] * 2).flip(1).repeat(batch, 1, 1)
    for patch in (geometry.patch, geometry.patch * geometry.merge):
        yield samples.taken(
            **{name: samples.floats(batch, side**2, geometry.channels * patch**2)},
            spatial_shapes=samples.each(side, side),
            pixel_attention_mask=samples.integers(batch, side**2),
            image_position_ids=places,
            pixel_position_ids=places,
        )
