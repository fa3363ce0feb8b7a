"""Ridgeline's prefill and its peers, on dense prompts and on those of a sparse model."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from types import ModuleType

import torch
from torch import Tensor

import ridgeline

from .check import Expected
from .contest import Entrant, optional_module
from .contestants import FA3, FLASHMLAS
from .prefill_workloads import Prompts, SparsePrompt
from .results import OURS
from .timing import Call, copies_for
from .workloads import LATENT, ROPE

_LIMIT = 2.5e-3
# Each form rounds the operands that it derives, and the scores magnify that.
_SPARSE_LIMIT = 6e-3
_CHECKED_TOKENS = 256
_FA3_SPLITS = (0, 1, 4)
_FLASHMLA_HEADS = 64
OWN_SPARSE = "mla_sparse"


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def _sample(tokens: int) -> Tensor:
    """The tokens whose outputs are checked: evenly spread, from the first to the last."""
    return torch.linspace(0, tokens - 1, min(tokens, _CHECKED_TOKENS), dtype=torch.float64).round().long()


def _exact(q: Tensor, k: Tensor, v: Tensor, seen: Tensor) -> Tensor:
    """Attention in float64. `seen` is `[tokens, keys]`."""
    scores = torch.einsum("thd,khd->htk", q.double(), k.double()) * q.shape[-1] ** -0.5
    return torch.einsum("htk,khd->thd", scores.masked_fill_(~seen, -torch.inf).softmax(-1), v.double())


def _whole_k(nope: Tensor, rope: Tensor) -> Tensor:
    return torch.cat([nope, rope[:, None].expand(-1, nope.shape[1], -1)], -1)


def dense_peers() -> dict[str, ModuleType]:
    return {"FA3": module} if (module := optional_module(FA3)) else {}


def dense_entrants(prompts: Prompts, peers: Mapping[str, ModuleType]) -> list[Entrant]:
    """The copy of the rope part into each head of a peer's k is not timed."""
    k_lens = [each + prompts.past for each in prompts.q_lens]
    cu_q, cu_k = (torch.tensor([0, *accumulate(each)], dtype=torch.int32) for each in (prompts.q_lens, k_lens))
    nope, scale = prompts.qk_width - ROPE, prompts.qk_width**-0.5
    q = _normal(sum(prompts.q_lens), prompts.heads, prompts.qk_width)
    kv, rope = _normal(sum(k_lens), prompts.heads, nope + prompts.v_width), _normal(sum(k_lens), ROPE)

    tokens = _sample(len(q))
    requests = torch.searchsorted(cu_q, tokens, right=True) - 1
    keys = torch.arange(len(kv))
    seen = (keys >= cu_k[requests, None]) & (keys <= (tokens + cu_k[requests + 1] - cu_q[requests + 1])[:, None])
    expected = Expected(_exact(q[tokens], _whole_k(kv[..., :nope], rope), kv[..., nope:], seen), _LIMIT)
    copies = [(q.clone(), kv.clone(), rope.clone()) for _ in range(copies_for(prompts.bytes))]
    options = {"cu_seqlens_q": cu_q, "cu_seqlens_k": cu_k, "softmax_scale": scale, "causal": True}

    def ours() -> list[Call]:
        return [
            partial(ridgeline.mla_prefill, q, kv[..., :nope], kv[..., nope:], k_rope=rope, **options)
            for q, kv, rope in copies
        ]

    def by_fa3(module: ModuleType, splits: int) -> list[Call]:
        lengths = {"max_seqlen_q": max(prompts.q_lens), "max_seqlen_k": max(k_lens)}
        call = partial(module.flash_attn_varlen_func, fa_version=3, num_splits=splits, **lengths, **options)
        return [partial(call, q, _whole_k(kv[..., :nope], rope), kv[..., nope:]) for q, kv, rope in copies]

    settings: dict[str, dict[str, Callable[[], list[Call]]]] = {OURS: {"": ours}}
    for name, module in peers.items():
        settings[name] = {f"num_splits={splits}": partial(by_fa3, module, splits) for splits in _FA3_SPLITS}
    return [Entrant(name, each, lambda out: expected.judge(out[tokens])) for name, each in settings.items()]


def sparse_peers() -> dict[str, Callable[..., tuple[Tensor, ...]]]:
    """Each is a `flash_mla_sparse_fwd`."""
    modules = {name: optional_module(path) for name, path in {**FLASHMLAS, OWN_SPARSE: "ridgeline.flash_mla"}.items()}
    return {name: module.flash_mla_sparse_fwd for name, module in modules.items() if module}


def sparse_entrants(prompt: SparsePrompt, peers: Mapping[str, Callable[..., tuple[Tensor, ...]]]) -> list[Entrant]:
    """Ridgeline's time includes expanding the keys. The peers' leaves out their products with the same matrices."""
    heads, context, qk_width, v_width = (
        prompt.heads,
        prompt.q_len + prompt.past,
        prompt.dense.qk_width,
        prompt.dense.v_width,
    )
    nope, scale = qk_width - ROPE, qk_width**-0.5
    q, cache = _normal(prompt.q_len, heads, qk_width), _normal(context, LATENT + ROPE)
    up = _normal(heads, nope + v_width, LATENT) * LATENT**-0.5
    draws = torch.rand(prompt.q_len, max(context, prompt.topk)).add_(1).tril_(prompt.past).topk(prompt.topk)
    indices = draws.indices.masked_fill_(draws.values == 0, -1).int()

    tokens = _sample(prompt.q_len)
    kv = torch.einsum("kc,hdc->khd", cache[:, :LATENT].double(), up.double())
    seen = torch.zeros(len(tokens), context + 1, dtype=torch.bool).scatter_(1, indices[tokens].long() + 1, True)[:, 1:]
    exact = _exact(q[tokens], _whole_k(kv[..., :nope], cache[:, LATENT:].double()), kv[..., nope:], seen)
    expected = Expected(exact, _SPARSE_LIMIT)
    copies = [(q.clone(), cache.clone(), indices.clone()) for _ in range(copies_for(prompt.bytes))]

    def masked(q: Tensor, cache: Tensor, indices: Tensor) -> Tensor:
        kv = ridgeline.gemm(cache[:, :LATENT], up.flatten(0, 1)).view(context, heads, -1)
        k, v = kv[..., :nope], kv[..., nope:]
        return ridgeline.mla_prefill(q, k, v, k_rope=cache[:, LATENT:], indices=indices, softmax_scale=scale)

    def absorbed(attend: Callable[..., tuple[Tensor, ...]], padding: int) -> list[Call]:
        def call(q: Tensor, cache: Tensor, indices: Tensor) -> Tensor:
            return attend(q, cache[:, None], indices[:, None], scale)[0]

        wide = torch.cat([torch.einsum("thd,hdc->thc", q[..., :nope], up[:, :nope]), q[..., nope:]], -1)
        return [partial(call, torch.nn.functional.pad(wide, (0, 0, 0, padding)), *rest) for _, *rest in copies]

    def projected(out: Tensor) -> Tensor:
        return torch.einsum("thc,hdc->thd", out[tokens, :heads], up[:, nope:])

    entrants = [
        Entrant(
            OURS, {"": lambda: [partial(masked, *each) for each in copies]}, lambda out: expected.judge(out[tokens])
        )
    ]
    for name, attend in peers.items():
        padding = -heads % _FLASHMLA_HEADS if FLASHMLAS.get(name) == "flash_mla" else 0
        entrants.append(
            Entrant(name, {"": partial(absorbed, attend, padding)}, lambda out: expected.judge(projected(out)))
        )
    return entrants
