"""The first half of a layer."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import InputError
from .._indexer import index_topk
from .._mla import mla_decode
from .._prefill import mla_prefill, prefers_prefill
from .._sparse import mla_sparse
from ._cache import gather
from ._parts import LATENT, ROPE, Norm, Projection, index_prepare, prepare, project_values
from ._step import CHUNK_TOKENS, Decodes, Prompts, Step

_INDEX_WIDTH = 128
_WORKSPACE_BYTES = 256 << 20
# A cached token passes through fp32 on its way from 8 bits to bf16.
_GATHERED_BYTES = 12 * (LATENT + ROPE)
# With so few tokens a product works out the norm before it at no cost.
_MAX_FUSED_NORM_TOKENS = 2


@dataclass(frozen=True, kw_only=True)
class Indexer:
    """What picks each token's keys in a sparse model. Every rank has all of it.

    Attributes:
        q_b: The checkpoint's `wq_b`.
        key_and_weights: The rows of `wk`, and then those of `weights_proj`.
        norm_weight: Of the key's LayerNorm, in fp32, like `norm_bias`.
        interleaved: Whether its rope turns neighbouring columns, as in GLM-5, or columns 32 apart, as in DeepSeek V3.2.
    """

    q_b: Projection
    key_and_weights: Projection
    norm_weight: Tensor
    norm_bias: Tensor
    interleaved: bool
    topk: int = 2048
    epsilon: float = 1e-6


class Projected(NamedTuple):
    """A step's tokens between the parts of an `AttentionBlock`. Each tensor has a row for each token."""

    q: Tensor
    kv: Tensor
    index_q: Tensor | None
    index_key: Tensor | None
    out: Tensor


@dataclass(frozen=True, kw_only=True)
class AttentionBlock:
    """The norm, MLA with its projections, and the write to the cache.

    Attributes:
        heads: Those of this rank.
        qkv_a: The rows of `q_a_proj`, and then the 576 of `kv_a_proj_with_mqa`.
        q_b: This rank's rows of `q_b_proj`.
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
        heads, q_rows, o_columns = self.heads, len(self.q_b.weight), self.o.weight.shape[-1]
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
        self.attend(projected, step, cache, index_cache, cache_scale)
        return self.o(projected.out), residual

    def project(self, hidden: Tensor, residual: Tensor | None) -> tuple[Projected, Tensor]:
        """The first part of a call, which needs no step. `attend` is the second, and `o(projected.out)` the last."""
        key = index_q = None
        if self.indexer is None:
            qkv, residual = self.qkv_a.after(self.norm, hidden, residual)
            q, _ = self.q_b.after(self.q_norm, qkv[:, : -LATENT - ROPE])
        else:
            (qkv, key), residual = _project_twice(self.qkv_a, self.indexer.key_and_weights, self.norm, hidden, residual)
            (q, index_q), _ = _project_twice(self.q_b, self.indexer.q_b, self.q_norm, qkv[:, : -LATENT - ROPE], None)
        out = hidden.new_empty((len(hidden), self.o.weight.shape[1]))
        return Projected(q, qkv[:, -LATENT - ROPE :], index_q, key, out), residual

    def attend(
        self,
        projected: Projected,
        step: Step,
        cache: Tensor,
        index_cache: Tensor | None = None,
        cache_scale: Tensor | None = None,
    ) -> None:
        """Cache the new tokens, and fill `projected.out`. A graph for any step of so many tokens leaves only this out."""
        q, kv, index_q, key, out = projected
        used = (step.decodes.tokens if step.decodes else 0) + (step.prompts._tokens if step.prompts else 0)
        if not used <= len(q) == len(step.positions):
            raise InputError(f"hidden has {len(q)} tokens; step has {len(step.positions)} positions, and uses {used}.")
        if step.prompts is not None and step.prompts.page_size != cache.shape[1]:
            raise InputError(f"cache has pages of {cache.shape[1]} tokens, and step of {step.prompts.page_size}.")
        index = None
        if self.indexer is not None and index_q is not None and key is not None:
            if index_cache is None or index_cache.shape[:2] != cache.shape[:2]:
                raise InputError("index_cache must have the pages of cache, since the block has an indexer.")
            index = _Index.of(self.indexer, index_q, key, self.rope, step, index_cache)
        if used < len(out):
            out[used:].zero_()
        heads = (self.heads, -1)
        _Attention(self, step, q.unflatten(1, heads), kv, out.unflatten(1, heads), cache, cache_scale, index).run()

    def spare_bytes(self, tokens: int) -> int:
        """A bound on the memory that `attend` takes during a step of so many tokens, whatever their contexts."""
        absorbed = 2 * 2 * tokens * self.heads * LATENT
        expanded = CHUNK_TOKENS * (2 * len(self.kv_b.weight) + _GATHERED_BYTES)
        lists = 0 if self.indexer is None else tokens * (4 * self.indexer.topk + CHUNK_TOKENS // 8)
        return absorbed + expanded + lists + _WORKSPACE_BYTES


def _project_twice(
    first: Projection, second: Projection, norm: Norm, x: Tensor, residual: Tensor | None
) -> tuple[tuple[Tensor, Tensor], Tensor]:
    if len(x) <= _MAX_FUSED_NORM_TOKENS:
        product, total = first.after(norm, x, residual)
        return (product, second.after(norm, total)[0]), total
    normalised, total = norm(x, residual)
    return (first(normalised), second(normalised)), total


class _Index(NamedTuple):
    """The arguments of `index_topk` for all tokens of a step."""

    q: Tensor
    weights: Tensor
    lengths: Tensor
    cache: Tensor
    topk: int

    @staticmethod
    def of(indexer: Indexer, q: Tensor, key: Tensor, rope: Tensor, step: Step, cache: Tensor) -> "_Index":
        """Also caches the keys."""
        q, weights, lengths = index_prepare(
            cache, q.unflatten(1, (-1, _INDEX_WIDTH)), key, indexer.norm_weight, indexer.norm_bias, rope, step.positions,
            step.slots, None, None, None, indexer.epsilon, indexer.interleaved,
        )  # fmt: skip
        return _Index(q, weights, lengths, cache, indexer.topk)

    def lists(self, own: slice, table: Tensor, starts: Tensor | None, positions: bool = False) -> Tensor:
        inputs = self.q[own], self.weights[own], self.cache, table, self.lengths[own]
        return index_topk(*inputs, topk=self.topk, cu_seqlens_q=starts, positions=positions)


class _Attention(NamedTuple):
    """From a step's projected tokens to each head's output. Each method takes the tokens that are its `own`."""

    block: AttentionBlock
    step: Step
    q: Tensor
    kv: Tensor
    out: Tensor
    cache: Tensor
    cache_scale: Tensor | None
    selection: _Index | None

    def run(self) -> None:
        decodes, prompts, first = self.step.decodes, self.step.prompts, 0
        if decodes is not None:
            own = slice(0, first := decodes.tokens)
            if self.selection is None:
                self._decode(own, decodes)
            else:
                self._sparse(own, self.selection.lists(own, decodes.block_table, decodes.q_starts))
        if prompts is None or prompts._tokens == 0:
            return
        if self.selection is None:
            self._dense_prompts(slice(first, first + prompts._tokens), prompts)
            return
        for expands, run in prompts._split(tuple(map(self._expands, prompts.q_lens, prompts.contexts))):
            own = slice(first, first := first + run._tokens)
            if not expands:
                self._sparse(own, self.selection.lists(own, run._narrow_table, run._q_starts))
            elif max(run.contexts) <= self.selection.topk:
                self._dense_prompts(own, run)
            else:
                self._masked_prompts(own, run, self.selection.lists(own, run._narrow_table, run._q_starts, True))

    def _expands(self, q_len: int, context: int) -> bool:
        widths = {"qk_width": self.q.shape[-1], "v_width": self.out.shape[-1]}
        return self.selection is None or (
            context <= CHUNK_TOKENS
            and prefers_prefill(q_len, context, heads=self.block.heads, topk=self.selection.topk, **widths)
        )

    def _prepare(self, own: slice, absorbs: bool) -> Tensor:
        block, step = self.block, self.step
        absorbed: Tensor = prepare(
            self.cache, self.q[own], self.kv[own], block.kv_norm.weight, block.rope, step.positions[own], step.slots[own],
            self.cache_scale, *(block.kv_b if absorbs else (None, None)), absorbs or None, block.kv_norm.epsilon,
        )[0]  # fmt: skip
        return absorbed

    def _project_values(self, own: slice, latent: Tensor) -> None:
        project_values(latent, *self.block.kv_b, self.out[own], self.out.shape[-1])

    def _decode(self, own: slice, decodes: Decodes) -> None:
        q, q_rope = self._prepare(own, absorbs=True), self.q[own, :, -ROPE:]
        if decodes.q_starts is None:
            q, q_rope = (each.unflatten(0, (len(decodes.lengths), -1)) for each in (q, q_rope))
        # The kernel skips tokens of no request, and later kernels must not find NaN there.
        zeros = None if decodes.q_starts is None else torch.zeros_like(q)
        latent = mla_decode(
            q,
            self.cache,
            decodes.block_table,
            decodes.lengths,
            softmax_scale=self.block.softmax_scale,
            causal=True,
            q_rope=q_rope,
            q_starts=decodes.q_starts,
            max_q_len=decodes.max_q_len,
            cache_scale=self.cache_scale,
            out=zeros,
        )
        self._project_values(own, latent.flatten(0, -3))

    def _sparse(self, own: slice, slots: Tensor) -> None:
        q, q_rope = self._prepare(own, absorbs=True), self.q[own, :, -ROPE:]
        self._project_values(
            own, mla_sparse(q, self.cache, slots, q_rope=q_rope, softmax_scale=self.block.softmax_scale)
        )

    def _attend(
        self,
        own: slice,
        prompts: Prompts,
        keys: tuple[Tensor, Tensor],
        k_starts: Tensor,
        *,
        indices: Tensor | None = None,
        earlier_lse: Tensor | None = None,
    ) -> Tensor:
        """Expands the keys, attends to them, and returns the lse. With `earlier_lse`, they are earlier tokens."""
        kv, v_width = self.block.kv_b(keys[0]).unflatten(1, (self.block.heads, -1)), self.out.shape[-1]
        return mla_prefill(
            self.q[own],
            kv[..., :-v_width],
            kv[..., -v_width:],
            k_rope=keys[1],
            softmax_scale=self.block.softmax_scale,
            cu_seqlens_q=prompts._q_starts,
            cu_seqlens_k=k_starts,
            causal=earlier_lse is None,
            indices=indices,
            earlier_out=None if earlier_lse is None else self.out[own],
            earlier_lse=earlier_lse,
            out=self.out[own],
            return_lse=True,
        )[1]

    def _new_keys(self, own: slice) -> tuple[Tensor, Tensor]:
        self._prepare(own, absorbs=False)
        return self.kv[own, :LATENT], self.kv[own, LATENT:]

    def _dense_prompts(self, own: slice, prompts: Prompts) -> None:
        lse = self._attend(own, prompts, self._new_keys(own), prompts._q_starts)
        for slots, starts in prompts._earlier_chunks:
            lse = self._attend(own, prompts, gather(self.cache, slots, self.cache_scale), starts, earlier_lse=lse)

    def _masked_prompts(self, own: slice, prompts: Prompts, positions: Tensor) -> None:
        keys, starts = self._new_keys(own), prompts._q_starts
        if any(prompts._pasts):
            slots, starts = prompts._all_keys
            keys = gather(self.cache, slots, self.cache_scale)
        self._attend(own, prompts, keys, starts, indices=positions)
