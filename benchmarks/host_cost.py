"""What one eager decode call costs the host, beside FlashMLA's if that is importable."""

import argparse
import statistics
import time
from collections.abc import Callable
from types import ModuleType

from harness.gpu import require_gpu
from harness.table import Table, add_out_flag
from harness.workloads import LATENT, Workload

_ROUNDS = 31
_CALLS = 100  # Few enough that the driver's queue never fills, so the host never waits for the GPU.
_WORKLOAD = Workload("host cost", "", heads=16, q_len=1, lengths=(4096,) * 4)


def _calls() -> dict[str, Callable[[], object]]:
    import torch

    import ridgeline
    from harness.contest import optional_module
    from harness.inputs import Format, Problem
    from ridgeline import flash_mla

    with torch.device("cuda"):
        inputs = Problem(_WORKLOAD, Format()).paged_copies(page_size=64, table_tokens=0)[0]
    q, cache, table, lengths = inputs.q, inputs.cache, inputs.table, inputs.lengths
    scale = q.shape[-1] ** -0.5
    out = ridgeline.mla_decode(q, cache, table, lengths, softmax_scale=scale)

    def through(module: ModuleType) -> Callable[[], object]:
        metadata, splits = module.get_mla_metadata(lengths, _WORKLOAD.heads, 1)
        return lambda: module.flash_mla_with_kvcache(q, cache, table, lengths, LATENT, metadata, splits, causal=True)

    peer = optional_module("flash_mla")
    return {
        "ridgeline.mla_decode": lambda: ridgeline.mla_decode(q, cache, table, lengths, softmax_scale=scale),
        "ridgeline.mla_decode, out=": lambda: ridgeline.mla_decode(
            q, cache, table, lengths, softmax_scale=scale, out=out
        ),
        "ridgeline.flash_mla": through(flash_mla),
        **({"FlashMLA": through(peer)} if peer else {}),
    }


def _microseconds(call: Callable[[], object]) -> float:
    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return 1e6 * (time.perf_counter() - start) / _CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_out_flag(parser)
    arguments = parser.parse_args()
    card, versions = require_gpu()
    calls = _calls()
    rounds = [{name: _microseconds(call) for name, call in calls.items()} for _ in range(_ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in calls}
    peer_us = medians.get("FlashMLA")
    rows = [[name, f"{us:.1f}", f"{us / peer_us:.2f}" if peer_us else "-"] for name, us in medians.items()]
    table = Table(f"Beside an {card}; {versions}.", ["call", "us", "of FlashMLA's"], rows)
    table.show_and_save(arguments.out / "host_cost.json")


if __name__ == "__main__":
    main()
