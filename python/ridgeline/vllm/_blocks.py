"""Ridgeline's blocks over the weights of vLLM's modules, where they lie.

Each function raises `InputError` with the reason if its block cannot do what those modules do.
"""

from typing import Any, TypeAlias

import torch
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.fp8 import Fp8LinearMethod, Fp8MoEMethod

from .._errors import InputError
from .._experts import ExpertWeights
from ..layers import AttentionBlock, ExpertsBlock, Indexer, MlpBlock, Norm, Projection
from ..layers._parts import LATENT, ROPE
from ._limits import PLAIN_FP8

# One of vLLM's modules or configs, whose attributes no type describes.
Foreign: TypeAlias = Any

_FP8_BLOCK = [128, 128]
_INDEX_BYTES = 132
_SPARSE_CACHES = ("auto", "bfloat16", "fp8_ds_mla")
_DENSE_CACHES = (*_SPARSE_CACHES, *PLAIN_FP8)


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise InputError(reason)


def _norm(module: Foreign) -> Norm:
    return Norm(module.weight.detach(), module.variance_epsilon)


def _projection(linear: Foreign) -> Projection:
    method = linear.quant_method
    if isinstance(method, UnquantizedLinearMethod):
        return Projection(linear.weight.detach())
    _require(isinstance(method, Fp8LinearMethod), f"weights for {type(method).__name__}")
    _require(list(method.weight_block_size or ()) == _FP8_BLOCK, "fp8 weights without blocks of 128 x 128")
    _require(linear.weight.dtype is torch.float8_e4m3fn, f"weights repacked for {type(method.fp8_linear).__name__}")
    return Projection(linear.weight.detach(), linear.weight_scale_inv.detach())


def _joined(*linears: Foreign) -> Projection:
    """Moves their weights into one matrix, of which theirs become views."""
    parts = [_projection(each) for each in linears]
    _require(len({each.weight.dtype for each in parts}) == 1, "an indexer's wq_b in another format than q_b_proj")
    _require(not hasattr(linears[0].weight, "_ckpt"), "VLLM_RELOAD_MODE")
    has_scales = parts[0].scales is not None
    _require(not has_scales or len(parts[0].weight) % _FP8_BLOCK[0] == 0, "a q_b_proj that ends within a block")

    def join(name: str) -> torch.Tensor:
        tensors = [getattr(each, name) for each in linears]
        whole = torch.cat([each.detach().view(torch.uint8) for each in tensors]).view(tensors[0].dtype)
        for tensor, rows in zip(tensors, whole.split([len(each) for each in tensors]), strict=True):
            tensor.data = rows
        return whole

    return Projection(join("weight"), join("weight_scale_inv") if has_scales else None)


def _indexer(own: Foreign, config: Foreign) -> Indexer:
    indexer = own.indexer
    _require(indexer.k_cache.head_dim == _INDEX_BYTES, "an indexer's cache that is not fp8")
    return Indexer(
        key_and_weights=_projection(indexer.wk_weights_proj),
        norm_weight=indexer.k_norm.weight.detach(),
        norm_bias=indexer.k_norm.bias.detach(),
        epsilon=indexer.k_norm.eps,
        interleaved=getattr(config, "indexer_rope_interleave", False),
        topk=indexer.topk_tokens,
    )


def attention(layer: Foreign, core: Foreign, config: Foreign) -> AttentionBlock:
    """`core` is the layer's `MLAAttention`, which owns the cache."""
    own = layer.self_attn
    _require(core.q_lora_rank is not None, "no q_lora_rank")
    _require(
        (core.kv_lora_rank, core.qk_rope_head_dim) == (LATENT, ROPE), "latent and rope widths other than 512 and 64"
    )
    _require(not getattr(config, "llama_4_scaling", None), "llama_4_scaling")
    caches = _SPARSE_CACHES if core.use_sparse else _DENSE_CACHES
    _require(core.kv_cache_dtype in caches, f"a cache of {core.kv_cache_dtype}")
    return AttentionBlock(
        heads=core.num_heads,
        norm=_norm(layer.input_layernorm),
        qkv_a=_projection(own.fused_qkv_a_proj),
        q_norm=_norm(own.q_a_layernorm),
        q_b=_joined(own.q_b_proj, own.indexer.wq_b) if core.use_sparse else _projection(own.q_b_proj),
        kv_norm=_norm(own.kv_a_layernorm),
        kv_b=_projection(own.kv_b_proj),
        o=_projection(own.o_proj),
        rope=own.rotary_emb.cos_sin_cache,
        softmax_scale=core.scale,
        indexer=_indexer(own, config) if core.use_sparse else None,
    )


def mlp(layer: Foreign) -> MlpBlock:
    gate_up, down = _projection(layer.mlp.gate_up_proj), _projection(layer.mlp.down_proj)
    return MlpBlock(norm=_norm(layer.post_attention_layernorm), gate_up=gate_up, down=down)


def _routed(experts: Foreign) -> ExpertWeights:
    method = experts.quant_method
    _require(type(experts) is RoutedExperts, type(experts).__name__)
    _require(type(method) in (UnquantizedFusedMoEMethod, Fp8MoEMethod), f"weights for {type(method).__name__}")
    # Other kernels reorder the weights when they are loaded.
    _require(method.experts_cls is TritonExperts, f"weights laid out for {method.experts_cls.__name__}")
    w1, w2 = experts.w13_weight.detach(), experts.w2_weight.detach()
    if type(method) is UnquantizedFusedMoEMethod:
        return ExpertWeights("bf16", w1, w2)
    _require(list(method.moe_block_shape or ()) == _FP8_BLOCK, "fp8 weights without blocks of 128 x 128")
    return ExpertWeights("fp8", w1, w2, experts.w13_weight_scale_inv.detach(), experts.w2_weight_scale_inv.detach())


def _shared(expert: Foreign) -> ExpertWeights:
    w1, w2 = _projection(expert.gate_up_proj), _projection(expert.down_proj)
    return ExpertWeights("bf16" if w1.scales is None else "fp8", w1.weight, w2.weight, w1.scales, w2.scales)


def experts(layer: Foreign, config: Foreign) -> ExpertsBlock:
    own = layer.mlp
    _require(not own.is_fused_shared_expert_enabled, "a shared expert among the routed ones")
    bias = own.gate.e_score_correction_bias
    return ExpertsBlock(
        norm=_norm(layer.post_attention_layernorm),
        router=own.gate.weight.detach(),
        bias=None if bias is None else bias.detach(),
        routed=_routed(own.experts.routed_experts),
        shared=None if own.shared_experts is None else _shared(own.shared_experts),
        top_k=config.num_experts_per_tok,
        scoring=getattr(config, "scoring_func", "softmax"),
        renormalise=config.norm_topk_prob,
        scale=own.routed_scaling_factor,
        groups=getattr(config, "n_group", None) or 1,
        top_groups=getattr(config, "topk_group", None),
    )
