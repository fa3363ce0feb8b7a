"""From a step's projected tokens to each head's output: the cache, the indexer, and attention in either form."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .._indexer import index_topk
from .._prefill import mla_prefill, prefers_prefill
from ._cache import gather
from ._parts import LATENT, ROPE, Indexer, Norm, Projection, decode_values, prepare, sparse_values
from ._step import CHUNK_TOKENS, Decodes, Prompts, Step

_NO_INDEXER = (None,) * 8 + (0.0, False)

Quantised: TypeAlias = tuple[Tensor, Tensor]


class IndexInputs(NamedTuple):
    indexer: Indexer
    q: Tensor
    key: Tensor
    cache: Tensor


class _Prepared(NamedTuple):
    """Of some tokens, once they are cached. Only an indexer has the last three, which are inputs of `index_topk`."""

    own: slice
    absorbed: Tensor
    index_q: Tensor
    index_weights: Tensor
    index_lengths: Tensor


class Core(NamedTuple):
    """One call of `AttentionBlock.attend`."""

    kv_norm: Norm
    kv_b: Projection
    rope: Tensor
    softmax_scale: float
    step: Step
    q: Tensor
    kv: Tensor
    out: Tensor
    cache: Tensor
    cache_scale: Tensor | None
    selection: IndexInputs | None

    def run(self) -> None:
        # With prefix caching, a request may read tokens that another one brings in the same step.
        cached = [(attend, self._prepare(own, absorbs)) for own, absorbs, attend in self._runs()]
        for attend, tokens in cached:
            attend(tokens)

    def run_quantised(self) -> Quantised:
        """For a step of decodes alone. Also returns the bytes of `out` in e4m3, and their scales [blocks, tokens]."""
        ((own, absorbs, attend),) = self._runs(quantises=True)
        quantised: Quantised = attend(self._prepare(own, absorbs))
        return quantised

    def _runs(self, quantises: bool = False) -> Iterator[tuple[slice, bool, Callable[[_Prepared], Any]]]:
        """The tokens of neighbouring requests that take one form, whether it is the absorbed one, and what attends."""
        decodes, prompts, index, first = self.step.decodes, self.step.prompts, self.selection, 0
        if decodes is not None:
            own = slice(0, first := decodes.tokens)
            if index is None:
                yield own, True, partial(self._decode, decodes, quantises)
            else:
                yield own, True, partial(self._sparse, index, decodes.block_table, decodes.q_starts, quantises)
        if prompts is None or prompts._tokens == 0:
            return
        if index is None:
            yield slice(first, first + prompts._tokens), False, partial(self._dense_prompts, prompts)
            return
        topk, (_, heads, qk_width) = index.indexer.topk, self.q.shape
        sizes = {"heads": heads, "topk": topk, "qk_width": qk_width, "v_width": self.out.shape[-1]}
        lengths = zip(prompts.q_lens, prompts.contexts, strict=True)
        forms = tuple(
            context <= CHUNK_TOKENS and prefers_prefill(q_len, context, **sizes) for q_len, context in lengths
        )
        for expands, run in prompts._split(forms):
            own = slice(first, first := first + run._tokens)
            if not expands:
                yield own, True, partial(self._sparse, index, run._narrow_table, run._q_starts, False)
            elif max(run.contexts) <= topk:
                yield own, False, partial(self._dense_prompts, run)
            else:
                yield own, False, partial(self._masked_prompts, index, run)

    def _prepare(self, own: slice, absorbs: bool) -> _Prepared:
        step, index = self.step, self.selection
        for_indexer: tuple[object, ...] = _NO_INDEXER
        if index is not None:
            indexer = index.indexer
            for_indexer = (
                index.cache, index.q[own], index.key[own], indexer.norm_weight, indexer.norm_bias, True, True, True,
                indexer.epsilon, indexer.interleaved,
            )  # fmt: skip
        results = prepare(
            self.cache, self.q[own], self.kv[own], self.kv_norm.weight, self.rope, step.positions[own], step.slots[own],
            self.cache_scale, *(self.kv_b if absorbs else (None, None)), absorbs or None, self.kv_norm.epsilon,
            *for_indexer,
        )  # fmt: skip
        return _Prepared(own, *results)

    @staticmethod
    def _lists(tokens: _Prepared, index: IndexInputs, table: Tensor, starts: Tensor | None, positions: bool) -> Tensor:
        inputs = tokens.index_q, tokens.index_weights, index.cache, table, tokens.index_lengths
        return index_topk(*inputs, topk=index.indexer.topk, cu_seqlens_q=starts, positions=positions)

    def _absorbed(
        self, op: Callable[..., Any], tokens: _Prepared, latent: Tensor | None, quantises: bool, *keys: object
    ) -> object:
        q_rope, out, wanted = self.q[tokens.own, :, -ROPE:], self.out[tokens.own], quantises or None
        outputs = latent, out, wanted, wanted
        return op(tokens.absorbed, q_rope, self.cache, *keys, *self.kv_b, *outputs, out.shape[-1], self.softmax_scale)[
            2:
        ]

    def _decode(self, decodes: Decodes, quantises: bool, tokens: _Prepared) -> object:
        # The kernel skips tokens of no request, and later kernels must not find NaN there.
        zeros = None if decodes.q_starts is None else torch.zeros_like(tokens.absorbed)
        keys = decodes.block_table, decodes.lengths, decodes.q_starts, self.cache_scale, decodes.max_q_len
        return self._absorbed(decode_values, tokens, zeros, quantises, *keys)

    def _sparse(
        self, index: IndexInputs, table: Tensor, starts: Tensor | None, quantises: bool, tokens: _Prepared
    ) -> object:
        return self._absorbed(sparse_values, tokens, None, quantises, self._lists(tokens, index, table, starts, False))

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
        kv, v_width = self.kv_b(keys[0]).unflatten(1, (self.q.shape[1], -1)), self.out.shape[-1]
        return mla_prefill(
            self.q[own],
            kv[..., :-v_width],
            kv[..., -v_width:],
            k_rope=keys[1],
            softmax_scale=self.softmax_scale,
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
        return self.kv[own, :LATENT], self.kv[own, LATENT:]

    def _dense_prompts(self, prompts: Prompts, tokens: _Prepared) -> None:
        own = tokens.own
        lse = self._attend(own, prompts, self._new_keys(own), prompts._q_starts)
        for slots, starts in prompts._earlier_chunks:
            lse = self._attend(own, prompts, gather(self.cache, slots, self.cache_scale), starts, earlier_lse=lse)

    def _masked_prompts(self, index: IndexInputs, prompts: Prompts, tokens: _Prepared) -> None:
        keys, starts = self._new_keys(tokens.own), prompts._q_starts
        positions = self._lists(tokens, index, prompts._narrow_table, starts, True)
        if any(prompts._pasts):
            slots, starts = prompts._all_keys
            keys = gather(self.cache, slots, self.cache_scale)
        self._attend(tokens.own, prompts, keys, starts, indices=positions)
