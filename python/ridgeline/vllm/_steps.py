"""The backends of layers that `ridgeline.layers` runs. They only describe each step, and launch nothing."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionMetadataBuilder,
    CommonAttentionMetadata,
    max_decode_query_len,
)
from vllm.v1.attention.backends.mla.indexer import DeepseekV32IndexerBackend
from vllm.v1.attention.backends.utils import split_decodes_and_prefills
from vllm.v1.kv_cache_interface import AttentionSpec

from ..layers import Decodes, Prompts
from ..layers._step import MAX_DECODE_Q_LEN
from . import _releases
from ._calls import uniform_q_len
from ._dense import DenseBackend
from ._sparse import SparseBackend

_PAGE_SIZE = 64


class Requests(NamedTuple):
    decodes: Decodes | None
    prompts: Prompts | None
    table: Tensor


class _Builder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    reorder_batch_threshold = MAX_DECODE_Q_LEN

    def __init__(
        self, kv_cache_spec: AttentionSpec, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        speculation = vllm_config.speculative_config
        self._gpu_decides_q_lens = speculation is not None and speculation.enable_adaptive_verification
        self._longest_in_graphs = max_decode_query_len(vllm_config)

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: VllmConfig, kv_cache_spec: AttentionSpec) -> int:
        return max_decode_query_len(vllm_config)


class _TableBuilder(_Builder):
    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Tensor:
        table: Tensor = common_attn_metadata.block_table_tensor
        return table


class _RequestsBuilder(_Builder):
    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Requests:
        step, page_size = common_attn_metadata, self.kv_cache_spec.block_size
        count, prompt_count, tokens, _ = split_decodes_and_prefills(step, MAX_DECODE_Q_LEN)
        starts, table = step.query_start_loc_cpu.tolist(), step.block_table_tensor
        q_lens = [end - start for start, end in pairwise(starts)]
        if step.max_query_len > self._longest_in_graphs:
            # No graph holds this step, and the indexer's workspace follows the table's width.
            table = table[:, : -(-step.max_seq_len // page_size)]
        decodes = prompts = None
        if count and tokens:
            decodes = Decodes(table[:count], step.seq_lens[:count], tokens)
            longest = min(step.max_query_len, MAX_DECODE_Q_LEN) if self._gpu_decides_q_lens else max(q_lens[:count])
            if not uniform_q_len(starts[: count + 1], tokens) or (self._gpu_decides_q_lens and longest > 1):
                decodes = decodes._replace(q_starts=step.query_start_loc[: count + 1], max_q_len=max(longest, 1))
        if prompt_count:
            own = slice(count, count + prompt_count)
            prompts = Prompts(table[own], page_size, q_lens[own], step.seq_lens_cpu_upper_bound[own].tolist())
        return Requests(decodes, prompts, step.block_table_tensor)


class _Steps:
    @staticmethod
    def get_name() -> str:
        return "RIDGELINE_LAYERS"

    @staticmethod
    def get_builder_cls() -> type[_Builder]:
        return _RequestsBuilder

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        return _PAGE_SIZE

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        return True


class DenseSteps(_Steps, DenseBackend):  # type: ignore[misc]
    pass


class SparseSteps(_Steps, SparseBackend):  # type: ignore[misc]
    pass


class IndexSteps(_Steps, DeepseekV32IndexerBackend):
    @staticmethod
    def get_builder_cls() -> type[_Builder]:
        return _TableBuilder


_releases.require_same_members(_TableBuilder, _RequestsBuilder, DenseSteps, SparseSteps, IndexSteps)
