"""Whole engines on small random models, against transformers in fp32. vLLM's default engine sets the bound."""

import random
from itertools import count, cycle
from statistics import fmean, median

import pytest
import torch

from checkpoint import Checkpoint
from harness.engine import Engine, generate
from tiny_model import MODELS

pytestmark = pytest.mark.gpu

# Fewer requests than a graph has rows. Prompts lie on both sides of the absorbed limit, of a chunk and of index_topk.
PROMPT_LENGTHS = [2, 3, 17, 100, 300, 900, 3800]
NEW_TOKENS = 48
OTHERS = 20
ENGINE = {
    "max_model_len": 4096,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 1024,
    "kv_cache_memory_bytes": 1 << 28,
    "compilation_config": {"cudagraph_capture_sizes": [4, 8, 32, 256]},
    # DeepGEMM would compile for minutes.
    "linear_backend": "triton",
}
WORKER = {"worker_cls": "ridgeline.vllm.Worker"}
DENSE, SPARSE = ({"attention_backend": name} for name in ("RIDGELINE_MLA", "RIDGELINE_MLA_SPARSE"))
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 2}}
NGRAMS = {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}}
TWO_RANKS = {"tensor_parallel_size": 2}
SHARDED = TWO_RANKS | {"decode_context_parallel_size": 2}
ALL_PARTS = "attention in 3 layers, the MLP in 1 layer, experts in 2 layers"
THEIR_EXPERTS = {"enable_expert_parallel": True}
# The two engines do not generate all the same tokens, so their errors differ by chance too.
MARGIN = 1.15
MARGIN_OF_ONE_PROMPT = 1.6
MARGIN_OF_ONE_TOKEN = 2


def case(name, model, ours, both=None, fp8=False, gpus=1, runs=ALL_PARTS):
    return pytest.param(model, fp8, ours, both or {}, runs, id=name, marks=pytest.mark.gpu(count=gpus))


CASES = [
    case("worker-V3", "V3", WORKER),
    case("worker-V3-fp8-mtp", "V3", WORKER | MTP, {"kv_cache_dtype": "fp8"}, fp8=True),
    case("worker-V3.2", "V3.2", WORKER),
    case("worker-V3.2-fp8-mtp", "V3.2", WORKER | MTP, {"kv_cache_dtype": "fp8"}, fp8=True),
    case("worker-GLM-5-fp8", "GLM-5", WORKER, fp8=True),
    case("worker-V3-their-experts", "V3", WORKER, THEIR_EXPERTS, runs="attention in 3 layers, the MLP in 1 layer"),
    case("worker-V3.2-their-attention", "V3.2", WORKER, runs="the MLP in 1 layer, experts in 2 layers"),
    case("worker-V3-two-ranks", "V3", WORKER, TWO_RANKS, fp8=True, gpus=2),
    case("worker-V3.2-two-ranks", "V3.2", WORKER, TWO_RANKS, fp8=True, gpus=2),
    case("dense-ngrams", "V3", DENSE | NGRAMS),
    case("dense-fp8", "V3", DENSE | {"block_size": 32}, {"kv_cache_dtype": "fp8"}),
    case("dense-context-parallel", "V3", DENSE, SHARDED, gpus=2),
    case("sparse", "V3.2", SPARSE),
    case("sparse-fp8", "V3.2", SPARSE, {"kv_cache_dtype": "fp8"}),
    case("sparse-context-parallel", "V3.2", SPARSE, SHARDED, gpus=2),
]


def random_prompts(seed):
    generator = random.Random(seed)
    return [generator.choices(range(1024), k=length) for length in PROMPT_LENGTHS]


def serve(llm, temperature):
    """Preempts all requests midway, and then continues them from the prefix cache. Gives (prompt, tokens, logprobs)."""
    engine, step, steps = llm.llm_engine, llm.llm_engine.step, count()

    def preempting():
        if next(steps) == 12:
            assert engine.reset_prefix_cache(reset_running_requests=True)
        return step()

    engine.step = preempting
    prompts = random_prompts(1)
    first = generate(llm, prompts, NEW_TOKENS, OTHERS, temperature)
    longer = [prompt + tokens[:20] + [5] for prompt, (tokens, _) in zip(prompts, first, strict=True)]
    results = first + generate(llm, longer, NEW_TOKENS, OTHERS, temperature)
    return [(prompt, *result) for prompt, result in zip(prompts + longer, results, strict=True)]


def serve_twins(llm):
    """The second of two equal prompts finds the first one's pages in the prefix cache, in the step that fills them."""
    prompts = [random.Random(length).choices(range(1024), k=length) for length in range(200, 900, 100)]
    return [(prompt, *generate(llm, [prompt, prompt], 1, OTHERS)[1]) for prompt in prompts]


def backend_names(llm):
    def names(worker):
        layers = worker.vllm_config.compilation_config.static_forward_context.values()
        return {each.get_attn_backend().get_name() for each in layers if hasattr(each, "get_attn_backend")}

    return llm.collective_rpc(names)[0]


def parts(llm):
    return llm.collective_rpc("ridgeline_parts")[0]


def serve_losing_a_token(llm):
    """No prompt's first token is cached."""
    from dataclasses import replace

    from ridgeline.layers import AttentionBlock

    def losing(block, projected, step, *caches):
        attend(block, projected, replace(step, slots=step.slots.where(step.positions != 0, -1)), *caches)

    attend, AttentionBlock.attend = AttentionBlock.attend, losing
    return [(prompt, *generate(llm, [prompt], NEW_TOKENS, OTHERS)[0]) for prompt in random_prompts(2)]


def typical_errors(checkpoint, results):
    """For each length of prompt, the median over its tokens. A few take other experts, and would rule a mean."""
    errors = [[] for _ in PROMPT_LENGTHS]
    for own, (prompt, tokens, logprobs) in zip(cycle(errors), results):
        rights = checkpoint.logprobs(prompt + tokens[:-1])[-len(tokens) :].tolist()
        for right, options in zip(rights, logprobs, strict=True):
            own.append(fmean(abs(logprob - right[token]) for token, logprob in options.items()))
    return torch.tensor([median(own) for own in errors])


def is_as_close(errors, default_errors):
    print("errors:", errors, "by default:", default_errors)
    ratios = errors / default_errors
    return ratios.log().mean().exp() < MARGIN and ratios.max() < MARGIN_OF_ONE_PROMPT


@pytest.fixture(autouse=True)
def spawned_like_a_server(monkeypatch):
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")


@pytest.mark.parametrize(("model", "fp8", "ours", "both", "runs"), CASES)
def test_it_errs_no_more_than_the_default(tmp_path, monkeypatch, model, fp8, ours, both, runs):
    if "attention" not in runs:
        monkeypatch.setenv("VLLM_RELOAD_MODE", "direct")
    checkpoint = Checkpoint(tmp_path, MODELS[model], fp8)
    with (
        Engine(checkpoint.path, **ENGINE, **both, **ours) as engine,
        Engine(checkpoint.path, **ENGINE, **both, enforce_eager=True) as default,
    ):
        # Drafts are accepted only at a low one. At a high one the seed decides, so both take mostly the same tokens.
        temperature = 0.3 if "speculative_config" in ours else 2
        served = [each.submit(serve, temperature) for each in (engine, default)]
        errors, default_errors = (typical_errors(checkpoint, each.result()) for each in served)
        assert is_as_close(errors, default_errors)
        twins = engine.submit(serve_twins).result()
        assert typical_errors(checkpoint, twins).median() < MARGIN_OF_ONE_TOKEN * default_errors.max()
        if "worker_cls" in ours:
            assert engine.submit(parts).result().startswith(f"Ridgeline runs {runs}.")
        else:
            assert ours["attention_backend"] in engine.submit(backend_names).result()
        if ours == WORKER and runs == ALL_PARTS and not fp8:
            lost = typical_errors(checkpoint, engine.submit(serve_losing_a_token).result())
            assert not is_as_close(lost, default_errors)


def test_a_request_is_the_same_in_any_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    checkpoint, prompts = Checkpoint(tmp_path, MODELS["V3"] | {"first_k_dense_replace": 3}), random_prompts(1)[:-1]
    options = ENGINE | DENSE | {"enable_prefix_caching": False, "max_num_batched_tokens": 4096}
    with Engine(checkpoint.path, **options) as engine:
        together, alone = (engine.submit(generate, each, NEW_TOKENS).result() for each in (prompts, prompts[-1:]))
    assert alone == together[-1:]
