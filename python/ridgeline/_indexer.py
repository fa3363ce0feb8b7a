"""The indexer of DeepSeek's sparse attention."""

from typing import Any

import torch
from torch import Tensor

from . import _ops, _pool_views


def _new_lists(like: Tensor, row_dimensions: int, given: dict[str, Any]) -> Tensor:
    return like.new_empty((*like.shape[:-row_dimensions], given["topk"]), dtype=torch.int32)


_index = _ops.load("index_topk", out=lambda given: _new_lists(given["q"], 2, given))
_select = _ops.load("select_topk", out=lambda given: _new_lists(given["scores"], 1, given))
_append = _ops.load("index_append")


def index_topk(
    q: Tensor,
    weights: Tensor,
    cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    topk: int,
    cu_seqlens_q: Tensor | None = None,
    positions: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Each query token's best keys, by `scale[key] * sum(weights[head] * relu(q[head] @ key) for each head)`.

    Args:
        q: e4m3, or its bytes: `[batch, q_len, heads, 128]` or `[tokens, heads, 128]`, with 32 or 64 heads.
        weights: fp32, shaped like `q` without its last dimension. They carry the scales of `q` too.
        cache: Bytes, `[pages, page_size, 132]` or `[pages, page_size, 1, 132]`, as `index_append` writes them.
        block_table: int32 `[batch, table_pages]`. Long prompts are faster if it is no wider than they need.
        lengths: int32, for each query token: how many leading keys it sees. It is cut to what the table holds.
        topk: From 1 to 4,096.
        cu_seqlens_q: int32 `[batch + 1]`: where each request's query tokens start, and the last end. Without it, all
            requests have equally many. A token of no request sees no key.
        positions: List positions in the request, for `mla_prefill`. Otherwise it lists slots, for `mla_sparse`.
        out: Where to write the lists.

    Returns:
        For each query token, `topk` int32 values, as `select_topk` chooses and orders them.

    Raises:
        InputError: An argument, which the message names, has a wrong dtype, shape, device, stride or alignment.
        NoDeviceError: The GPU is not a Hopper.
    """
    lists: Tensor = _index(q, weights, cache, block_table, lengths, cu_seqlens_q, out, topk, positions)[0]
    return lists


def select_topk(scores: Tensor, lengths: Tensor | None = None, *, topk: int, out: Tensor | None = None) -> Tensor:
    """The positions of each row's `topk` largest scores in rising order, and then -1 if the row is shorter.

    The set is exact. Of equal scores the earlier wins; the two zeros are equal, and NaN is the largest.

    Args:
        scores: fp32 `[..., width]`, at most 2^24 wide.
        lengths: int32 `[...]`: only so many leading scores of each row count.
        topk: From 1 to 4,096.
        out: Where to write the positions, int32 `[..., topk]`.
    """
    lists: Tensor = _select(scores, lengths, out, topk)[0]
    return lists


def index_append(cache: Tensor, slots: Tensor, keys: Tensor, *, power_of_two_scales: bool = True) -> None:
    """Write new keys into the indexer's cache, as e4m3 with one scale each.

    Args:
        cache: As for `index_topk`. A page holds all its keys, each 128 e4m3 values, and then an fp32 scale for each.
        slots: int32 or int64 `[tokens]` of `page * page_size + offset`, all distinct. A slot outside the pool, such as
            -1, is skipped.
        keys: `[tokens, 128]` in bf16 or fp16. A key's scale is its largest magnitude, or 1e-4 if that is more, over
            448.
        power_of_two_scales: Round each scale up to a power of two, as DeepSeek's models do.
    """
    _append(cache, slots, keys, power_of_two_scales)
    if torch.compiler.is_dynamo_compiling():
        _pool_views.append_in_place()
