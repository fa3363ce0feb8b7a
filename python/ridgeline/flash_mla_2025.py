"""`ridgeline.flash_mla` for callers of FlashMLA's 2025 API, which SGLang has kept.

Its metadata is two tensors, and its sparse prefill gives logarithms in base 2.
"""

from torch import Tensor

from . import flash_mla
from ._errors import InputError
from ._sparse import LATENT
from .flash_mla import (
    FlashMLASchedMeta,
    flash_attn_varlen_func,
    flash_mla_with_kvcache,
    flash_mla_with_kvcache_fp8,
    get_mla_metadata_dense_fp8,
)

__all__ = [
    "FlashMLASchedMeta",
    "flash_attn_varlen_func",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "flash_mla_with_kvcache_fp8",
    "get_mla_metadata",
    "get_mla_metadata_dense_fp8",
]


def get_mla_metadata(
    cache_seqlens: Tensor | None = None,
    num_q_tokens_per_head_k: int | None = None,
    num_heads_k: int | None = None,
    num_heads_q: int | None = None,
    is_fp8_kvcache: bool = False,
    topk: int | None = None,
) -> tuple[Tensor, Tensor] | tuple[FlashMLASchedMeta, None]:
    """int32 zeros of `[parts, 8]` and `[batch + 1]`, which callers may copy into graph buffers. No call reads them.

    Without arguments it gives an empty `FlashMLASchedMeta`, as SGLang's does.
    """
    if cache_seqlens is None:
        return flash_mla.get_mla_metadata()
    if num_q_tokens_per_head_k is None or num_heads_k is None:
        raise InputError("cache_seqlens needs num_q_tokens_per_head_k and num_heads_k.")
    return get_mla_metadata_dense_fp8(cache_seqlens, num_q_tokens_per_head_k, num_heads_k)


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
    use_legacy: bool = True,
    return_log2_lse: bool | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """As in `ridgeline.flash_mla`, but each row's largest score and its lse are in base 2 unless a keyword says not."""
    base_2 = use_legacy if return_log2_lse is None else return_log2_lse
    return flash_mla.flash_mla_sparse_fwd(
        q, kv, indices, sm_scale, d_v, attn_sink, topk_length, out, return_log2_lse=base_2
    )
