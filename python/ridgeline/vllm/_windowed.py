"""The attention of DeepSeek V4 and V4.1, over a window and a compressed cache, on `mla_sparse`."""

import sys
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, ModuleType

from torch import Tensor
from torch.nn import Module

from . import _calls, _releases
from ._blocks import Foreign

_releases.require_recent()

_MODULES = ("vllm.models.deepseek_v4.nvidia.flashmla", "vllm.models.deepseek_v41.nvidia.flashmla")
_PREFILL_KERNEL = "flash_mla_sparse_fwd"
_UNINDEXED_RATIO = 128


def _compressed_picks(
    module: ModuleType, layer: Foreign, tokens: int, window: Foreign, compressed: Foreign
) -> tuple[Tensor, Tensor]:
    if layer.compress_ratio == _UNINDEXED_RATIO:
        return compressed.c128a_global_decode_topk_indices, compressed.c128a_decode_topk_lens
    slots, counts = module.compute_global_topk_indices_and_lens(
        layer.topk_indices_buffer[:tokens],
        window.token_to_req_indices,
        compressed.block_table,
        compressed.block_size // layer.compress_ratio,
        window.is_valid_token,
    )
    return slots, counts


def _prefill_on_our_kernel(module: ModuleType, heads: int) -> Callable[..., None]:
    """vLLM's method, which gathers both caches and lists each token's rows. It sees a copy of its module's names."""
    theirs = module.DeepseekV4FlashMLAAttention._forward_prefill
    if _PREFILL_KERNEL not in theirs.__code__.co_names:
        raise ImportError(_releases.refusal(f", which has changed {theirs.__qualname__}"))
    return FunctionType(theirs.__code__, vars(module) | {_PREFILL_KERNEL: partial(_calls.gathered, heads=heads)})


@cache
def _subclass(module: ModuleType, base: type, heads: int) -> type:
    class Attention(base):  # type: ignore[misc]
        _forward_prefill = _prefill_on_our_kernel(module, heads)

        def _forward_decode(
            self,
            q: Tensor,
            kv_cache: Tensor | None,
            swa_metadata: Foreign,
            attn_metadata: Foreign,
            swa_only: bool,
            output: Tensor,
        ) -> None:
            window = _calls.Picks(
                self.swa_cache_layer.kv_cache, swa_metadata.decode_swa_indices, swa_metadata.decode_swa_lens
            )
            compressed = None
            if kv_cache is not None:
                picks = _compressed_picks(module, self, len(q), swa_metadata, attn_metadata)
                compressed = _calls.Picks(kv_cache, *picks)
            _calls.windowed(
                q, window, compressed, heads=heads, sink=self.attn_sink, softmax_scale=self.scale, out=output
            )

    _releases.require_same_members(Attention)
    return Attention


def replace_attention(model: Module) -> int:
    """Returns how many layers are now Ridgeline's: those that keep their caches as FlashMLA does."""
    count = 0
    for module in filter(None, map(sys.modules.get, _MODULES)):
        layer: Foreign
        for layer in model.modules():
            if isinstance(layer, module.DeepseekV4FlashMLAAttention):
                if type(layer).__module__ != __name__:
                    theirs: type = type(layer)
                    layer.__class__ = _subclass(module, theirs, layer.n_local_heads)
                count += 1
    return count
