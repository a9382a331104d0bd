"""The jobs that the GPU benchmark times, and their executors."""

import functools
import itertools
import re

import torch
from torch.nn import functional

import aclnn
from benchmarks import jobs
from benchmarks.window_jobs import window_jobs
from examples import mobilevlm


def lookup_jobs(tokens, width, dtype):
    table, maps = torch.randn(2 * tokens, width).to(dtype), torch.randn(tokens, 64, 64).to(dtype)
    indices = torch.randint(len(table), (tokens,))
    yield jobs.job("embedding", (table, indices), lambda x, rows: functional.embedding(rows, x))
    yield jobs.job("constant_pad_nd", (maps, (1,) * 4), lambda x: functional.pad(x, (1,) * 4))


def narrow_jobs(tokens, width, dtype):
    """Shapes with too few rows or columns to give each multiprocessor one."""
    x = torch.randn(tokens, width).to(dtype)
    yield jobs.job("softmax columns", (x, 0), lambda x: x.softmax(0))
    yield jobs.job("softmax 16 rows", (x.view(16, -1), -1), lambda x: x.softmax(-1))
    yield jobs.job("reduce_sum 16 columns", (x.view(-1, 16), [0]), lambda x: x.sum(0))


def few_row_jobs(columns, width, dtype):
    weight, scale = torch.randn(columns, width).to(dtype).T, torch.rand(columns).to(dtype)
    codes = torch.randint(-128, 128, (width, columns), dtype=torch.int8)
    for name, rows in (("1 row", 1), ("8 rows", 8)):
        x = torch.randn(rows, width).to(dtype)
        yield jobs.job(f"matmul {name}", (x, weight), torch.matmul)
        yield jobs.job(
            f"weight_quant_batch_matmul {name}",
            (x, codes, scale),
            lambda x, codes, scale: x @ (codes * scale),
        )


def product_jobs(tokens, width, dtype):
    def normal(*shape):
        return torch.randn(shape).to(dtype)

    x, weight = normal(tokens // 8, width), normal(width, width)
    yield jobs.job("matmul", (x, weight), torch.matmul)
    yield jobs.job("addmm", (normal(width), x, weight.T), torch.addmm)
    tensors = normal(tokens // 256, 64, 56, 56), normal(64, 64, 3, 3), normal(64)
    yield jobs.job("convolution", (*tensors, 1, 1), lambda *each: functional.conv2d(*each, 1, 1))
    for name, (_, module_type) in mobilevlm.PROJECTORS.items():
        module, arguments = mobilevlm.random_case(module_type, width // 2, dtype, x.device)
        yield jobs.job(name, arguments, lambda patches, *_, module=module: module(patches))


def chosen_jobs(pattern, tokens, width, device):
    for dtype in (torch.bfloat16, torch.float32):
        with torch.device(device):
            every = itertools.chain(
                [jobs.glu_backward(tokens, width, dtype)],
                jobs.transformer_jobs((tokens, width), dtype),
                narrow_jobs(tokens, width, dtype),
                lookup_jobs(tokens, width, dtype),
                window_jobs((tokens // 256, width // 16, 56, 56), dtype),
                few_row_jobs(tokens, width, dtype),
                product_jobs(tokens, width, dtype),
            )
            chosen = [job for job in every if re.fullmatch(pattern, job.name)]
        yield from ((job, str(dtype).removeprefix("torch.")) for job in chosen)


def planned(job):
    """Phase 2, checked against PyTorch, and the bytes that the job has to move."""
    projector = mobilevlm.PROJECTORS.get(job.operator)
    operator = projector[0] if projector else aclnn.operators[job.operator]
    tensors = jobs.tensors_of(job.arguments)
    expected = jobs.as_list(job.eager(*tensors))[0].clone()
    result = operator(*job.arguments)
    outputs = {name: each for (name, _), each in zip(operator._outputs, jobs.as_list(result))}
    if isinstance(result, list):
        outputs = {"out": result}
    elif job.name.endswith("nhwc") and result.ndim == 4:
        result = result.contiguous(memory_format=torch.channels_last)
        outputs = dict.fromkeys(outputs, result)
    named = {} if job.operator.startswith("inplace") else outputs
    size, executor = operator.get_workspace_size(*job.arguments, **named)
    workspace = aclnn.empty_workspace(executor) if size else None
    run = functools.partial(operator.run, workspace, executor)
    first = jobs.as_list(result)[0].zero_()
    run()
    # Loose, as it only guards against timing the wrong job. The tests check accuracy.
    error = (first.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-6)
    if not error < 0.05:
        raise ArithmeticError(f"aclnn's {job.name} disagrees with PyTorch, by {error:.1e}")
    whole = sum({id(each): each.nbytes for each in (*tensors, *jobs.as_list(result))}.values())
    # Less where a tensor is read only in part, as a table is.
    return run, min(whole, sum(launch.bytes_moved for launch in executor.plan.launches))
