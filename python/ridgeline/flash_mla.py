"""FlashMLA's decoding and prefill calls, with its conventions: `from ridgeline import flash_mla`.

Ridgeline schedules on the device within each call, so metadata is accepted in either style and never read.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import _ops
from ._errors import InputError
from ._mla import new_output, new_statistic
from ._prefill import mla_prefill
from ._sparse import LATENT

__all__ = [
    "FlashMLASchedMeta",
    "flash_attn_varlen_func",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "flash_mla_with_kvcache_fp8",
    "get_mla_decoding_metadata",
    "get_mla_metadata",
    "get_mla_metadata_dense_fp8",
]

_METADATA_COLUMNS = 8
_ROWS_PER_PART = 64
_SPARSE_NAMES = (
    "attn_sink", "extra_k_cache", "extra_indices_in_kvcache", "topk_length", "extra_topk_length", "kv_format",
)  # fmt: skip
_KV_FORMATS = {"V32": "v3.2", "V32_NO_ROPE": "v3.2-no-rope", "V4": "v4", "V41": "v4.1", "V41_FP4": "v4.1-fp4"}
_V41_BYTES = 528


@dataclass
class FlashMLASchedMeta:
    """Stands in for FlashMLA's schedule. Callers may set its fields."""

    have_initialized: bool = False
    config: object = None
    tile_scheduler_metadata: Tensor | None = None
    num_splits: Tensor | None = None


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    """An empty schedule, whatever the arguments. For tensors, import `ridgeline.flash_mla_2025` instead."""
    return FlashMLASchedMeta(), None


def get_mla_metadata_dense_fp8(
    cache_seqlens: Tensor, num_q_tokens_per_head_k: int, num_heads_k: int
) -> tuple[Tensor, Tensor]:
    """int32 zeros of `[parts, 8]` and `[batch + 1]`, shaped as FlashMLA's so that they fit callers' graph buffers."""
    if not isinstance(cache_seqlens, Tensor) or cache_seqlens.dim() != 1 or not cache_seqlens.is_cuda:
        raise InputError("cache_seqlens must be a tensor of [batch] on a CUDA device.")
    for name, count in (("num_q_tokens_per_head_k", num_q_tokens_per_head_k), ("num_heads_k", num_heads_k)):
        if count < 1:
            raise InputError(f"{name} is {count}; it must be at least 1.")
    sms = torch.cuda.get_device_properties(cache_seqlens.device).multi_processor_count
    row_tiles = -(-num_q_tokens_per_head_k // _ROWS_PER_PART)
    parts = max(sms // num_heads_k // row_tiles, 1)
    return (
        cache_seqlens.new_zeros((parts, _METADATA_COLUMNS), dtype=torch.int32),
        cache_seqlens.new_zeros(cache_seqlens.shape[0] + 1, dtype=torch.int32),
    )


def get_mla_decoding_metadata(
    cache_seqlens: Tensor,
    num_q_tokens_per_head_k: int,
    num_heads_k: int,
    num_heads_q: int | None = None,
    is_fp8_kvcache: bool = False,
    topk: int | None = None,
    use_legacy: bool = True,
) -> tuple[Tensor, Tensor]:
    """The name that SGLang's fork has for the 2025 `get_mla_metadata`."""
    return get_mla_metadata_dense_fp8(cache_seqlens, num_q_tokens_per_head_k, num_heads_k)


def _layout(k_cache: Tensor, kv_format: str | None, use_legacy: bool | None) -> str | None:
    """Ridgeline's name for what SGLang's two keywords say. Only its legacy kernels keep V4.1's scales apart."""
    if kv_format is None:
        is_v41 = use_legacy is False and isinstance(k_cache, Tensor) and k_cache.shape[-1:] == (_V41_BYTES,)
        return "v4.1" if is_v41 else None
    if not isinstance(kv_format, str):
        raise InputError("kv_format must be a string.")
    layout = _KV_FORMATS.get(kv_format, kv_format)
    if not kv_format.startswith("V41"):
        return layout
    if use_legacy is None:
        raise InputError(
            f"kv_format is {kv_format!r}, whose scales lie at the page's end with use_legacy=True and after each token "
            f"with use_legacy=False. Pass that too, or set kv_format to '{layout}-page-scales' or '{layout}'."
        )
    return f"{layout}-page-scales" if use_legacy else layout


def _new_decode_lse(given: dict[str, Any]) -> Tensor:
    q: Tensor = given["q"]
    if q.dim() != 4:
        raise InputError(f"q has shape {list(q.shape)}; it must be [batch, q_len, heads, width].")
    return q.new_empty((q.shape[0], q.shape[2], q.shape[1]), dtype=torch.float32)


def _new_sparse_output(given: dict[str, Any]) -> Tensor:
    return new_output(given["q"], LATENT, "head_dim_v")


_decode = _ops.load(
    "flash_mla_decode", out=lambda given: new_output(given["q"], given["head_dim_v"], "head_dim_v"), lse=_new_decode_lse
)
_sparse_decode = _ops.load("flash_mla_sparse_decode", out=_new_sparse_output, lse=_new_decode_lse)
_sparse_prefill = _ops.load(
    "flash_mla_sparse_prefill", out=_new_sparse_output, max_logits=new_statistic, lse=new_statistic
)


def _check_sparse_width(name: str, width: int) -> None:
    if width != LATENT:
        raise InputError(f"{name} is {width!r}; sparse attention needs {LATENT}.")


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: FlashMLASchedMeta | Tensor | None,
    num_splits: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool | None = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    out: Tensor | None = None,
    enable_batch_invariant: bool = False,
    *,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
    kv_format: str | None = None,
    use_legacy: bool | None = None,
    heads_per_group: int = 0,
) -> tuple[Tensor, Tensor]:
    """MLA decode: dense, or sparse with `indices`, in which case the table and `cache_seqlens` are not read.

    The cache's dtype and width tell its layout, whatever `is_fp8_kvcache` says. Tokens of 528 or 288 bytes fit several,
    so `kv_format` must name theirs, in SGLang's words or in those of `mla_sparse`.

    Returns:
        The output, `[batch, q_len, heads, head_dim_v]`, and the lse, fp32 `[batch, heads, q_len]` in natural log. A row
        that sees no token has an output of 0 and an lse of +inf.

    Raises:
        InputError: An argument, which the message names, is wrong.
    """
    if heads_per_group:
        raise InputError(f"heads_per_group is {heads_per_group}; packed query tokens are not read. Pass them unpacked.")
    if indices is not None:
        if causal or descale_q is not None or descale_k is not None:
            raise InputError("indices cannot be combined with causal, descale_q or descale_k.")
        _check_sparse_width("head_dim_v", head_dim_v)
        sparse: tuple[Tensor, Tensor] = _sparse_decode(
            q, out, k_cache, indices, topk_length, extra_k_cache, extra_indices_in_kvcache, extra_topk_length,
            attn_sink, None, softmax_scale, enable_batch_invariant, _layout(k_cache, kv_format, use_legacy),
        )  # fmt: skip
        return sparse
    companions = (attn_sink, extra_k_cache, extra_indices_in_kvcache, topk_length, extra_topk_length, kv_format)
    for argument in companions:
        if argument is not None:
            name = next(name for name, each in zip(_SPARSE_NAMES, companions, strict=True) if each is argument)
            raise InputError(f"{name} belongs to sparse attention, so it needs indices.")
    results: tuple[Tensor, Tensor] = _decode(
        q, k_cache, block_table, cache_seqlens, out, descale_q, descale_k, None, head_dim_v, softmax_scale, causal,
        enable_batch_invariant,
    )  # fmt: skip
    return results


def flash_mla_with_kvcache_fp8(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor,
    cache_seqlens: Tensor,
    head_dim_v: int,
    tile_scheduler_metadata: FlashMLASchedMeta | Tensor | None,
    num_splits: Tensor | None,
    softmax_scale: float | None = None,
    causal: bool = False,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The call of vLLM's fork: `q` and the cache in e4m3 with one fp32 scale each, and a bf16 output."""
    return flash_mla_with_kvcache(
        q, k_cache, block_table, cache_seqlens, head_dim_v, tile_scheduler_metadata, num_splits, softmax_scale, causal,
        descale_q=descale_q, descale_k=descale_k,
    )  # fmt: skip


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = LATENT,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    out: Tensor | None = None,
    *,
    use_legacy: bool | None = None,
    return_log2_lse: bool | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Sparse prefill of `q`, `[tokens, heads, width]`, over `kv`, `[slots, 1, width]`, at `[tokens, 1, topk]` indices.

    Returns:
        The output, `[tokens, heads, d_v]`, each row's largest scaled score, and its lse. Those two are fp32
        `[tokens, heads]` in natural log, or in base 2 with `return_log2_lse`. A row that sees no token has an output of
        0, -inf and +inf.

    Raises:
        InputError: An argument, which the message names, is wrong.
    """
    _check_sparse_width("d_v", d_v)
    results: tuple[Tensor, Tensor, Tensor] = _sparse_prefill(
        q, out, kv, indices, topk_length, attn_sink, None, None, sm_scale, bool(return_log2_lse)
    )
    return results


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_qo: Tensor,
    cu_seqlens_kv: Tensor,
    max_seqlen_qo: int,
    max_seqlen_kv: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    deterministic: bool = False,
    is_varlen: bool = True,
) -> tuple[Tensor, Tensor]:
    """Dense prefill, forward only: `mla_prefill` with a whole `k`. The longest lengths and the last two are not needed.

    Returns:
        The output, and its lse: fp32 `[tokens, heads]` in natural log, with each head's tokens side by side. A row that
        sees no key has an output of 0 and an lse of -inf.

    Raises:
        InputError: An argument, which the message names, is wrong.
    """
    if dropout_p != 0:
        raise InputError(f"dropout_p is {dropout_p}; it must be 0.")
    if not isinstance(q, Tensor) or q.dim() != 3:
        raise InputError("q must be a tensor of [tokens, heads, width].")
    tokens, heads, width = q.shape
    return mla_prefill(
        q,
        k,
        v,
        softmax_scale=width**-0.5 if softmax_scale is None else softmax_scale,
        cu_seqlens_q=cu_seqlens_qo,
        cu_seqlens_k=cu_seqlens_kv,
        causal=causal,
        lse=q.new_empty((heads, tokens), dtype=torch.float32).T,
        return_lse=True,
    )
