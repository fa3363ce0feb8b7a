"""Ridgeline's own calls for dense MLA and its cache."""

from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor
from typing_extensions import Required, TypedDict, Unpack

from . import _ops, _pool_views
from ._errors import InputError

_DEFAULT_LATENT = 512

Layout = Literal[
    "plain", "fp8", "v3.2", "v3.2-no-rope", "v4", "v4.1", "v4.1-page-scales", "v4.1-fp4", "v4.1-fp4-page-scales"
]


class ContextShard(NamedTuple):
    """Says that the cache holds every `world_size`-th token of each request, from token `rank` on."""

    rank: int
    world_size: int
    total_lengths: Tensor
    """int32 `[batch]`: the tokens of all ranks together."""


class _DecodeOptions(TypedDict, total=False):
    softmax_scale: Required[float]
    causal: bool | None
    latent: int | None
    q_rope: Tensor | None
    q_starts: Tensor | None
    max_q_len: int | None
    q_scale: Tensor | None
    cache_scale: Tensor | None
    shard: ContextShard | None
    batch_invariant: bool
    check: bool
    out: Tensor | None


def new_output(q: Tensor, width: int, name: str) -> Tensor:
    """The output for `q`, whose `width` comes from the argument called `name`."""
    if not isinstance(width, (int, torch.SymInt)) or width <= 0:
        raise InputError(f"{name} is {width!r}; it must be a positive integer, such as {_DEFAULT_LATENT}.")
    return q.new_empty((*q.shape[:-1], width), dtype=torch.bfloat16 if q.dtype is torch.float8_e4m3fn else q.dtype)


def new_statistic(given: dict[str, Any]) -> Tensor:
    """One float for each row of `q`."""
    q: Tensor = given["q"]
    return q.new_empty(q.shape[:-1], dtype=torch.float32)


_decode = _ops.load(
    "mla_decode", out=lambda given: new_output(given["q"], given["latent"], "latent"), lse=new_statistic
)
_append = _ops.load("mla_append")
_merge = _ops.load(
    "merge_states",
    out=lambda given: given["outs"].new_empty(given["outs"].shape[1:]),
    lse=lambda given: given["outs"].new_empty(given["outs"].shape[1:-1], dtype=torch.float32),
)


@overload
def mla_decode(
    q: Tensor,
    cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[_DecodeOptions],
) -> Tensor: ...
@overload
def mla_decode(
    q: Tensor,
    cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    return_lse: Literal[True],
    **options: Unpack[_DecodeOptions],
) -> tuple[Tensor, Tensor]: ...
def mla_decode(
    q: Tensor,
    cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    softmax_scale: float | None = None,
    causal: bool | None = None,
    latent: int | None = None,
    q_rope: Tensor | None = None,
    q_starts: Tensor | None = None,
    max_q_len: int | None = None,
    q_scale: Tensor | None = None,
    cache_scale: Tensor | None = None,
    shard: ContextShard | None = None,
    batch_invariant: bool = False,
    check: bool = False,
    out: Tensor | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """One step of absorbed MLA: `softmax(softmax_scale * q @ cache.T) @ cache[:, :latent]` for each request.

    Args:
        q: `[batch, q_len, heads, latent + rope]` in bf16, fp16 or e4m3.
        cache: `[pages, page_size, kv_heads, width]`, with or without the heads. Its dtype and width tell its layout.
        page_table: int32 `[batch, pages]`. Entries past a request's length may hold anything.
        lengths: int32 `[batch]`, the query's own tokens included.
        softmax_scale: Required. The model's own, such as `192 ** -0.5` times YaRN's factor, which no shape tells.
        causal: Required with several query tokens. If true, the last sees the whole cache, and each earlier one a token
            less.
        latent: The width of the output: that of `q` if `q_rope` is given, else 512 by default.
        q_rope: The rope columns, if `q` holds only the latent ones.
        q_starts: int32 `[batch + 1]`. `q` is then `[tokens, heads, width]`, and request `i` has the tokens from
            `q_starts[i]` to `q_starts[i + 1]`. Rows of no request are not written.
        max_q_len: With `q_starts`, a bound on the query tokens of one request.
        q_scale: One fp32 value that multiplies an e4m3 `q`, and is required with one.
        cache_scale: One fp32 value that multiplies an fp8 cache, and is required with one.
        shard: The part of each context that `cache` holds, for the causal mask.
        batch_invariant: A request's bits do not depend on the rest of the batch.
        check: Wait for the stream, and refuse lengths and pages that are out of range. Not under graph capture.
        out: Where to write the output.
        return_lse: Also return the log of each row's sum of exponentials.

    Returns:
        The output, shaped like `q` and `latent` wide, in the dtype of `q` (bf16 for e4m3). With `return_lse`, also
        fp32 `q.shape[:-1]` in natural log. A row that sees no token has an output of 0 and an lse of -inf.

    Raises:
        InputError: An argument, which the message names, has a wrong dtype, shape, device, stride or alignment.
        NoDeviceError: The GPU is not a Hopper.
    """
    if latent is None:
        latent = q.shape[-1] if q_rope is not None and isinstance(q, Tensor) and q.dim() > 1 else _DEFAULT_LATENT
    rank, world_size, total_lengths = (0, 1, None) if shard is None else shard
    results: tuple[Tensor, Tensor] = _decode(
        q, cache, page_table, lengths, out, q_scale, cache_scale, q_rope, q_starts, True if return_lse else None,
        total_lengths, rank, world_size, latent, max_q_len, softmax_scale, causal, batch_invariant, check,
    )  # fmt: skip
    return results if return_lse else results[0]


def mla_append(
    cache: Tensor,
    slots: Tensor,
    kv: Tensor,
    kv_rope: Tensor | None = None,
    *,
    cache_scale: Tensor | None = None,
    layout: Layout | None = None,
) -> None:
    """Write new tokens into `cache`, quantising them if its layout asks for that.

    Args:
        cache: As for `mla_decode` or `mla_sparse`.
        slots: int32 or int64 `[tokens]` of `page * page_size + offset`, all distinct. A slot outside the pool, such as
            -1, is skipped.
        kv: `[tokens, kv_heads, latent + rope]`, with or without the heads, in bf16 or fp16.
        kv_rope: The rope columns, if `kv` holds only the latent ones.
        cache_scale: One fp32 value, required with an fp8 cache, which stores `kv / cache_scale`, saturated.
        layout: As for `mla_sparse`.
    """
    _append(cache, slots, kv, kv_rope, cache_scale, layout)
    if torch.compiler.is_dynamo_compiling():
        _pool_views.append_in_place()


def merge_states(outs: Tensor, lses: Tensor, *, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Join results over disjoint parts of a context into the output and lse over all of it.

    Args:
        outs: The outputs of `mla_decode`, stacked along a first dimension of parts.
        lses: Their lses, stacked alike. A part whose lse is -inf (or FlashMLA's +inf) is empty, whatever its values.
        out: Where to write the output.

    Returns:
        The output and its lse. A row of only empty parts has an output of 0 and an lse of -inf.
    """
    results: tuple[Tensor, Tensor] = _merge(outs, lses, out, True)
    return results
