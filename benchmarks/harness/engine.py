"""A vLLM engine in a process of its own, and what the benchmark of a step asks of it."""

import multiprocessing
import os
import random
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import count
from typing import Any, NamedTuple, TypeAlias, TypeVar

Llm: TypeAlias = Any
_Result = TypeVar("_Result")
_SETTLING_STEPS = 4
_llm: Llm = None
_numbers = count()
_running: list[str] = []


def _start(model: str, options: dict[str, Any]) -> None:
    global _llm
    # The profiler must be in the process that launches, and a second process would keep this one from ending.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM

    from . import random_weights

    random_weights.register()
    # Engines share the card, so each is given its cache's size.
    _llm = LLM(model, skip_tokenizer_init=True, gpu_memory_utilization=0.02, **options)


def _apply(function: Callable[..., _Result], *arguments: object) -> _Result:
    return function(_llm, *arguments)


def _stop(llm: Llm) -> None:
    llm.llm_engine.engine_core.shutdown()


class Engine:
    """Starts in the background. `options` are those of `vllm.LLM`, where `load_format` may also be "random"."""

    def __init__(self, model: str, **options: object) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._started = self._process.submit(_start, model, options)

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._started.exception() is None:
            self.submit(_stop).exception()
        self._process.shutdown()

    def submit(self, function: Callable[..., _Result], *arguments: object) -> Future[_Result]:
        """Calls `function(llm, *arguments)` there."""
        self._started.result()
        return self._process.submit(_apply, function, *arguments)


def _prompt(llm: Llm, length: int) -> list[int]:
    """A new one each time, and the same ones in every engine."""
    return random.Random(next(_numbers)).choices(range(llm.model_config.get_vocab_size()), k=length)


class Span(NamedTuple):
    name: str
    start_us: float
    end_us: float


class Timing(NamedTuple):
    """Of one step, on average. `spans` are those of all the profiled steps."""

    gpu_us: float
    wall_us: float
    launches: float
    kernels_us: dict[str, float]
    spans: list[Span]


def charged_us(spans: list[Span]) -> dict[str, float]:
    """Each name's part of their union. An overlap goes to the span that began first, since the other waits for it."""
    charged: dict[str, float] = defaultdict(float)
    reached = float("-inf")
    for span in sorted(spans, key=lambda each: each.start_us):
        charged[span.name] += max(span.end_us - max(span.start_us, reached), 0)
        reached = max(reached, span.end_us)
    return charged


def _time(step: Callable[[], object], steps: int) -> Timing:
    import torch

    def run() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start) / steps

    wall_us = run()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
    events = (each for each in profile.events() if each.device_type.name == "CUDA" and not each.is_user_annotation)
    spans = [Span(each.name, each.time_range.start, each.time_range.end) for each in events]
    kernels = {name: us / steps for name, us in charged_us(spans).items()}
    return Timing(sum(kernels.values()), wall_us, len(spans) / steps, kernels, spans)


def end_decoding(llm: Llm) -> None:
    llm.llm_engine.abort_request(_running)


def begin_decoding(llm: Llm, batch: int, context: int) -> None:
    """The prompts go into the prefix cache first, so that all requests begin to decode together."""
    from vllm import SamplingParams

    prompts = [_prompt(llm, context + 1) for _ in range(batch)]
    cached = [{"prompt_token_ids": each[:context]} for each in prompts]
    llm.generate(cached, SamplingParams(temperature=0, max_tokens=1, detokenize=False), use_tqdm=False)
    _running[:] = [str(next(_numbers)) for _ in range(batch)]
    sampling = SamplingParams(temperature=0, max_tokens=None, ignore_eos=True, detokenize=False)
    for name, tokens in zip(_running, prompts, strict=True):
        llm.llm_engine.add_request(name, {"prompt_token_ids": tokens}, sampling)
    waiting = set(_running)
    while waiting:
        waiting -= {output.request_id for output in llm.llm_engine.step()}
    for _ in range(_SETTLING_STEPS):
        llm.llm_engine.step()


def time_decoding(llm: Llm, steps: int) -> Timing:
    timing = _time(llm.llm_engine.step, steps)
    if (left := len(llm.llm_engine.step())) != len(_running):
        raise ValueError(f"only {left} of {len(_running)} requests were decoding: the cache is too small")
    return timing


def time_prompt(llm: Llm, length: int, steps: int) -> Timing:
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=1, detokenize=False)
    prompts = [{"prompt_token_ids": _prompt(llm, length)} for _ in range(2 * steps)]
    return _time(lambda: llm.generate([prompts.pop()], sampling, use_tqdm=False), steps)


class Continuation(NamedTuple):
    """For each new token, its log-probability and those of the likeliest others."""

    tokens: list[int]
    logprobs: list[dict[int, float]]


def generate(
    llm: Llm, prompts: list[list[int]], tokens: int, others: int = 0, temperature: float = 0.3
) -> list[Continuation]:
    """Samples the same tokens each time. The likeliest alone would soon go round in a circle."""
    from vllm import SamplingParams

    sampling = SamplingParams(
        temperature=temperature, seed=0, max_tokens=tokens, ignore_eos=True, logprobs=others, detokenize=False
    )
    results = llm.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)
    outputs = (result.outputs[0] for result in results)
    return [Continuation(list(each.token_ids), _plain(each.logprobs)) for each in outputs]


def score(llm: Llm, texts: list[list[int]], tokens: int) -> list[list[dict[int, float]]]:
    """The log-probabilities of each text's last tokens."""
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=1, prompt_logprobs=0, detokenize=False)
    results = llm.generate([{"prompt_token_ids": each} for each in texts], sampling, use_tqdm=False)
    return [_plain(each.prompt_logprobs[-tokens:]) for each in results]


def _plain(logprobs: list[dict[int, Any]]) -> list[dict[int, float]]:
    return [{token: each.logprob for token, each in options.items()} for options in logprobs]
