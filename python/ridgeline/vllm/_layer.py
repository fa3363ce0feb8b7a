"""The forward pass of one of vLLM's decoder layers, with Ridgeline's blocks for either half or both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from vllm import envs
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.config import CUDAGraphMode
from vllm.distributed import tensor_model_parallel_all_reduce
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.attention.attention import get_attention_context
from vllm.model_executor.layers.attention.kv_transfer_utils import maybe_transfer_kv_layer

from .._errors import InputError
from ..layers import AttentionBlock, ExpertsBlock, Projected, Step
from ..layers._parts import LATENT, ROPE
from ._blocks import Foreign

Half: TypeAlias = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


def _step_and_caches(
    layer_name: str, block: AttentionBlock, positions: Tensor
) -> tuple[Step, Tensor, Foreign, Foreign]:
    """What a block takes after its tokens."""
    requests, core, cache, slots = get_attention_context(layer_name)
    index_cache = scale = None
    if block.indexer is not None:
        keys = core.indexer.k_cache
        index_cache = keys.kv_cache
        if get_forward_context().attn_metadata[keys.prefix].data_ptr() != requests.table.data_ptr():
            raise InputError("vLLM gave the indexer's cache a page table of its own. Leave out --worker-cls.")
    if cache.element_size() == 1 and cache.shape[-1] == LATENT + ROPE:
        cache, scale = cache.view(torch.float8_e4m3fn), core._k_scale
    return Step(positions, slots, requests.decodes, requests.prompts), cache, index_cache, scale


@maybe_transfer_kv_layer
def _run_whole(
    layer_name: str, block: AttentionBlock, positions: Tensor, hidden: Tensor, residual: Tensor | None
) -> tuple[Tensor, Tensor]:
    return block(hidden, residual, *_step_and_caches(layer_name, block, positions))


@eager_break_during_capture
@maybe_transfer_kv_layer
def _attend(layer_name: str, block: AttentionBlock, positions: Tensor, *tensors: Foreign) -> None:
    """A piecewise graph runs this anew in each step, on the tensors of its capture."""
    projected = Projected(*tensors)
    if get_attention_context(layer_name)[0] is None:
        # vLLM is measuring how much memory a step takes.
        projected.out.new_empty(block.spare_bytes(len(positions)), dtype=torch.uint8)
        projected.out.zero_()
    else:
        block.attend(projected, *_step_and_caches(layer_name, block, positions))


@dataclass(frozen=True)
class Layer:
    """Replaces `forward` of `theirs`, and leaves a half that is None to it.

    Attributes:
        name: That of the layer's cache.
        defers_sums: In the sparse models' layers each half gives a partial sum, which the next adds up over the ranks.
            In the dense ones each half of vLLM's does that itself.
    """

    theirs: Foreign
    name: str
    defers_sums: bool
    attention: AttentionBlock | None
    feed_forward: Half | None

    def __call__(
        self,
        positions: Tensor,
        hidden: Tensor,
        residual: Tensor | None,
        extra: Tensor | None = None,
        input_is_sequence_parallel: Literal[False] = False,
    ) -> tuple[Tensor, Tensor]:
        """`extra` is a dense model's scaling of q. A sparse one's is the first norm's result, which is made again."""
        if self.defers_sums and residual is not None:
            hidden = tensor_model_parallel_all_reduce(hidden)
        hidden, residual = self._first_half(positions, hidden, residual, extra)
        if self.defers_sums or self.attention is not None:
            hidden = tensor_model_parallel_all_reduce(hidden)
        if self.feed_forward is None:
            hidden, total = self.theirs.post_attention_layernorm(hidden, residual)
            return self.theirs.mlp(hidden), total
        if isinstance(self.feed_forward, ExpertsBlock):
            padding = get_forward_context().is_padding if envs.VLLM_MOE_SKIP_PADDING else None
            hidden, residual = self.feed_forward(hidden, residual, None if padding is None else padding[: len(hidden)])
        else:
            hidden, residual = self.feed_forward(hidden, residual)
        return hidden if self.defers_sums else tensor_model_parallel_all_reduce(hidden), residual

    def _first_half(
        self, positions: Tensor, hidden: Tensor, residual: Tensor | None, extra: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self.attention is None:
            norm = self.theirs.input_layernorm
            hidden, total = (norm(hidden), hidden) if residual is None else norm(hidden, residual)
            return self.theirs.self_attn(positions, hidden, *(() if self.defers_sums else (extra,))), total
        is_piecewise = get_forward_context().cudagraph_runtime_mode == CUDAGraphMode.PIECEWISE
        if not is_piecewise and get_attention_context(self.name)[0] is not None:
            result: tuple[Tensor, Tensor] = _run_whole(self.name, self.attention, positions, hidden, residual)
            return result
        projected, total = self.attention.project(hidden, residual)
        _attend(self.name, self.attention, positions, *projected)
        return self.attention.o(projected.out), total
