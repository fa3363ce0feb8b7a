"""MLA prefill, in the expanded form."""

from typing import Any, Literal, overload

from torch import Tensor
from typing_extensions import Required, TypedDict, Unpack

from . import _native, _ops
from ._mla import new_statistic


def _new_output(given: dict[str, Any]) -> Tensor:
    q: Tensor = given["q"]
    return q.new_empty((*q.shape[:-1], *given["v"].shape[-1:]))


_prefill = _ops.load("mla_prefill", out=_new_output, lse=new_statistic)


class _Options(TypedDict, total=False):
    softmax_scale: Required[float]
    k_rope: Tensor | None
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    causal: bool
    indices: Tensor | None
    earlier_out: Tensor | None
    earlier_lse: Tensor | None
    out: Tensor | None
    lse: Tensor | None


@overload
def mla_prefill(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[False] = False, **options: Unpack[_Options]
) -> Tensor: ...
@overload
def mla_prefill(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[True], **options: Unpack[_Options]
) -> tuple[Tensor, Tensor]: ...
def mla_prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    softmax_scale: float | None = None,
    k_rope: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    causal: bool = True,
    indices: Tensor | None = None,
    earlier_out: Tensor | None = None,
    earlier_lse: Tensor | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention over keys and values that have been expanded for each head, within each request of a ragged batch.

    Args:
        q: `[tokens, heads, width]` in bf16 or fp16. With v's, the width is 192 and 128, 256 and 256, or 128 and 128.
        k: `[k_tokens, heads, width]`, or 64 narrower with `k_rope`. It may be a view, like the others. With fewer
            heads than `q`, neighbouring heads of `q` share one.
        v: `[k_tokens, heads, v_width]`.
        softmax_scale: Required and positive. The model's own, which no shape tells.
        k_rope: `[k_tokens, 64]` or `[k_tokens, 1, 64]`: the last columns of `k`, for all heads.
        cu_seqlens_q: int32 `[batch + 1]`: where each request starts in `q`, and the last ends. Without it there is one
            request. Tokens of no request are not written.
        cu_seqlens_k: The same for `k` and `v`. The two go together.
        causal: A request's last token sees all its keys, and each earlier token one fewer.
        indices: int32 `[tokens, topk]`: a token attends only to these positions of its request, in any order. One that
            is repeated counts once, and one that the token cannot see, such as -1, is skipped.
        earlier_out: An output over other keys, which this call continues. It may be `out`.
        earlier_lse: Its lse, which may be `lse`. Where it is infinite, the row is empty and is not read.
        out: Where to write the output.
        lse: Where to write the lse, with any strides.
        return_lse: Also return the log of each row's sum of exponentials.

    Returns:
        The output, `[tokens, heads, v_width]`. With `return_lse`, also fp32 `[tokens, heads]` in natural log. A row
        that sees no key has an output of 0 and an lse of -inf.

    Raises:
        InputError: An argument, which the message names, has a wrong dtype, shape, device, stride or alignment.
        NoDeviceError: The GPU is not a Hopper.
    """
    results: tuple[Tensor, Tensor] = _prefill(
        q, k, v, k_rope, cu_seqlens_q, cu_seqlens_k, indices, earlier_out, earlier_lse, out,
        True if return_lse and lse is None else lse, softmax_scale, causal,
    )  # fmt: skip
    return results if return_lse else results[0]


def prefers_prefill(
    q_len: int, context: int, *, heads: int, topk: int = 2048, qk_width: int = 192, v_width: int = 128
) -> bool:
    """Whether expanding a request's keys and calling `mla_prefill` with `indices` is faster than `mla_sparse`.

    Both give the same attention. It needs no GPU.

    Args:
        q_len: The request's new tokens.
        context: All its tokens, with the new ones.
        heads: The heads on this rank.
        topk: The keys that a token selects.
        qk_width: Of an expanded head of q and k.
        v_width: Of an expanded head of v.
    """
    return bool(_native.functions["prefers_prefill"](q_len, context, topk, heads, qk_width, v_width))
