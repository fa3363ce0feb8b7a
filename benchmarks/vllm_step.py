"""Check and time a step of vLLM with Ridgeline's worker and with its own, on layers shaped like one of eight ranks.

Exit status: 0 done; 1 the engines disagree; 2 bad input; 3 no GPU.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import engine
from harness.engine import Engine, Timing
from harness.gpu import require_gpu
from harness.ranks import RANKS
from harness.table import Cells, Table, add_out_flag

_DECODES = ((1, 8192), (8, 16384), (32, 8192), (128, 4096))
_PROMPT = 8192
_ROOM = 512  # for the tokens that a request generates
_ROUNDS = 3
_DECODE_STEPS = 12
_PROMPT_STEPS = 2
_CHECKED_LENGTHS = (8, 20, 40, 80, 200, 700, 2600, 4032)
_CHECKED_TOKENS = 64
_MAX_DISAGREEMENT = 0.2
_HEADER = ["step", "vLLM", "ridgeline", "speed-up", "vLLM, wall", "ridgeline, wall", "launches"]
# The first pattern that a kernel's name has decides.
_PARTS = {
    "attention": r"ridgeline::(mla::decode|prefill::)",
    "indexer": r"ridgeline::indexer::",
    "experts": r"ridgeline::moe::(grouped|few_)",
    "projections, router": r"ridgeline::matmul::(multiply|gemv|stationary)",
    "small kernels": r"ridgeline::",
    "vLLM's": r"",
}


class Step(NamedTuple):
    """Its rows in the two tables."""

    times: Cells
    parts: Cells


def _start(name: str, arguments: argparse.Namespace, stack: ExitStack) -> list[Engine]:
    """vLLM's default, and then Ridgeline's."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    Path(folder, "config.json").write_text(json.dumps(RANKS[name] | {"num_hidden_layers": arguments.layers}))
    is_sparse = "index_topk" in RANKS[name]
    token_bytes = (656 + 132 if is_sparse else 1152) * (arguments.layers + bool(arguments.mtp))
    options = {
        "load_format": "random",
        "kv_cache_dtype": "fp8_ds_mla" if is_sparse else "auto",
        "kv_cache_memory_bytes": token_bytes * max(batch * (context + _ROOM) for batch, context in _DECODES),
        "max_model_len": max(context for _, context in _DECODES) + _ROOM,
        "max_num_batched_tokens": _PROMPT,
        "max_num_seqs": max(batch for batch, _ in _DECODES),
        "compilation_config": {"cudagraph_capture_sizes": [batch * (1 + arguments.mtp) for batch, _ in _DECODES]},
        "speculative_config": {"method": "mtp", "num_speculative_tokens": arguments.mtp} if arguments.mtp else None,
    }
    return [
        stack.enter_context(Engine(folder, worker_cls=each, **options)) for each in ("auto", "ridgeline.vllm.Worker")
    ]


def _disagreement(name: str, theirs: Engine, ours: Engine) -> float:
    """How differently the two score what Ridgeline generates, over the difference that other prompts make."""
    vocabulary = range(RANKS[name]["vocab_size"])
    prompts, others = ([random.Random(seed).choices(vocabulary, k=k) for k in _CHECKED_LENGTHS] for seed in (1, 2))
    results = ours.submit(engine.generate, prompts, _CHECKED_TOKENS).result()

    def distance(contexts: list[list[int]]) -> float:
        texts = [context + tokens for context, (tokens, _) in zip(contexts, results, strict=True)]
        scores = theirs.submit(engine.score, texts, _CHECKED_TOKENS).result()
        return median(
            abs(scored[token] - given[token])
            for request, result in zip(scores, results, strict=True)
            for scored, token, given in zip(request, *result, strict=True)
        )

    return distance(prompts) / distance(others)


def _parts(timings: tuple[Timing, ...], layers: int) -> Cells:
    totals = dict.fromkeys(_PARTS, 0.0)
    for name, us in sorted(timings, key=lambda each: each.gpu_us)[len(timings) // 2].kernels_us.items():
        totals[next(part for part, pattern in _PARTS.items() if re.search(pattern, name))] += us / layers
    return [f"{us:.1f}" if us else "" for us in totals.values()]


def _row(step: str, engines: list[Engine], arguments: argparse.Namespace, *call: object) -> Step:
    rounds: list[list[Timing]] = [[each.submit(*call).result() for each in engines] for _ in range(_ROUNDS)]  # type: ignore[arg-type]
    sides = list(zip(*rounds, strict=True))
    gpu = [median(timing.gpu_us for timing in side) / arguments.layers for side in sides]
    wall = [median(timing.wall_us for timing in side) / arguments.layers for side in sides]
    launches = " / ".join(f"{side[-1].launches / arguments.layers:.1f}" for side in sides)
    if arguments.spans:
        path = arguments.out / (re.sub(r"[^\w.]+", "-", step) + ".spans.json")
        path.write_text(json.dumps({"vLLM": sides[0][-1].spans, "ridgeline": sides[1][-1].spans}))
    cells = [step, f"{gpu[0]:.1f}", f"{gpu[1]:.1f}", f"{gpu[0] / gpu[1]:.2f}x", *(f"{us:.0f}" for us in wall), launches]
    print(*cells, sep="  ", flush=True)
    return Step(cells, [step, *_parts(sides[1], arguments.layers)])


def _rows(name: str, engines: list[Engine], arguments: argparse.Namespace) -> list[Step]:
    rows = []
    for batch, context in _DECODES:
        for begun in [each.submit(engine.begin_decoding, batch, context) for each in engines]:
            begun.result()
        rows.append(
            _row(f"{name}, {batch} x {context // 1024}k", engines, arguments, engine.time_decoding, _DECODE_STEPS)
        )
        for each in engines:
            each.submit(engine.end_decoding).result()
    return [
        *rows,
        _row(f"{name}, a prompt of {_PROMPT:,}", engines, arguments, engine.time_prompt, _PROMPT, _PROMPT_STEPS),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=RANKS, default=["V3", "V3.2"], help="their engines all share the card")
    add("--layers", type=int, default=8, metavar="N", help="an H200 has room for all 61 of V3 (default: 8)")
    add("--mtp", type=int, default=0, choices=range(4), metavar="N", help="draft so many tokens in each step")
    add("--spans", action="store_true", help="also write each kernel's name, start and end")
    add("--name", default="vllm_step", help="of the .json files (default: vllm_step)")
    add_out_flag(parser)
    arguments = parser.parse_args()
    if arguments.layers < 1:
        parser.error("--layers must be positive")
    card, versions = require_gpu()
    arguments.out.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        engines = {name: _start(name, arguments, stack) for name in arguments.models}
        disagreements = {name: _disagreement(name, *pair) for name, pair in engines.items()}
        print("disagreement:", disagreements, flush=True)
        if not all(each < _MAX_DISAGREEMENT for each in disagreements.values()):
            print(f"The engines disagree by more than {_MAX_DISAGREEMENT}, so they are not timed.", file=sys.stderr)
            return 1
        rows = [row for name, pair in engines.items() for row in _rows(name, pair, arguments)]
        drafts = f" Each step also drafts {arguments.mtp} with MTP." if arguments.mtp else ""
        caption = (
            f"{card}, vLLM {version('vllm')}, {versions}. Times are microseconds per layer, of {arguments.layers}, and "
            f"all from one run. Launches are per layer, vLLM's and then Ridgeline's.{drafts}"
        )
        Table(caption, _HEADER, [row.times for row in rows]).show_and_save(arguments.out / f"{arguments.name}.json")
        caption = "Microseconds per layer with Ridgeline, in the same run. Kernels that overlap count once."
        parts = Table(caption, ["step", *_PARTS], [row.parts for row in rows])
        parts.show_and_save(arguments.out / f"{arguments.name}_parts.json")
    return 0


if __name__ == "__main__":
    sys.exit(main())
