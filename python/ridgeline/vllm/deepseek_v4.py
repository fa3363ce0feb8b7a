"""DeepSeek V4 with its decode steps on `mla_sparse`, for `--model-class-overrides`.

This model picks its attention layer from a fixed list, whatever backend is named, so it takes a model class.
"""

from torch import Tensor
from torch.nn import Module

from .._errors import InputError
from . import _calls, _releases
from ._limits import require_hopper

_releases.require_recent()

from vllm.config import VllmConfig
from vllm.models.deepseek_v4.common.ops import compute_global_topk_indices_and_lens
from vllm.models.deepseek_v4.nvidia import flashmla, model
from vllm.models.deepseek_v4.sparse_mla import DeepseekV4FlashMLAMetadata
from vllm.platforms import current_platform
from vllm.v1.attention.backends.mla.sparse_swa import DeepseekSparseSWAMetadata

__all__ = ["DeepseekV4ForCausalLM"]

_INDEXED_RATIO = 4


class _Attention(flashmla.DeepseekV4FlashMLAAttention):
    def _forward_decode(
        self,
        q: Tensor,
        kv_cache: Tensor | None,
        swa_metadata: DeepseekSparseSWAMetadata,
        attn_metadata: DeepseekV4FlashMLAMetadata,
        swa_only: bool,
        output: Tensor,
    ) -> None:
        window = _calls.Picks(
            self.swa_cache_layer.kv_cache, swa_metadata.decode_swa_indices, swa_metadata.decode_swa_lens
        )
        compressed = None
        if kv_cache is not None:
            compressed = _calls.Picks(kv_cache, *self._compressed_picks(len(q), swa_metadata, attn_metadata))
        _calls.windowed(
            q, window, compressed, heads=self.n_local_heads, sink=self.attn_sink, softmax_scale=self.scale, out=output
        )

    def _compressed_picks(
        self, tokens: int, swa_metadata: DeepseekSparseSWAMetadata, attn_metadata: DeepseekV4FlashMLAMetadata
    ) -> tuple[Tensor, Tensor]:
        if self.compress_ratio != _INDEXED_RATIO:
            return attn_metadata.c128a_global_decode_topk_indices, attn_metadata.c128a_decode_topk_lens
        return compute_global_topk_indices_and_lens(
            self.topk_indices_buffer[:tokens],
            swa_metadata.token_to_req_indices,
            attn_metadata.block_table,
            attn_metadata.block_size // _INDEXED_RATIO,
            swa_metadata.is_valid_token,
        )


def replace_attention(whole: Module) -> int:
    """Returns how many layers are now Ridgeline's."""
    layers = [each for each in whole.modules() if type(each) in (flashmla.DeepseekV4FlashMLAAttention, _Attention)]
    for layer in layers:
        layer.__class__ = _Attention
    return len(layers)


class DeepseekV4ForCausalLM(model.DeepseekV4ForCausalLM):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        require_hopper(current_platform.get_device_capability())
        if model._select_dsv4_attn_cls(vllm_config) is not flashmla.DeepseekV4FlashMLAAttention:
            raise InputError(
                f"The attention backend is {vllm_config.attention_config.backend.name}; Ridgeline reads the caches of "
                "the default one. Leave out --attention-backend."
            )
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        replace_attention(self)


_releases.require_same_members(_Attention, own=["_compressed_picks"])
