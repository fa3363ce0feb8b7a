"""vLLM's tensors as Ridgeline's calls. Nothing here imports vLLM.

A query is `[tokens, heads, width]`, or the pair of its latent and rope columns. A cache is `[blocks, block_size,
width]`, and other layers' blocks may lie between its own. Results are contiguous, as vLLM's collectives need.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

import ridgeline

Query: TypeAlias = Tensor | tuple[Tensor, Tensor]
Result: TypeAlias = tuple[Tensor, Tensor | None]

_SPARSE_LATENT = 512
_V32_ROPE = 64


class Requests(NamedTuple):
    """The requests of a decode step. A graph keeps the tensors' addresses and the other fields' values."""

    table: Tensor
    lengths: Tensor
    q_starts: Tensor | None
    """None if each request has `max_q_len` tokens of the query, padding included."""
    max_q_len: int
    total_lengths: Tensor | None = None
    """Under context parallelism, where `lengths` counts this rank's tokens."""


class Picks(NamedTuple):
    """For each query token, the first `counts` of its `slots` in `cache`."""

    cache: Tensor
    slots: Tensor
    counts: Tensor


def uniform_q_len(q_starts: Sequence[int], tokens: int) -> int | None:
    """The q_len of all requests, if they have the same one and leave none of the `tokens` over."""
    q_lens = {end - start for start, end in pairwise(q_starts)}
    return q_lens.pop() if len(q_lens) == 1 and q_starts[-1] == tokens > 0 else None


def _parts(q: Query) -> tuple[Tensor, Tensor | None]:
    if not isinstance(q, tuple):
        return q, None
    return q[0], q[1] if q[1].shape[-1] > 0 else None


def decode(
    query: Query,
    cache: Tensor,
    requests: Requests,
    *,
    latent: int,
    softmax_scale: float,
    causal: bool,
    q_scale: Tensor,
    cache_scale: Tensor,
    rank: int = 0,
    world_size: int = 1,
    batch_invariant: bool = False,
    return_lse: bool = False,
) -> Result:
    """Dense attention. Rows that only pad the batch are 0. The scales count only for tensors in e4m3."""
    q, q_rope = _parts(query)
    options: dict[str, Any] = {}
    if requests.q_starts is None:
        rows = (len(requests.lengths), requests.max_q_len)
        q, q_rope = q.unflatten(0, rows), None if q_rope is None else q_rope.unflatten(0, rows)
    else:
        # The kernel skips rows of no request, and later layers must not find NaN there.
        dtype = torch.float16 if q.dtype is torch.float16 else torch.bfloat16
        out = q.new_zeros((*q.shape[:-1], latent), dtype=dtype)
        options.update(q_starts=requests.q_starts, max_q_len=requests.max_q_len, out=out)
    # A lone query token sees all that a rank holds, however the context is dealt out.
    options["causal"] = causal and requests.max_q_len > 1
    if options["causal"] and requests.total_lengths is not None:
        options["shard"] = ridgeline.ContextShard(rank, world_size, requests.total_lengths)
    if q.dtype is torch.float8_e4m3fn:
        options["q_scale"] = q_scale
    if cache.dtype is torch.float8_e4m3fn:
        options["cache_scale"] = cache_scale
    options.update(latent=latent, q_rope=q_rope, softmax_scale=softmax_scale, batch_invariant=batch_invariant)

    if not return_lse:
        return ridgeline.mla_decode(q, cache, requests.table, requests.lengths, **options).flatten(0, -3), None
    out, lse = ridgeline.mla_decode(q, cache, requests.table, requests.lengths, return_lse=True, **options)
    return out.flatten(0, -3), lse.flatten(0, -2)


def sparse(
    query: Query, cache: Tensor, rows: Tensor, counts: Tensor, *, softmax_scale: float, return_lse: bool = False
) -> Result:
    """Each token attends to the first `counts` of its `rows`, which count other layers' blocks too."""
    q, q_rope = _parts(query)
    if cache.dtype is torch.uint8 and q_rope is None and q.shape[-1] == _SPARSE_LATENT:
        # A model without rope keeps V3.2's layout, with zeros in the rope's place.
        q_rope = q.new_zeros((*q.shape[:-1], _V32_ROPE))

    blocks, block_size, width = cache.shape
    if cache.stride(0) % width != 0:
        raise ridgeline.InputError(
            f"cache has blocks {cache.stride(0)} elements apart; that must be a multiple of its width, {width}."
        )
    slots = (blocks - 1) * (cache.stride(0) // width) + block_size
    pool = cache.as_strided((slots, 1, 1, width), (width, width, width, 1))

    options: dict[str, Any] = {"q_rope": q_rope, "lengths": counts, "softmax_scale": softmax_scale}
    if return_lse:
        return ridgeline.mla_sparse(q, pool, rows, return_lse=True, **options)
    return ridgeline.mla_sparse(q, pool, rows, **options), None


def windowed(
    q: Tensor, window: Picks, compressed: Picks | None, *, heads: int, sink: Tensor, softmax_scale: float, out: Tensor
) -> None:
    """DeepSeek V4's attention over recent and compressed tokens. `q`, `sink` and `out` are padded past `heads`."""
    extra: dict[str, Any] = {}
    if compressed is not None:
        extra["extra_cache"] = compressed.cache.unsqueeze(2)
        extra["extra_indices"], extra["extra_lengths"] = compressed.slots.flatten(1), compressed.counts
    ridgeline.mla_sparse(
        q[:, :heads],
        window.cache.unsqueeze(2),
        window.slots.flatten(1),
        lengths=window.counts,
        sink=sink[:heads],
        softmax_scale=softmax_scale,
        out=out[:, :heads],
        **extra,
    )


def gathered(
    *,
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    attn_sink: Tensor,
    topk_length: Tensor,
    out: Tensor,
    heads: int,
) -> None:
    """The same over tokens that vLLM has gathered in bf16, with the keywords of `flash_mla_sparse_fwd`."""
    ridgeline.mla_sparse(
        q[:, :heads],
        kv.unsqueeze(1),
        indices.flatten(1),
        lengths=topk_length,
        sink=attn_sink[:heads],
        softmax_scale=sm_scale,
        out=out[:, :heads],
    )
