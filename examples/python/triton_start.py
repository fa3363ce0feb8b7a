"""out = scale * x + y in Triton. Try `ridgeline plan`, `check`, `run`, `tune` and `explain` on this file."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_add(x, y, out, scale, n, block: tl.constexpr):  # noqa: ANN001, ANN201
    offsets = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    inside = offsets < n
    tl.store(out + offsets, scale * tl.load(x + offsets, inside) + tl.load(y + offsets, inside), inside)


PROBLEM = {"n": 4_194_304, "scale": 0.5}  # Change these with --set n=1000.
TILINGS = {"block": [1024, 2048, 4096], "num_warps": [4, 8]}


def inputs(n: int, scale: float) -> tuple[torch.Tensor, torch.Tensor, float]:
    return torch.randn(n, device="cuda"), torch.randn(n, device="cuda"), scale


def reference(x: torch.Tensor, y: torch.Tensor, scale: float) -> torch.Tensor:
    return scale * x + y


def launch(x: torch.Tensor, y: torch.Tensor, scale: float, block: int, num_warps: int) -> torch.Tensor:
    out = torch.empty_like(x)
    scale_add[(triton.cdiv(len(x), block),)](x, y, out, scale, len(x), block, num_warps=num_warps)
    return out


def work(n: int, scale: float) -> dict[str, int]:
    return {"flops": 2 * n}
