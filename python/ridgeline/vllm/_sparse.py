"""RIDGELINE_MLA_SPARSE: decode and prefill by `mla_sparse`, over the tokens that the model's indexer picked."""

from typing import ClassVar

import torch
from torch import Tensor

from ..layers._step import MAX_DECODE_Q_LEN
from . import _calls, _releases
from ._limits import HOPPER, PLAIN_FP8, require_plain_layer

_releases.require_recent()

from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.attention.sparse_mla_attention import (
    SparseMLACommonImpl,
    SparseMLACommonMetadata,
    SparseMLACommonMetadataBuilder,
)
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backend import AttentionBackend, AttentionCGSupport, AttentionLayer, max_decode_query_len
from vllm.v1.attention.backends.mla.sparse_utils import align_blocks_to_rows
from vllm.v1.attention.ops.metadata import compute_token_to_req_indices
from vllm.v1.kv_cache_interface import AttentionSpec

_WIDTHS = ((512, 64), (512, 0))


class SparseBuilder(SparseMLACommonMetadataBuilder):
    metadata_cls = SparseMLACommonMetadata
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self, kv_cache_spec: AttentionSpec, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        # The indices carry the causal mask, so the kernel is indifferent to q_len and to how a context is dealt out.
        self._init_reorder_batch_threshold(
            MAX_DECODE_Q_LEN, supports_spec_as_decode=True, supports_dcp_with_varlen=True
        )
        self.supports_draft_decode_metadata_update = self.dcp_world_size == 1

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: AttentionSpec) -> int:
        return max_decode_query_len(vllm_config)

    def update_draft_decode_metadata(self, metadata: SparseMLACommonMetadata) -> None:
        """Only each token's request is derived; the rest are the runner's own buffers."""
        if tokens := metadata.num_decode_tokens:
            compute_token_to_req_indices(metadata.query_start_loc, metadata.req_id_per_token, tokens, tokens)


class SparseImpl(SparseMLACommonImpl):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_mtp_with_cp_non_trivial_interleave_size = True
    supports_pcp = False
    supports_shardq = True
    group_conversion_decode_only = True

    def __init__(self, **layer: object) -> None:
        require_plain_layer(SparseBackend.get_name(), layer, _WIDTHS)
        self._config = get_current_vllm_config()
        if layer["kv_cache_dtype"] in PLAIN_FP8:
            layer["kv_cache_dtype"] = self._config.cache_config.cache_dtype = "fp8_ds_mla"
        super().__init__(**layer)
        # vLLM's dense prefill gathers tokens into rows as wide as the model's, and these are 64 wider.
        self.supports_dense_mha_prefill = self.kv_cache_dtype != "fp8_ds_mla" or self.qk_rope_head_dim > 0

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        """vLLM turns `fp8` into DeepSeek's layout only for backends that it knows, so the layer is told here."""
        super().process_weights_after_loading(act_dtype)
        for layer in self._config.compilation_config.static_forward_context.values():
            if getattr(layer, "impl", None) is self and layer.kv_cache_dtype in PLAIN_FP8:
                layer.kv_cache_dtype, layer._fp8_kv_needs_view = self.kv_cache_dtype, False

    def _forward_mqa_kernel(
        self,
        q: _calls.Query,
        kv_cache: Tensor,
        topk_indices: Tensor,
        valid_counts: Tensor,
        *,
        layer: AttentionLayer,
        block_size: int,
        is_decode: bool,
    ) -> _calls.Result:
        return _calls.sparse(
            q,
            kv_cache,
            topk_indices,
            valid_counts,
            softmax_scale=self.scale,
            return_lse=self.need_to_return_lse_for_decode,
        )


class SparseBackend(AttentionBackend):
    supported_dtypes: ClassVar = [torch.bfloat16]
    supported_kv_cache_dtypes: ClassVar = ["auto", "bfloat16", "fp8_ds_mla", *PLAIN_FP8]

    @staticmethod
    def get_name() -> str:
        return "RIDGELINE_MLA_SPARSE"

    @staticmethod
    def get_builder_cls() -> type[SparseBuilder]:
        return SparseBuilder

    @staticmethod
    def get_impl_cls() -> type[SparseImpl]:
        return SparseImpl

    @classmethod
    def is_mla(cls) -> bool:
        return True

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [latent + rope for latent, rope in _WIDTHS]

    @classmethod
    def supports_compute_capability(cls, capability: DeviceCapability) -> bool:
        return tuple(capability) == HOPPER

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        return align_blocks_to_rows(spec)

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
        if use_mla and not use_sparse:
            return "the model's attention is dense. Pass --attention-backend RIDGELINE_MLA"
        return None


_releases.require_same_members(SparseBuilder, SparseImpl, SparseBackend, own=["metadata_cls"])
