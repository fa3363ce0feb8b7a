"""RIDGELINE_MLA: decode by `mla_decode`. Long prefills and cache writes stay with vLLM."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..layers._step import MAX_DECODE_Q_LEN
from . import _calls, _releases
from ._limits import HOPPER, require_plain_layer

_releases.require_recent()

from vllm import envs
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadata,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backend import AttentionCGSupport, AttentionLayer, max_decode_query_len
from vllm.v1.kv_cache_interface import AttentionSpec

_WIDTHS = ((512, 64), (512, 0), (256, 64))


@dataclass
class DecodeMetadata(MLACommonDecodeMetadata):
    requests: _calls.Requests


class DenseBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    supports_non_causal_multi_token_decode = True
    supports_non_causal_multi_token_dcp = True

    def __init__(
        self, kv_cache_spec: AttentionSpec, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        # An invariant call may read the cache once for each query token, which is too slow for short prompts.
        self.reorder_batch_threshold = 1 if envs.VLLM_BATCH_INVARIANT else MAX_DECODE_Q_LEN
        # The causal mask over a shard knows only tokens that are dealt out one by one.
        dealt_singly = vllm_config.parallel_config.cp_kv_cache_interleave_size == 1
        super().__init__(kv_cache_spec, layer_names, vllm_config, device, supports_dcp_with_varlen=dealt_singly)
        # vLLM does not advance a shard's lengths between draft steps.
        self.supports_draft_decode_metadata_update = self.dcp_world_size == 1
        speculation = vllm_config.speculative_config
        self._gpu_decides_q_lens = speculation is not None and speculation.enable_adaptive_verification

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: AttentionSpec) -> int:
        return max_decode_query_len(vllm_config)

    def update_draft_decode_metadata(self, metadata: MLACommonMetadata) -> None:
        """Nothing is derived from the lengths: the kernel reads the runner's own buffers."""

    def _build_decode(
        self,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        max_seq_len: int,
        query_start_loc_cpu: Tensor,
        query_start_loc_device: Tensor,
        num_decode_tokens: int,
        max_query_len: int,
        dcp_tot_seq_lens_device: Tensor | None,
    ) -> DecodeMetadata:
        q_len = None
        if max_query_len == 1 or not self._gpu_decides_q_lens:
            q_len = _calls.uniform_q_len(query_start_loc_cpu.tolist(), num_decode_tokens)
        requests = _calls.Requests(
            table=block_table_tensor,
            lengths=seq_lens_device,
            q_starts=None if q_len else query_start_loc_device,
            max_q_len=q_len or max_query_len,
            total_lengths=dcp_tot_seq_lens_device,
        )
        return DecodeMetadata(block_table_tensor, seq_lens_device, dcp_tot_seq_lens_device, requests)


class DenseImpl(MLACommonImpl):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_pcp = False

    def __init__(self, **layer: object) -> None:
        require_plain_layer(DenseBackend.get_name(), layer, _WIDTHS)
        super().__init__(**layer)
        # Over an fp8 cache a 16-bit query is as fast, more accurate, and saves a launch.
        self.supports_quant_query_input = False
        self._batch_invariant = envs.VLLM_BATCH_INVARIANT

    def forward_mqa(
        self, q: _calls.Query, kv_c_and_k_pe_cache: Tensor, attn_metadata: MLACommonMetadata, layer: AttentionLayer
    ) -> _calls.Result:
        return _calls.decode(
            q,
            kv_c_and_k_pe_cache,
            attn_metadata.decode.requests,
            latent=self.kv_lora_rank,
            softmax_scale=self.scale,
            causal=attn_metadata.causal,
            q_scale=layer._q_scale,
            cache_scale=layer._k_scale,
            rank=self.dcp_rank,
            world_size=self.dcp_world_size,
            batch_invariant=self._batch_invariant,
            return_lse=self.need_to_return_lse_for_decode,
        )


class DenseBackend(MLACommonBackend):
    supported_kv_cache_dtypes: ClassVar = ["auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_ds_mla"]

    @staticmethod
    def get_name() -> str:
        return "RIDGELINE_MLA"

    @staticmethod
    def get_builder_cls() -> type[DenseBuilder]:
        return DenseBuilder

    @staticmethod
    def get_impl_cls() -> type[DenseImpl]:
        return DenseImpl

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [latent + rope for latent, rope in _WIDTHS]

    @classmethod
    def supports_compute_capability(cls, capability: DeviceCapability) -> bool:
        return tuple(capability) == HOPPER

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_combination(
        cls,
        head_size: int,
        dtype: torch.dtype,
        kv_cache_dtype: str | None,
        block_size: int | None,
        use_mla: bool,
        has_sink: bool,
        use_sparse: bool,
        use_mm_prefix: bool,
        device_capability: DeviceCapability,
    ) -> str | None:
        if use_sparse:
            return "the model's attention is sparse. Pass --attention-backend RIDGELINE_MLA_SPARSE"
        if kv_cache_dtype == "fp8_ds_mla" and (head_size, dtype) != (576, torch.bfloat16):
            return "an fp8_ds_mla cache takes a bfloat16 model with heads 576 wide. Pass --kv-cache-dtype fp8"
        if kv_cache_dtype in ("bfloat16", "float16") and dtype is not getattr(torch, kv_cache_dtype):
            return f"the cache is {kv_cache_dtype} and the model {dtype}. Pass --kv-cache-dtype auto"
        return None


_releases.require_same_members(DenseBuilder, DenseImpl, DenseBackend)
