"""Ridgeline's mixture of experts and its peers. Each goes from bf16 tokens and their routing to the weighted sum."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import ridgeline

from .check import Expected
from .contest import Entrant, optional_module
from .fp8_workloads import NIBBLE_GROUP, SCALE_BLOCK, Mixture
from .quantised import Stored, exact_experts, random_matrices
from .results import OURS
from .timing import Call, copies_for

# With fp8 weights, the gate, the value and their product each take activations that are rounded to e4m3.
_FP8_LIMIT, _LIMIT = 6e-2, 8e-3
_VLLM_OPTIONS: dict[str, dict[str, Any]] = {
    "bf16": {},
    "fp8": {"use_fp8_w8a8": True, "block_shape": [SCALE_BLOCK, SCALE_BLOCK]},
    "int4": {"use_int4_w4a16": True, "block_shape": [0, NIBBLE_GROUP]},
}
_HUMMING_SETTINGS: dict[str, dict[str, Any]] = {
    "int4": {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "type": "int",
        "num_bits": 4,
        "strategy": "group",
        "group_size": NIBBLE_GROUP,
    },
    "mxfp4": {"quant_method": "mxfp4"},
}


class Contestant(NamedTuple):
    formats: tuple[str, ...]
    make: Callable[[Tensor, Tensor, Tensor, Stored, Stored], Call]
    """Gives the call on these tokens, ids, weights, w1 and w2."""


def _ours(x: Tensor, ids: Tensor, weights: Tensor, w1: Stored, w2: Stored) -> Call:
    kind: Any = w1.format
    routed = ridgeline.ExpertWeights(kind, w1.values, w2.values, w1.scales, w2.scales)
    return partial(ridgeline.experts, x, ids, weights, routed)


def _by_vllm(x: Tensor, ids: Tensor, weights: Tensor, w1: Stored, w2: Stored) -> Call:
    from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts_impl

    values = [each.values.view(torch.uint8) if each.format == "int4" else each.values for each in (w1, w2)]
    options = _VLLM_OPTIONS[w1.format]
    return partial(fused_experts_impl, x, *values, weights, ids, w1_scale=w1.scales, w2_scale=w2.scales, **options)


def _humming_product(stored: Stored, k: int, pairs: int) -> tuple[Callable[..., Tensor], int]:
    """A layer with its own choice of tiling for this many pairs, and that tiling's tokens."""
    from humming.layer import GemmType, HummingLayer, HummingMethod

    experts, n, _ = stored.values.shape
    settings = dict(_HUMMING_SETTINGS[stored.format])
    layer = HummingLayer(n, k, settings, num_experts=experts, torch_dtype=torch.bfloat16).cuda()
    name = "weight_packed" if stored.format == "int4" else "weight"
    layer.load_from_tensors({name: stored.values, "weight_scale": stored.scales})
    layer.transform()
    choices = HummingMethod.get_default_tuning_configs(layer, gemm_type=GemmType.INDEXED)
    choice = next(each for each in choices if each[0] < pairs <= each[1])
    options = {"valid_shape_m": pairs, "compute_config": {"gemm_type": "indexed"}, "tuning_config": [choice]}
    return partial(layer, **options), choice[2]["block_shape"][0]


def _by_humming(x: Tensor, ids: Tensor, weights: Tensor, w1: Stored, w2: Stored) -> Call:
    """Its indexed products, between vLLM's kernels for sorting, SwiGLU and the sum."""
    from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
    from vllm.model_executor.layers.fused_moe.moe_fused_mul_sum import moe_fused_mul_sum

    pairs, hidden, width = ids.numel(), x.shape[1], w1.values.shape[1] // 2
    (up, up_tile), (down, down_tile) = _humming_product(w1, hidden, pairs), _humming_product(w2, width, pairs)
    names = ("sorted_ids", "expert_ids", "num_tokens_padded")

    def call() -> Tensor:
        orders = {
            tile: dict(zip(names, moe_align_block_size(ids, tile, len(w1.values)), strict=True))
            for tile in {up_tile, down_tile}
        }
        gated, h, y = (x.new_empty(pairs, columns) for columns in (2 * width, width, hidden))
        up(x, gated, top_k=ids.shape[1], **orders[up_tile])
        torch.ops._C.silu_and_mul(h, gated)
        down(h, y, **orders[down_tile])
        out: Tensor = moe_fused_mul_sum(y.view(*ids.shape, hidden), weights)
        return out

    return call


def peers() -> dict[str, Contestant]:
    if optional_module("vllm.model_executor.layers.fused_moe.fused_moe") is None:
        return {}
    found = {"vLLM": Contestant(tuple(_VLLM_OPTIONS), _by_vllm)}
    if optional_module("humming.layer"):
        found["Humming"] = Contestant(tuple(_HUMMING_SETTINGS), _by_humming)
    return found


@cache
def _weights(kind: str, experts: int, hidden: int, width: int) -> tuple[Stored, Stored]:
    return random_matrices(kind, experts, 2 * width, hidden), random_matrices(kind, experts, hidden, width)


def _copy(stored: Stored) -> Stored:
    return Stored(stored.format, stored.values.clone(), None if stored.scales is None else stored.scales.clone())


def entrants(mixture: Mixture, others: Mapping[str, Contestant]) -> list[Entrant]:
    w1, w2 = _weights(mixture.weights, mixture.experts, mixture.hidden, mixture.width)
    x = torch.randn(mixture.tokens, mixture.hidden, dtype=torch.bfloat16)
    ids, weights = torch.tensor(mixture.ids), torch.rand(mixture.tokens, mixture.top).softmax(1)
    expected = Expected(exact_experts(x, ids, weights, w1, w2), _FP8_LIMIT if mixture.weights == "fp8" else _LIMIT)
    copies = [(x.clone(), ids.clone(), weights.clone(), _copy(w1), _copy(w2)) for _ in range(copies_for(mixture.bytes))]

    def entrant(name: str, contestant: Contestant) -> Entrant:
        settings = {"": lambda: [contestant.make(*inputs) for inputs in copies]}
        return Entrant(name, settings if mixture.weights in contestant.formats else {}, expected.judge)

    return [entrant(*each) for each in {OURS: Contestant((mixture.weights,), _ours), **others}.items()]
