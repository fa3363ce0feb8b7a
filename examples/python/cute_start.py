"""out = scale * x + y in CuTe DSL. Try `ridgeline plan`, `run`, `tune` and `explain` on this file."""

from typing import Any

import cutlass
import torch
from cuda.bindings.driver import CUstream
from cutlass import cute
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def scale_add(
    x: cute.Tensor, y: cute.Tensor, out: cute.Tensor, scale: cutlass.Float32, items: cutlass.Constexpr
) -> None:
    threads = cute.arch.block_dim()[0]
    first = cute.arch.block_idx()[0] * threads * items + cute.arch.thread_idx()[0]
    for item in cutlass.range_constexpr(items):
        i = first + item * threads
        if i < cute.size(x):
            out[i] = scale * x[i] + y[i]


@cute.jit
def enqueue(
    x: cute.Tensor,
    y: cute.Tensor,
    out: cute.Tensor,
    scale: cutlass.Float32,
    stream: CUstream,
    threads: cutlass.Constexpr,
    items: cutlass.Constexpr,
) -> None:
    blocks = cute.ceil_div(cute.size(x), threads * items)
    scale_add(x, y, out, scale, items).launch(grid=(blocks, 1, 1), block=(threads, 1, 1), stream=stream)


PROBLEM = {"n": 4_194_304, "scale": 0.5}  # Change these with --set n=1000.
TILINGS = {"threads": [128, 256, 512], "items": [1, 2, 4, 8]}
compiled: dict[tuple[int, int], Any] = {}


def inputs(n: int, scale: float) -> tuple[torch.Tensor, torch.Tensor, float]:
    return torch.randn(n, device="cuda"), torch.randn(n, device="cuda"), scale


def reference(x: torch.Tensor, y: torch.Tensor, scale: float) -> torch.Tensor:
    return scale * x + y


def launch(x: torch.Tensor, y: torch.Tensor, scale: float, threads: int, items: int) -> torch.Tensor:
    out = torch.empty_like(x)
    tensors = [from_dlpack(tensor).mark_layout_dynamic() for tensor in (x, y, out)]
    arguments = (*tensors, cutlass.Float32(scale), CUstream(torch.cuda.current_stream().cuda_stream))
    if (threads, items) not in compiled:
        compiled[threads, items] = cute.compile(enqueue, *arguments, threads, items)
    compiled[threads, items](*arguments)
    return out


def work(n: int, scale: float) -> dict[str, int]:
    return {"flops": 2 * n}
