"""For each model type, a shallow configuration from its class's defaults, and a class to build."""

import copy
import importlib
import re

import transformers
from transformers.models.auto import configuration_auto, modeling_auto

from aclnn.pytorch.checker.huggingface.building import configurations
from tools.sweep.defaults import CLASSES, MENDED, complete

TYPES = sorted(configuration_auto.CONFIG_MAPPING_NAMES)
# The first of these tables that has a type gives its class, so that the usual head is checked too.
_HEADS = (
    *("MULTIMODAL_LM", "IMAGE_TEXT_TO_TEXT", "SPEECH_SEQ_2_SEQ", "SEQ_TO_SEQ_CAUSAL_LM"),
    *(
        "TEXT_TO_WAVEFORM",
        "CTC",
        "MASKED_LM",
        "CAUSAL_LM",
        "OBJECT_DETECTION",
        "ZERO_SHOT_OBJECT_DETECTION",
    ),
    *("UNIVERSAL_SEGMENTATION", "DEPTH_ESTIMATION", "ZERO_SHOT_IMAGE_CLASSIFICATION"),
    *("IMAGE_CLASSIFICATION", "SEMANTIC_SEGMENTATION", "VIDEO_CLASSIFICATION"),
    "AUDIO_CLASSIFICATION",
)
_TABLES = [
    *(getattr(modeling_auto, f"MODEL_FOR_{each}_MAPPING_NAMES") for each in _HEADS),
    modeling_auto.MODEL_MAPPING_NAMES,
    *(
        table
        for name, table in vars(modeling_auto).items()
        if name.endswith("_NAMES") and "MODEL" in name
    ),
]
_DEPTH = re.compile(
    r"(\w+_)?(num_hidden_layers|num_layers|(en|de)coder_layers|n_layers?)|depth|[lrx]_layers"
)
_DEPTH_OF_EACH_STAGE = ("depths", "num_block_repeats", "block_sizes", "stage_numb_of_layers")
# These name layers by their index.
_INDICES = re.compile(
    r"out_indices|_out_indices|\w*(layers?|block|visual)_(indices|indexes|ids?|index)"
    r"|backbone_out_indices|global_attn_indexes|intermediate_hook_ids"
    r"|(cross_attention|extract)_layers|(vision_)?feature_layer"
)


def class_name(model_type):
    """None for a type that no auto class knows, as is usual for a part of another type."""
    for table in _TABLES:
        if names := table.get(model_type):
            return names if isinstance(names, str) else names[0]
    return None


def own_class(model_type):
    """The name of the first public class that such a type configures."""
    kind = transformers.CONFIG_MAPPING[model_type]
    package = importlib.import_module(kind.__module__.rpartition(".")[0])
    for name in package.__all__:
        is_model = not re.search("^[a-z]|PreTrained|Config|Processor|Tokenizer|Extractor", name)
        if is_model and getattr(getattr(package, name), "config_class", None) is kind:
            return name
    return None


def default(model_type):
    config = transformers.CONFIG_MAPPING[model_type](**copy.deepcopy(MENDED.get(model_type, {})))
    name = CLASSES.get(model_type) or class_name(model_type) or own_class(model_type)
    if name is None:
        raise LookupError("transformers has no public model class for this type")
    for each in configurations(config):
        complete(each)
    config.architectures = [name]
    return config


def shallow(config, layers):
    """A copy with this many layers in each stack, or with one of each kind if that takes more."""
    config = copy.deepcopy(config)
    indexed = any(_indices(each) for each in configurations(config))
    for each in configurations(config):
        for name, value in list(vars(each).items()):
            if name in _DEPTH_OF_EACH_STAGE and isinstance(value, list | tuple) and not indexed:
                vars(each)[name] = type(value)(min(depth, layers) for depth in value)
            elif value == len(vars(each).get("depths") or ()):
                continue  # it counts stages
            elif _DEPTH.fullmatch(name) and type(value) is int and value > layers:
                _shorten(each, name, layers)
    return config


def _indices(config):
    """The fields that name some of a plain stack's layers."""
    if any(hasattr(config, name) for name in _DEPTH_OF_EACH_STAGE):
        return {}
    return {
        name: value
        for name, value in vars(config).items()
        if _INDICES.fullmatch(name) and isinstance(value, list | tuple) and value
        if all(type(each) is int and each >= 0 for each in value)
    }


def _shorten(config, field, layers):
    fields = vars(config)
    depth = fields[field]
    indices = _indices(config)
    for_each_layer = {
        name: value
        for name, value in fields.items()
        if isinstance(value, list | tuple) and len(value) == depth and name not in indices
        if re.search("layer|type|block|window|ratio", name)
    }
    kinds = {}
    for index in range(depth):
        kinds.setdefault(repr([each[index] for each in for_each_layer.values()]), index)
    named = {each for value in indices.values() for each in value if each < depth}
    kept = {*list(kinds.values())[:4], *named}
    kept = sorted(
        [*kept, *[each for each in range(depth) if each not in kept][: max(layers - len(kept), 0)]]
    )
    if "stage_names" in fields:
        # A backbone counts its stem as stage 0, and its users keep the names of the others.
        if len(fields["_out_indices"]) > 1 and max(fields["_out_indices"]) > layers:
            return
        fields[field], fields["stage_names"] = layers, fields["stage_names"][: layers + 1]
        if max(fields["_out_indices"]) > layers:
            fields["_out_indices"], fields["_out_features"] = [layers], fields["stage_names"][-1:]
        return
    fields[field] = len(kept)
    for name, value in for_each_layer.items():
        fields[name] = type(value)(value[index] for index in kept)
    for name, value in indices.items():
        fields[name] = type(value)(
            kept.index(each) if each in kept else len(kept) for each in value
        )
    # These count layers from one end of the stack.
    for name in ("first_k_dense_replace", "num_dense_layers", "num_blocks"):
        if type(fields.get(name)) is int:
            fields[name] = min(fields[name], 1)
