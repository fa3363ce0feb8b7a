"""The problem that all three versions solve, and the merge of their splits.

A request has `q_len` query tokens, the last of its `tokens`. Each head of each is a row, and all rows share the cache.
A token's key is its 576 values, and its value the first 512 of them.
"""

from collections.abc import Callable
from math import e, log2

import torch
import triton
import triton.language as tl
from torch import Tensor

LATENT, ROPE = 512, 64
WIDTH = LATENT + ROPE
SCALE = 192**-0.5
SCALE_LOG2 = SCALE * log2(e)  # The kernels work in base 2.
LOWEST = -1e30  # A first maximum. It is finite, so that a row that sees nothing in a split gives no NaN.

PROBLEM = {"batch": 32, "tokens": 4096, "q_len": 1, "heads": 16}


def inputs(batch: int, tokens: int, q_len: int, heads: int) -> tuple[Tensor, Tensor]:
    q = torch.randn(batch, q_len, heads, WIDTH, dtype=torch.bfloat16, device="cuda")
    return q, torch.randn(batch, tokens, WIDTH, dtype=torch.bfloat16, device="cuda")


def reference(q: Tensor, cache: Tensor) -> Tensor:
    q_len, tokens = q.shape[1], cache.shape[1]
    scores = torch.einsum("bqhw,btw->bqht", q.float(), cache.float()) * SCALE
    hidden = torch.ones(q_len, 1, tokens, dtype=torch.bool, device=q.device)
    hidden[:, 0].triu_(tokens - q_len + 1)
    weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
    return torch.einsum("bqht,btv->bqhv", weights, cache[..., :LATENT].float())


def work(batch: int, tokens: int, q_len: int, heads: int) -> dict[str, int]:
    return {"flops": 2 * batch * q_len * heads * tokens * (WIDTH + LATENT)}


@triton.jit
def merge(partial: tl.tensor, lse: tl.tensor, out: tl.tensor, splits: tl.constexpr, width: tl.constexpr) -> None:
    """A program weighs one row's splits by their log-sum-exp."""
    row, columns = tl.program_id(0), tl.arange(0, width)
    places = tl.arange(0, splits) * tl.num_programs(0) + row
    logs = tl.load(lse + places)
    weights = tl.exp2(logs - tl.max(logs))
    values = tl.load(partial + places[:, None] * width + columns)
    tl.store(out + row * width + columns, tl.sum(values * weights[:, None], 0) / tl.sum(weights))


def in_splits(attend: Callable[[Tensor, Tensor, Tensor], object], q: Tensor, splits: int) -> Tensor:
    """`attend(rows, partial, lse)` writes [split, request, row] for each share of the tokens. `splits` is 2^n."""
    rows = q.flatten(1, 2)
    partial = q.new_empty(splits, *rows.shape[:2], LATENT)
    lse = q.new_empty(partial.shape[:3], dtype=torch.float32)
    attend(rows, partial, lse)
    out = partial[0]
    if splits > 1:
        out = torch.empty_like(out)
        merge[(lse[0].numel(),)](partial, lse, out, splits, LATENT)
    return out.unflatten(1, q.shape[1:3])
