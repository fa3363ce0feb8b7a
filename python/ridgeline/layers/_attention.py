"""The first half of a layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._errors import InputError
from .._gemm import gemm
from ._core import Core, IndexInputs
from ._parts import (
    INDEX_WIDTH,
    LATENT,
    MOST_UNQUANTISED_TOKENS,
    ROPE,
    SCALE_BLOCK,
    Indexer,
    Norm,
    Projected,
    Projection,
    project_input,
    quantise_after_norm,
)
from ._step import CHUNK_TOKENS, Step

_WORKSPACE_BYTES = 256 << 20
# A cached token passes through fp32 on its way from 8 bits to bf16.
_GATHERED_BYTES = 12 * (LATENT + ROPE)


@dataclass(frozen=True, kw_only=True)
class AttentionBlock:
    """The norm, MLA with its projections, and the write to the cache.

    Attributes:
        heads: Those of this rank.
        qkv_a: The rows of `q_a_proj`, and then the 576 of `kv_a_proj_with_mqa`.
        q_b: This rank's rows of `q_b_proj`, and then any indexer's `wq_b`.
        kv_b: This rank's rows of `kv_b_proj`, contiguous.
        o: This rank's columns of `o_proj`.
        rope: `[positions, 64]` in fp32 or bf16: 32 cosines and then 32 sines, with any YaRN factor. Neighbouring
            columns turn together.
        softmax_scale: The model's own.
    """

    heads: int
    norm: Norm
    qkv_a: Projection
    q_norm: Norm
    q_b: Projection
    kv_norm: Norm
    kv_b: Projection
    o: Projection
    rope: Tensor
    softmax_scale: float
    indexer: Indexer | None = None

    def __post_init__(self) -> None:
        heads, q_rows, o_columns = self.heads, self._q_rows, self.o.weight.shape[-1]
        if (
            heads < 1
            or q_rows % heads
            or o_columns % heads
            or len(self.kv_b.weight) != q_rows - heads * ROPE + o_columns
        ):
            raise InputError(
                f"heads is {heads}, which does not fit {q_rows} rows of q_b, {len(self.kv_b.weight)} of kv_b and "
                f"{o_columns} columns of o."
            )
        if len(self.qkv_a.weight) != (rows := len(self.q_norm.weight) + LATENT + ROPE):
            raise InputError(f"qkv_a has {len(self.qkv_a.weight)} rows; with this q_norm it must have {rows}.")

    @property
    def _q_rows(self) -> int:
        return len(self.q_b.weight) - (0 if self.indexer is None else self.indexer.heads * INDEX_WIDTH)

    def __call__(
        self,
        hidden: Tensor,
        residual: Tensor | None,
        step: Step,
        cache: Tensor,
        index_cache: Tensor | None = None,
        cache_scale: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """This rank's partial sum for `hidden + residual`, and that new residual. Rows of padding may hold anything.

        Args:
            hidden: `[tokens, width]`.
            residual: The same, or None in the first layer.
            step: Says which token is which.
            cache: As for `mla_decode`, with one KV head. A sparse model's is bf16, or has DeepSeek V3.2's 656 bytes.
            index_cache: For a sparse model, as for `index_topk`. It has the pages of `cache`.
            cache_scale: One fp32 value, required with an fp8 cache.
        """
        projected, residual = self.project(hidden, residual)
        core = self._core(projected, step, cache, index_cache, cache_scale)
        if not self._attention_quantises(projected.out, step):
            core.run()
            return self.o(projected.out), residual
        values, scales = core.run_quantised()
        values, (weight, b_scales) = values.view(torch.float8_e4m3fn), self.o
        return gemm(values, weight, a_scales=scales.T, b_scales=b_scales, constant_weights=True), residual

    def _attention_quantises(self, out: Tensor, step: Step) -> bool:
        """Whether `o` would quantise its input, and all of that comes from one kernel, which can do so itself."""
        is_one_run = step.decodes is not None and step.decodes.tokens == len(out)
        has_whole_blocks = out.shape[1] % (self.heads * SCALE_BLOCK) == 0
        return self.o.scales is not None and len(out) > MOST_UNQUANTISED_TOKENS and is_one_run and has_whole_blocks

    def project(self, hidden: Tensor, residual: Tensor | None) -> tuple[Projected, Tensor]:
        """The first part of a call, which needs no step. `attend` is the second, and `o(projected.out)` the last."""
        norm, key_b = self.norm, None if self.indexer is None else self.indexer.key_and_weights
        if key_b is not None and key_b.scales is None:
            total, qkv, key = project_input(
                hidden, residual, norm.weight, *self.qkv_a, key_b.weight, None if residual is None else True,
                None, None, norm.epsilon, quantise_after_norm(hidden),
            )  # fmt: skip
            residual = hidden if residual is None else total
        else:
            normalised = None if key_b is None else hidden.new_empty(hidden.shape)
            qkv, residual = self.qkv_a.after(norm, hidden, residual, normalised=normalised)
            key = None if key_b is None or normalised is None else key_b(normalised)
        q, _ = self.q_b.after(self.q_norm, qkv[:, : -LATENT - ROPE])
        out = hidden.new_empty((len(hidden), self.o.weight.shape[1]))
        return Projected(q, qkv[:, -LATENT - ROPE :], key, out), residual

    def attend(
        self,
        projected: Projected,
        step: Step,
        cache: Tensor,
        index_cache: Tensor | None = None,
        cache_scale: Tensor | None = None,
    ) -> None:
        """Cache the new tokens, and fill `projected.out`. Without this, one graph serves any step of a size."""
        self._core(projected, step, cache, index_cache, cache_scale).run()

    def _core(
        self, projected: Projected, step: Step, cache: Tensor, index_cache: Tensor | None, cache_scale: Tensor | None
    ) -> Core:
        q, kv, key, out = projected
        used = (step.decodes.tokens if step.decodes else 0) + (step.prompts._tokens if step.prompts else 0)
        if not used <= len(q) == len(step.positions):
            raise InputError(f"hidden has {len(q)} tokens; step has {len(step.positions)} positions, and uses {used}.")
        if step.prompts is not None and step.prompts.page_size != cache.shape[1]:
            raise InputError(f"cache has pages of {cache.shape[1]} tokens, and step of {step.prompts.page_size}.")
        index = None
        if self.indexer is not None and key is not None:
            if index_cache is None or index_cache.shape[:2] != cache.shape[:2]:
                raise InputError("index_cache must have the pages of cache, since the block has an indexer.")
            q, index_q = q.split([self._q_rows, self.indexer.heads * INDEX_WIDTH], 1)
            index = IndexInputs(self.indexer, index_q.unflatten(1, (-1, INDEX_WIDTH)), key, index_cache)
        if used < len(out):
            out[used:].zero_()
        q, out = q.unflatten(1, (self.heads, -1)), out.unflatten(1, (self.heads, -1))
        weights = self.kv_norm, self.kv_b, self.rope, self.softmax_scale
        return Core(*weights, step, q, kv, out, cache, cache_scale, index)

    def spare_bytes(self, tokens: int) -> int:
        """A bound on the memory that `attend` takes during a step of so many tokens, whatever their contexts."""
        absorbed = 2 * 2 * tokens * self.heads * LATENT
        expanded = CHUNK_TOKENS * (2 * len(self.kv_b.weight) + _GATHERED_BYTES)
        lists = 0 if self.indexer is None else tokens * (4 * self.indexer.topk + CHUNK_TOKENS // 8)
        return absorbed + expanded + lists + _WORKSPACE_BYTES
