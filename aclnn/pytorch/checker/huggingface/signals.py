"""The forms in which models take sounds and time series, the likeliest first."""

from __future__ import annotations

from collections.abc import Iterator

from aclnn.pytorch.checker.huggingface.samples import Inputs, Samples

SOUNDS = ("input_features", "input_values", "audio_input_features", "audio_mel", "inputs")
SERIES = ("past_values",)
_AUDIO = ("Audio", "Speech", "Whisper", "Encoder")
SAMPLES = 9600  # whole frames for the usual codecs
_FRAMES = 200
_WHISPERS_FRAMES = 3000
_BINS = (
    "num_chroma",
    *("num_mel_bins", "feature_projection_input_dim", "input_feat_size", "input_feat_per_channel"),
    *("feature_size", "n_mels", "input_dim", "input_size", "mel_dim"),
)


def sounds(samples: Samples, name: str) -> Iterator[Inputs]:
    forms = [_waves(samples, name), _spectrograms(samples, name)]
    is_spectrogram = name.endswith(("features", "mel")) or samples.setting("frequency_stride")
    for form in forms[:: -1 if is_spectrogram else 1]:
        yield from form


def _waves(samples: Samples, name: str) -> Iterator[Inputs]:
    batch, hop = samples.batch, samples.setting("hop_length", default=1)
    length = -(-SAMPLES // hop) * hop if isinstance(hop, int) else SAMPLES
    channels = samples.setting("audio_channels", default=1)
    for shape in ((length,), (channels, length)):
        yield {name: samples.floats(batch, *shape)}
    mask = samples.integers(batch, length)
    if masks := samples.taken(padding_mask=mask, input_values_mask=mask):
        for shape in ((length,), (channels, length)):
            yield {name: samples.floats(batch, *shape), **masks}


def _spectrograms(samples: Samples, name: str) -> Iterator[Inputs]:
    batch = samples.batch
    named = [each for each in samples.settings(*_BINS, about=_AUDIO) if isinstance(each, int)]
    # Whisper's encoder takes one length alone, and so does AST.
    frames = 2 * samples.setting("max_source_positions", default=_FRAMES // 2, about=_AUDIO)
    frames = frames if frames <= _WHISPERS_FRAMES else _FRAMES
    if samples.setting("frequency_stride"):
        frames = samples.config.max_length
    # A codec with a semantic encoder takes the sound in both forms.
    both = name == "input_features" and samples.needs("input_values")
    waves = {"input_values": samples.floats(batch, 1, 320 * frames)} if both else {}
    for bins in dict.fromkeys(
        (
            *named[:1],
            *samples.first_width("audio|encoder|^input"),
            *samples.first_width("subsampl"),
            *named[1:2],
            128,
            80,
        )
    ):
        mask = samples.mask(batch, frames)
        masks = samples.taken(input_features_mask=mask, feature_attention_mask=mask.long())
        masks |= samples.taken(audio_mel_mask=~mask)
        if masks and not both:
            masks |= samples.taken(padding_mask=samples.integers(batch, 160 * frames))
        masks |= samples.taken(chunk_sample_lengths=samples.integers(batch, value=160 * frames))
        if "is_longer" in samples.accepted:
            fused = samples.setting("enable_fusion")
            spectrogram = samples.floats(batch, 4 if fused else 1, 1001, bins)
            yield {name: spectrogram, "is_longer": samples.mask(batch, 1)}
        for shape in ((bins, frames), (frames, bins)):
            yield {name: samples.floats(batch, *shape), **masks, **waves}
        if masks:  # it may be a mask of the tower's results
            yield {name: samples.floats(batch, frames, bins), **waves}


def series(samples: Samples, name: str) -> Iterator[Inputs]:
    batch, config = samples.batch, samples.config
    past = samples.setting("context_length", default=64) + max(
        samples.setting("lags_sequence", default=[0])
    )
    if "past_time_features" in samples.accepted:
        future, features = config.prediction_length, config.num_time_features
        width = (config.input_size,) * (config.input_size > 1)
        inputs = samples.taken(
            past_values=samples.floats(batch, past, *width),
            past_observed_mask=samples.floats(batch, past, *width),
            past_time_features=samples.floats(batch, past, features),
            future_values=samples.floats(batch, future, *width),
            future_time_features=samples.floats(batch, future, features),
        )
        if count := config.num_static_categorical_features:
            inputs["static_categorical_features"] = samples.integers(batch, count, value=0)
        if count := config.num_static_real_features:
            inputs["static_real_features"] = samples.floats(batch, count)
        yield inputs
    if channels := samples.setting("num_input_channels"):
        yield {name: samples.floats(batch, past, channels)}
    padding = samples.floats(batch, past)
    for freq in (samples.integers(batch), samples.integers(batch, 1)):
        extra = samples.taken(freq=freq, past_values_padding=padding)
        yield {name: samples.floats(batch, past), **extra}
