"""Threads, forks and Ctrl-C while a model generates text, and its memory over many tokens.

ACLNN_TEST_EFFORT=20 makes each test twenty times as long.
"""

import sys

import pytest
import torch

from tests.support.junk import EFFORT
from tests.support.programs import run

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they fork, and set timers")

PROMPT, NEW_TOKENS = [5, 17, 3, 80, 41], 12
# Wide enough that threads share the products, and deep enough to be planned in segments.
SIZES = {
    **{"vocab_size": 96, "hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 4},
    **{"num_attention_heads": 4, "num_key_value_heads": 2},
}


@pytest.fixture(scope="module")
def set_up(tmp_path_factory):
    """The start of a program, in which `TOKENS` are the ones that transformers generates."""
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).requires_grad_(False)
    for name, each in model.named_parameters():
        each.copy_(torch.randn_like(each) / 8 + ("norm" in name))
    model.save_pretrained(folder := tmp_path_factory.mktemp("llama"))
    model, text = model.double(), list(PROMPT)
    for _ in range(NEW_TOKENS):
        text.append(int(model(torch.tensor([text])).logits[0, -1].argmax()))
    assert len(set(text[len(PROMPT) :])) > NEW_TOKENS // 2
    return f"""
        import faulthandler, gc, os, random, signal, sys, threading, time
        from concurrent.futures import ThreadPoolExecutor
        import aclnn
        from examples import llama
        faulthandler.dump_traceback_later(280, exit=True)
        EFFORT, PROMPT, TOKENS = {EFFORT}, {PROMPT}, {text[len(PROMPT) :]}
        def new_model(capacity=len(PROMPT) + len(TOKENS) - 1):
            return llama.Model(llama.Checkpoint({str(folder)!r}), capacity)
        def check(model):
            assert list(model.generate(PROMPT)) == TOKENS
    """


def test_threads_plan_and_decode_at_once(set_up):
    program = """
        sys.setswitchinterval(1e-5)
        def work(_):
            model = new_model()
            for turn in range(3 * EFFORT):
                check(model)
                if turn % 2:
                    model.steps.clear()
        with ThreadPoolExecutor(3) as callers:
            print(len(list(callers.map(work, range(3)))))
    """
    assert run(set_up, program, ACLNN_NUM_THREADS=3) == "3"


def test_a_child_continues_a_text_though_other_threads_were_decoding(set_up):
    program = """
        threading.excepthook = lambda caught: (print(caught, file=sys.stderr), os._exit(1))
        def forever(model):
            while True:
                check(model)
        mine, *others = (new_model() for _ in range(3))
        check(mine)
        for each in others:
            threading.Thread(target=forever, args=[each], daemon=True).start()
        for seed in range(6 * EFFORT):
            text = mine.generate(PROMPT)
            start = [next(text) for _ in range(1 + seed % 8)]
            if (child := os.fork()) == 0:
                signal.alarm(200)
                check(others[0])  # whose thread may have been in the middle of a step
                os._exit(int([*start, *text] != TOKENS))
            assert [*start, *text] == TOKENS
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run(set_up, program, ACLNN_NUM_THREADS=2) == "done"


def test_a_step_that_ctrl_c_has_stopped_can_be_taken_again(set_up):
    program = """
        model, choose, interrupts = new_model(), random.Random(0), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        def step(tokens, start):
            global interrupts
            delay = choose.uniform(1e-5, 3e-4)
            while True:  # with ever more time, so that a first call's planning is stopped too
                try:
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    logits = model.forward(tokens, start)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    return int(logits.argmax())
                except KeyboardInterrupt:
                    interrupts, delay = interrupts + 1, delay * choose.uniform(1, 2)
        while interrupts < 100 * EFFORT:
            text = [step(PROMPT, 0)]
            while len(text) < len(TOKENS):
                text.append(step(text[-1:], len(PROMPT) + len(text) - 1))
            assert text == TOKENS
            if choose.random() < 0.2:
                model.steps.clear()
        # A lock that was left held would stop any thread but this one.
        with ThreadPoolExecutor(1) as other:
            other.submit(lambda: check(new_model())).result()
        print("done")
    """
    assert run(set_up, program, ACLNN_NUM_THREADS=2) == "done"


def test_more_tokens_take_no_more_kernels_plans_or_objects(set_up):
    program = """
        from aclnn.lru import LruCache
        text = new_model(600 * EFFORT).generate(PROMPT, temperature=1, seed=0)
        def after(count):
            for _ in range(count):
                next(text)
            gc.collect()
            cached = sum(len(each) for each in gc.get_objects() if type(each) is LruCache)
            info = aclnn.cache_info()
            return sys.getallocatedblocks(), cached, info.kernels_compiled + info.kernels_loaded
        (blocks, *before), (later_blocks, *later) = after(20), after(500 * EFFORT)
        print(before == later, later_blocks - blocks < 50)
    """
    assert run(set_up, program, ACLNN_NUM_THREADS=1) == "True True"
