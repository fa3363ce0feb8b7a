"""MLA decode in Triton. The compiler chooses the instructions, and when each load starts."""

import triton
import triton.language as tl
from decode import LATENT, LOWEST, PROBLEM, ROPE, SCALE_LOG2, in_splits, inputs, reference, work
from torch import Tensor

__all__ = ["PROBLEM", "inputs", "reference", "work"]


@triton.jit
def attend(
    q: tl.tensor, cache: tl.tensor, partial: tl.tensor, lse: tl.tensor, rows: int, tokens: int, heads: int,
    latent: tl.constexpr, rope: tl.constexpr, scale: tl.constexpr, lowest: tl.constexpr,
    tile_rows: tl.constexpr, tile_tokens: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)
    request, split = tl.program_id(1).to(tl.int64), tl.program_id(2)
    latents, ropes = tl.arange(0, latent), latent + tl.arange(0, rope)
    is_row = row < rows
    queries = q + (request * rows + row[:, None]) * (latent + rope)
    q_latent, q_rope = tl.load(queries + latents, is_row[:, None], 0), tl.load(queries + ropes, is_row[:, None], 0)
    seen = tokens - (rows - 1 - row) // heads

    largest = tl.full([tile_rows], lowest, tl.float32)
    total = tl.zeros([tile_rows], tl.float32)
    out = tl.zeros([tile_rows, latent], tl.float32)
    share = tl.cdiv(tl.cdiv(tokens, tile_tokens), tl.num_programs(2)) * tile_tokens
    for first in range(split * share, tl.minimum((split + 1) * share, tokens), tile_tokens):
        token = first + tl.arange(0, tile_tokens)
        keys, is_token = cache + (request * tokens + token[:, None]) * (latent + rope), token[:, None] < tokens
        values = tl.load(keys + latents, is_token, 0)
        scores = tl.dot(q_rope, tl.load(keys + ropes, is_token, 0).T, tl.dot(q_latent, values.T))
        scores = tl.where(token < seen[:, None], scores * scale, float("-inf"))
        before, largest = largest, tl.maximum(largest, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - largest[:, None]), tl.exp2(before - largest)
        total = total * shrink + tl.sum(weights, 1)
        out = tl.dot(weights.to(values.dtype), values, out * shrink[:, None])

    place = (split * tl.num_programs(1) + request) * rows + row
    tl.store(partial + place[:, None] * latent + latents, out / tl.maximum(total, 0.5)[:, None], is_row[:, None])
    tl.store(lse + place, largest + tl.log2(total), is_row)


TILINGS = {
    "splits": [4, 1, 2, 8],
    "tile_rows": [16, 64],
    "tile_tokens": [32, 64],
    "num_warps": [4, 8],
    "num_stages": [2, 3],
}


def launch(q: Tensor, cache: Tensor, splits: int, tile_rows: int, **tiling: int) -> Tensor:
    def run(rows: Tensor, partial: Tensor, lse: Tensor) -> None:
        batch, count, _ = rows.shape
        sizes = (count, cache.shape[1], q.shape[2], LATENT, ROPE, SCALE_LOG2, LOWEST, tile_rows)
        attend[triton.cdiv(count, tile_rows), batch, splits](rows, cache, partial, lse, *sizes, **tiling)

    return in_splits(run, q, splits)
