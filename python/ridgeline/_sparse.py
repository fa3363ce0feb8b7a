"""Ridgeline's own call for sparse MLA."""

from typing import Literal, overload

from torch import Tensor
from typing_extensions import Required, TypedDict, Unpack

from . import _ops
from ._mla import Layout, new_output, new_statistic

LATENT = 512

_sparse = _ops.load("mla_sparse", out=lambda given: new_output(given["q"], LATENT, "latent"), lse=new_statistic)


class _Options(TypedDict, total=False):
    softmax_scale: Required[float]
    layout: Layout | None
    lengths: Tensor | None
    sink: Tensor | None
    extra_cache: Tensor | None
    extra_indices: Tensor | None
    extra_lengths: Tensor | None
    q_rope: Tensor | None
    batch_invariant: bool
    out: Tensor | None


@overload
def mla_sparse(
    q: Tensor, cache: Tensor, indices: Tensor, *, return_lse: Literal[False] = False, **options: Unpack[_Options]
) -> Tensor: ...
@overload
def mla_sparse(
    q: Tensor, cache: Tensor, indices: Tensor, *, return_lse: Literal[True], **options: Unpack[_Options]
) -> tuple[Tensor, Tensor]: ...
def mla_sparse(
    q: Tensor,
    cache: Tensor,
    indices: Tensor,
    *,
    softmax_scale: float | None = None,
    layout: Layout | None = None,
    lengths: Tensor | None = None,
    sink: Tensor | None = None,
    extra_cache: Tensor | None = None,
    extra_indices: Tensor | None = None,
    extra_lengths: Tensor | None = None,
    q_rope: Tensor | None = None,
    batch_invariant: bool = False,
    out: Tensor | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Absorbed MLA in which each query token attends to its own list of the cache's slots, for decode or prefill.

    Args:
        q: `[batch, q_len, heads, width]` or `[tokens, heads, width]` in bf16, or in fp16 with an fp16 cache. The width
            is 576, or 512 as in DeepSeek V4.
        cache: `[pages, page_size, 1, width]`, with or without the 1. It has the dtype and width of `q`, or is bytes in
            one of DeepSeek's layouts.
        indices: int32 `[batch, q_len, topk]` or `[tokens, topk]` of `page * page_size + offset`, in any order. One
            that is repeated counts each time, and one outside the pool, such as -1, is skipped.
        softmax_scale: Required. The model's own, which no shape tells.
        layout: The cache's. Required for tokens of 528 or 288 bytes, which several layouts have.
        lengths: int32, for each query token or `[batch]`: only so many leading indices count, and the rest take no
            time.
        sink: fp32 `[heads]`. Scales the output by `e^lse / (e^lse + e^sink)`, and leaves the lse alone.
        extra_cache: A second cache in the same layout, or in its twin of V4.1's fp8 and fp4, with any page size.
        extra_indices: Its `indices`. The softmax is over both lists.
        extra_lengths: Its `lengths`.
        q_rope: The last 64 columns, if `q` holds only the first 512.
        batch_invariant: A query token's bits do not depend on the others, nor on `topk`.
        out: Where to write the output.
        return_lse: Also return the log of each row's sum of exponentials.

    Returns:
        The output, shaped like `q` and 512 wide. With `return_lse`, also fp32 `q.shape[:-1]` in natural log. A row that
        sees no token has an output of 0 and an lse of -inf.

    Raises:
        InputError: An argument, which the message names, has a wrong dtype, shape, device, stride or alignment.
        NoDeviceError: The GPU is not a Hopper.
    """
    results: tuple[Tensor, Tensor] = _sparse(
        q, out, cache, indices, lengths, extra_cache, extra_indices, extra_lengths, sink, q_rope,
        True if return_lse else None, softmax_scale, batch_invariant, layout,
    )  # fmt: skip
    return results if return_lse else results[0]
