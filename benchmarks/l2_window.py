"""Time a chain of two layers with and without its weights in the persisting L2 window.

Between two runs of the chain, other work may stream through L2; its time is part of each figure.
Exit status: 0 done; 1 a wrong result; 3 no GPU.
"""

import argparse
import itertools
import sys
from contextlib import nullcontext
from functools import partial

from harness.gpu import require_gpu
from harness.table import Table, add_out_flag

WIDTH = 2048
HIDDEN = (1024, 3072, 8192)  # 8, 24 and 64 MiB of weights
TOKENS = (16, 1024)
OTHER_MIB = (0, 128)
CHAINS_IN_A_GRAPH = 8
TOLERANCE = 8e-3


def _time_both_ways(hidden: int, tokens: int, other_mib: int) -> tuple[float, float]:
    import torch

    import ridgeline
    from harness.check import Expected
    from harness.timing import Rotation, median_times

    weights = (torch.randn(2, hidden * WIDTH) / WIDTH**0.5).bfloat16()
    up, down = weights[0].view(hidden, WIDTH), weights[1].view(WIDTH, hidden)
    other = torch.randn(other_mib << 18)

    def chain(x: torch.Tensor) -> torch.Tensor:
        if other_mib:
            other.sum()
        return ridgeline.gemm(ridgeline.gemm(x, up, activation="gelu"), down)

    inputs = [torch.randn(tokens, WIDTH).bfloat16() for _ in range(CHAINS_IN_A_GRAPH)]
    expected = Expected(torch.nn.functional.gelu(inputs[-1].double() @ up.double().T) @ down.double().T, TOLERANCE)
    times: dict[bool, list[float]] = {False: [], True: []}
    # The set-aside belongs to the whole device, so the two take turns as wholes.
    for pinned in (False, True, True, False):
        with ridgeline.l2_window(weights) if pinned else nullcontext():
            rotation = Rotation([partial(chain, x) for x in inputs])
            if failure := expected.judge(rotation.result()).failure:
                sys.exit(f"The chain is wrong: {failure}")
            times[pinned] += median_times([rotation])
    return min(times[False]), min(times[True])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_out_flag(parser)
    arguments = parser.parse_args()
    card, versions = require_gpu()

    import torch

    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    rows = []
    for hidden, tokens, other_mib in itertools.product(HIDDEN, TOKENS, OTHER_MIB):
        plain, pinned = _time_both_ways(hidden, tokens, other_mib)
        cells = (4 * hidden * WIDTH >> 20, tokens, other_mib, f"{plain:.1f}", f"{pinned:.1f}", f"{plain / pinned:.2f}x")
        rows.append(list(map(str, cells)))
    header = ["weights, MiB", "tokens", "other traffic, MiB", "without", "with the window", "speed-up"]
    caption = f"{card}, {versions}. Times are in microseconds."
    Table(caption, header, rows).show_and_save(arguments.out / "l2_window.json")


if __name__ == "__main__":
    main()
