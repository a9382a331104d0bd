"""What each contestant does with a model. A job is a function of the model's name and a contestant.

It gives a step: a function that makes one call, and returns a tensor to check against eager mode's.
"""

import contextlib
import io
import os
import tempfile

import torch

from benchmarks.networks import NETWORKS

PROMPT, NEW_TOKENS = 32, 32


def _built(name, dtype=torch.float32):
    torch.manual_seed(0)
    model, inputs = NETWORKS[name]()
    return model.to(dtype), [
        each.to(dtype) if each.is_floating_point() else each for each in inputs
    ]


def _compiled(function, contestant, *, dynamic=False, **options):
    """Each is compiled before the next is made, so Inductor's setting reaches no other."""
    if contestant == "eager":
        return function
    is_ours = contestant.startswith("aclnn")
    torch._inductor.config.freezing = not is_ours and options.get("freeze", False)
    backend = {"backend": "aclnn", "options": options} if is_ours else {}
    return torch.compile(function, dynamic=dynamic, isolate_recompiles=True, **backend)


def _onnx_runtime(model, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a run, and would take the others' cores between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = os.path.join(folder, "model.onnx")
        torch.onnx.export(model, tuple(inputs), path, dynamo=True, external_data=False)
        session = onnxruntime.InferenceSession(path, options)
    feed = {port.name: each.numpy() for port, each in zip(session.get_inputs(), inputs)}
    return lambda: torch.from_numpy(session.run(None, feed)[0])


def inference(name, contestant, dtype=torch.float32, **options):
    model, inputs = _built(name, dtype)
    if contestant == "onnxruntime":
        return _onnx_runtime(model.eval(), inputs)
    function = _compiled(model.eval(), contestant, **{"freeze": True, **options})
    return torch.no_grad()(lambda: function(*inputs))


def unfrozen(name, contestant):
    return inference(name, contestant, freeze=False)


def bfloat16(name, contestant):
    """As on a processor without instructions for it, which are hidden from PyTorch."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"
    return inference(name, contestant, torch.bfloat16, everything=True)


def generate(name, contestant):
    """transformers' own loop. Eager mode gets the growing cache, which is its faster one."""
    module, (tokens, _) = _built(name)
    model, tokens = module.model.eval(), tokens[:, :PROMPT]
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    grows = contestant in ("eager", "aclnn growing")
    options["cache_implementation"] = "dynamic" if grows else "static"
    model.forward = _compiled(
        model.forward, contestant, dynamic=None if grows else False, freeze=True
    )
    mask = torch.ones_like(tokens)
    return lambda: model.generate(tokens, attention_mask=mask, **options).float()


def sentences(name, contestant):
    """Five lengths in turn. "aclnn fixed" compiles a graph for each of them."""
    model, _ = _built(name)
    batches = [(torch.randint(999, (1, n)), torch.ones(1, n).long()) for n in (9, 14, 23, 31, 47)]
    function = _compiled(model.eval(), contestant, dynamic=contestant == "aclnn", freeze=True)
    return torch.no_grad()(lambda: torch.cat([function(*each) for each in batches], 1))


def _optimizer_step(model, contestant):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    return _compiled(lambda: optimizer.step(), contestant)


def training(name, contestant):
    """Forward, backward and AdamW. It returns the gradients."""
    model, inputs = _built(name)
    forward = _compiled(model.train(), contestant)
    update, cotangent = _optimizer_step(model, contestant), []

    def step():
        model.zero_grad()
        result = forward(*inputs)
        if not cotangent:
            generator = torch.Generator().manual_seed(1)
            cotangent.append(torch.randn(result.shape, generator=generator))
        result.backward(cotangent)
        update()
        return [each.grad for each in model.parameters() if each.grad is not None]

    return step


def adamw(name, contestant):
    model, _ = _built(name)
    for each in model.parameters():
        each.grad = torch.randn_like(each)
    update = _optimizer_step(model, contestant)
    return lambda: (update(), [each.detach() for each in model.parameters()])[1]
