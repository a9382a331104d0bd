"""What has to be added to a class's defaults, where those alone describe no model that can run.

Some leave a size as None. Others join parts whose defaults come from different checkpoints.
"""


def _rope(*section, **others):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(section), **others}
    return {"rope_parameters": rope}


def _stages(backbone, *stages):
    names = [f"stage{each}" for each in stages]
    return {"backbone_config": {"model_type": backbone, "out_features": names}}


_DECODER = {"is_decoder": True, "add_cross_attention": True}
_SIGLIP = {"vision_config": {"image_size": 896, "patch_size": 14}}
_GLM = _rope(8, 12, 12, partial_rotary_factor=0.5)
_GLM_MOE = {**_GLM, "head_dim": 128}
_COMPASS = {
    "rope_parameters": dict.fromkeys(
        ("full_attention", "sliding_attention"), _rope(24, 20, 20)["rope_parameters"]
    )
}
_INDEXER = {
    **{"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256},
    **{"indexer_budget": 2048, "indexer_compress_ratio": 4},
}
_MUSIC = {
    "text_encoder": {"model_type": "t5"},
    "audio_encoder": {"model_type": "encodec"},
    "decoder": {},
}
_FORECAST = {"prediction_length": 24, "num_time_features": 2}
_TOWERS = {"vision_config": {}, "audio_config": {}}
_PYRAMID = {
    "scale_factor_list": [1, 2, 4, 8],
    "kernel_list": [3, 2, 2],
    "intraclass_block_config": {
        "reduce_channel": [1, 1, 0],
        "return_channel": [1, 1, 0],
        **{
            f"{way}_{name}": [kernel, [1, 1], [each // 2 for each in kernel]]
            for name, side in (("longratio", 7), ("midratio", 5), ("shortratio", 3))
            for way, kernel in (
                ("vertical_long_to_small_conv", [side, 1]),
                ("horizontal_small_to_long_conv", [1, side]),
                ("symmetric_conv_long", [side, side]),
            )
        },
    },
}

# Where the usual head skips part of the model, or has no defaults.
CLASSES = {"vjepa2": "VJEPA2Model", "sapiens2": "Sapiens2Model"}
# The arguments of a type's configuration class.
MENDED = {
    "encoder-decoder": {
        "encoder": {"model_type": "bert"},
        "decoder": {"model_type": "bert", **_DECODER},
    },
    "vision-encoder-decoder": {
        "encoder": {"model_type": "vit"},
        "decoder": {"model_type": "trocr", **_DECODER},
    },
    "speech-encoder-decoder": {
        "encoder": {"model_type": "wav2vec2"},
        "decoder": {"model_type": "bert", **_DECODER},
    },
    "vision-text-dual-encoder": {
        "vision_config": {"model_type": "vit"},
        "text_config": {"model_type": "bert"},
    },
    **dict.fromkeys(("musicgen", "musicgen_melody"), _MUSIC),
    # By default these take their backbone from timm.
    **dict.fromkeys(
        ("detr", "table-transformer", "conditional_detr", "dab-detr"), _stages("resnet", 4)
    ),
    "deformable_detr": _stages("resnet", 2, 3, 4),
    **dict.fromkeys(("autoformer", "informer", "time_series_transformer"), _FORECAST),
    **dict.fromkeys(("gemma3", "shieldgemma2"), _SIGLIP),
    **dict.fromkeys(("gemma4", "gemma4_unified"), _TOWERS),
    **{name: {"text_config": _GLM} for name in ("glm4v", "glm46v", "glmga", "glm_image")},
    **dict.fromkeys(("glm4v_text", "glm_image_text"), _GLM),
    "glm4v_moe": {"text_config": _GLM_MOE},
    "glm4v_moe_text": _GLM_MOE,
    "cohere_compass": {"text_config": _COMPASS},
    "cohere_compass_text": _COMPASS,
    "qwen4_exp": {"text_config": _INDEXER},
    "qwen4_exp_text": _INDEXER,
    **dict.fromkeys(("pp_ocrv5_server_det", "pp_ocrv6_medium_det"), _PYRAMID),
    # These decode in a loop inside their forward pass, 500 times by default.
    **{name: {"max_text_length": 4} for name in ("slanet", "slanext")},
    "aria": {"vision_config": {"image_size": 980, "patch_size": 14}},
    "aya_vision": {"vision_config": {"image_size": 364, "patch_size": 14}},
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 11, "IMGIMGBZ": 12}},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8},
        "ffn_config": {"hidden_size": 2048},
    },
    "deepseek_ocr2": {
        "text_config": {"mlp_layer_types": ["dense"] + ["sparse"] * 31},
        "vision_config": {"encoder_config": {"hidden_size": 896}},
    },
    "diffusion_gemma": {
        "text_config": {"num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 512},
        "vision_config": {"model_type": "gemma4_vision"},
    },
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1},
    "emu3": {"vocabulary_map": {"<image>": 11, "<|extra_200|>": 12, "<|visual token 000000|>": 13}},
    "hunyuan_vl": {"text_config": _rope(16, 16, 16, 16)},
    "hunyuan_vl_text": _rope(16, 16, 16, 16),
    "esm": {"vocab_size": 33, "pad_token_id": 1, "position_embedding_type": "rotary"},
    "granite4_vision": {
        "vision_config": {"image_size": 336, "patch_size": 14},
        "downsample_rate": "4/8",
        "deepstack_layer_map": [[-1, 0]],
    },
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 16},
    "janus": {"text_config": {"model_type": "llama", "hidden_size": 2048}},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "llama4": {"vision_config": {"hidden_size": 1408, "vision_output_dim": 4096}},
    "lw_detr": {"projector_scale_factors": [1.0]},
    **{name: {"vision_config": {"image_size": 512}} for name in ("modernvbert", "ultravbert")},
    **{
        name: {"insert_layer_id": 0, "downsample_mode": "16x"}
        for name in ("minicpm_ocr", "minicpmv4_6", "minicpmv4_7")
    },
    "qwen3_omni_moe_thinker": {"text_config": {"num_attention_heads": 16}},
    "qwen3_omni_moe_text": {"num_attention_heads": 16},
    "uvdoc": _stages("uvdoc_backbone", *range(1, 7)),
    "xmod": {"default_language": "en_XX"},
    "step3p7": {"text_config": {"sliding_window": 512}},
    "t5gemma2": {"encoder": _SIGLIP},
    "vitmatte": {
        "backbone_config": {"model_type": "vitdet", "num_channels": 4, "hidden_size": 384},
        "convstream_hidden_sizes": [48, 96, 192],
        "fusion_hidden_sizes": [256, 128, 64, 32],
    },
    "colmodernvbert": {"vlm_config": {"vision_config": {"image_size": 512}}},
    "moonshine_streaming": {"num_key_value_heads": 8},
    "ovis2": {"hidden_size": 4096},
    "pp_doclayout_v2": {"class_thresholds": [0.5] * 2, "class_order": [0, 1]},
    "qwen3_asr": {"audio_config": {"output_dim": 2048}},
    "qwen3_vl": {"vision_config": {"deepstack_visual_indexes": [0]}},
    "qwen3_vl_moe": {"vision_config": {"deepstack_visual_indexes": [0]}},
}
# For fields that a class leaves as None, though its model reads them.
_FILLED = {
    "num_experts_per_tok": 2,
    "vocab_size": 1024,
    **dict.fromkeys(("image_token_id", "image_token_index"), 11),
    **dict.fromkeys(("video_token_id", "video_token_index"), 12),
    "audio_token_id": 13,
}


def complete(config):
    """Of one part, in place."""
    fields = vars(config)
    fields |= {name: value for name, value in _FILLED.items() if fields.get(name, 0) is None}
    if heads := fields.get("num_attention_heads"):
        if fields.get("num_key_value_heads", 0) is None:
            config.num_key_value_heads = heads
        if fields.get("head_dim", 0) is None and isinstance(heads, int):
            config.head_dim = config.hidden_size // heads
    vision, text = fields.get("vision_config"), fields.get("text_config")
    if vision is not None and text is not None:
        for name in vars(vision).keys() & {"out_hidden_size", "text_hidden_size"}:
            setattr(vision, name, text.hidden_size)
        if config.model_type == "qwen2_vl":
            vision.hidden_size = text.hidden_size
        if config.model_type == "paligemma":
            vision.projection_dim = text.hidden_size
    encoder, projector = fields.get("encoder_config"), fields.get("projector_config")
    if encoder is not None and projector is not None and hasattr(encoder, "hidden_dim"):
        projector.encoder_hidden_size = encoder.hidden_dim
