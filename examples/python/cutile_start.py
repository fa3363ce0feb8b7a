"""out = scale * x + y in cuTile. Try `ridgeline plan`, `run`, `tune` and `explain` on this file."""

import cuda.tile as ct
import torch


@ct.kernel
def scale_add(x, y, out, scale: float, tile: ct.Constant[int]):  # noqa: ANN001, ANN201
    index = (ct.bid(0),)
    ct.store(out, index, scale * ct.load(x, index, (tile,)) + ct.load(y, index, (tile,)))


PROBLEM = {"n": 4_194_304, "scale": 0.5}  # Change these with --set n=1000.
TILINGS = {"tile": [1024, 2048, 4096]}


def inputs(n: int, scale: float) -> tuple[torch.Tensor, torch.Tensor, float]:
    return torch.randn(n, device="cuda"), torch.randn(n, device="cuda"), scale


def reference(x: torch.Tensor, y: torch.Tensor, scale: float) -> torch.Tensor:
    return scale * x + y


def launch(x: torch.Tensor, y: torch.Tensor, scale: float, tile: int) -> torch.Tensor:
    out = torch.empty_like(x)
    ct.launch(torch.cuda.current_stream(), (ct.cdiv(len(x), tile),), scale_add, (x, y, out, scale, tile))
    return out


def work(n: int, scale: float) -> dict[str, int]:
    return {"flops": 2 * n}
