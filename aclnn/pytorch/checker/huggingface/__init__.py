"""A transformers model from its configuration alone: no weights, and no code from the hub."""

from __future__ import annotations

import os

from aclnn.dtypes import as_dtype
from aclnn.errors import AclnnError, brief, invalid
from aclnn.pytorch.checker.targets import Subject, described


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
    from aclnn.pytorch.checker.huggingface.building import build
    from aclnn.pytorch.checker.huggingface.fitting import with_inputs

    try:
        config = transformers.AutoConfig.from_pretrained(target, trust_remote_code=False)
        subject = with_inputs(build(config, dtype, attention).train(backward), batch, tokens)
    except AclnnError:
        raise
    except Exception as error:
        rule = (
            "must be package.module:function, a torch.export file, or a Hugging Face model that "
            "transformers can build without remote code"
        )
        raise invalid("target", rule, described(error)) from None
    if getattr(config, "quantization_config", None):
        note = "The configuration's quantisation was left out, and was not checked."
        return subject._replace(notes=(*subject.notes, note))
    return subject
