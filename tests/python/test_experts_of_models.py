"""`route` and `experts` against whole layers of transformers in float64, with weights that other code quantises."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

import ridgeline
from cases import normal
from device import DEVICE
from ridgeline import ExpertWeights

pytestmark = pytest.mark.usefixtures("seeded")

SIZES = {"hidden_size": 128, "moe_intermediate_size": 128, "n_routed_experts": 16, "num_experts_per_tok": 3}
GROUPS = {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
QUANTISER = SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config())
VOCABULARY = 20


def dequantised(values, scales):
    return values, scales, Fp8Dequantize(QUANTISER)._dequantize_one(values, scales, torch.float32)


def in_bf16(weight):
    return weight.bfloat16(), None, weight


def in_fp8(weight):
    stored = Fp8Quantize(QUANTISER).convert({"w": weight})
    return dequantised(stored["w"], stored["w_scale_inv"])


def in_mxfp4(weight):
    *outer, k = weight.shape
    codes = torch.randint(-128, 128, (*outer, k // 2), dtype=torch.int8, device=DEVICE)
    return dequantised(codes, torch.randint(121, 124, (*outer, k // 32), dtype=torch.uint8, device=DEVICE))


def in_int4(weight):
    pack = pytest.importorskip("compressed_tensors.compressors").pack_to_int32
    groups = weight.unflatten(-1, (-1, 32))
    scales = (groups.abs().amax(-1, keepdim=True) / 7.5).bfloat16()
    codes = (groups / scales).round().clamp(-8, 7).char()
    packed = torch.stack([pack(each, 4) for each in codes.flatten(-2)])
    return packed, scales.squeeze(-1), (codes * scales.double()).flatten(-2)


def store(kind, w1, w2):
    """Gives these weights the values that their stored form stands for."""
    quantise = {"bf16": in_bf16, "fp8": in_fp8, "mxfp4": in_mxfp4, "int4": in_int4}[kind]
    values, scales, exact = zip(quantise(w1), quantise(w2), strict=True)
    w1.copy_(exact[0])
    w2.copy_(exact[1])
    return ExpertWeights(kind, *values, *scales)


def filled(layer, routed_kind, shared_kind):
    layer.to(DEVICE, torch.float64).requires_grad_(False)
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(normal(*tensor.shape) / 8)
    shared = layer.shared_experts
    gate_and_value = torch.cat([shared.gate_proj.weight, shared.up_proj.weight])
    shared_weights = store(shared_kind, gate_and_value, shared.down_proj.weight)
    shared.gate_proj.weight.data, shared.up_proj.weight.data = gate_and_value.chunk(2)
    return store(routed_kind, layer.experts.gate_up_proj, layer.experts.down_proj), shared_weights


def assert_matches(layer, kinds, tokens, *, clamp=None, token_ids=None, **options):
    routed, shared = filled(layer, *kinds)
    x, gate = normal(1, tokens, 128), layer.gate
    bias = getattr(gate, "e_score_correction_bias", None)
    choices = ridgeline.route(
        x,
        gate.weight.bfloat16(),
        bias=None if bias is None else bias.float(),
        top_k=gate.top_k,
        scale=gate.routed_scaling_factor,
        token_ids=token_ids,
        **options,
    )
    out = ridgeline.experts(x, *choices, routed, shared=shared, clamp=clamp)
    expected = layer(x.double()) if token_ids is None else layer(x.double(), token_ids)
    assert ((out - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 7e-3


@pytest.mark.parametrize("tokens", [1, 9])
def test_deepseek_v2(tokens):
    from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2Moe

    config = transformers.DeepseekV2Config(**SIZES, **GROUPS, topk_method="group_limited_greedy", n_shared_experts=2)
    options = {"scoring": "softmax", "renormalise": False, "groups": 4, "top_groups": 2}
    assert_matches(DeepseekV2Moe(config), ("bf16", "bf16"), tokens, **options)


@pytest.mark.parametrize("tokens", [1, 9])
@pytest.mark.parametrize("kinds", [("fp8", "fp8"), ("int4", "bf16")])
def test_deepseek_v3(tokens, kinds):
    from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3MoE

    options = {"scoring": "sigmoid", "renormalise": True, "groups": 4, "top_groups": 2}
    assert_matches(DeepseekV3MoE(transformers.DeepseekV3Config(**SIZES, **GROUPS)), kinds, tokens, **options)


@pytest.mark.parametrize(("tokens", "kind"), [(1, "moe"), (9, "moe"), (9, "hash_moe")])
def test_deepseek_v4(tokens, kind):
    from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4SparseMoeBlock

    config = transformers.DeepseekV4Config(
        **SIZES, vocab_size=VOCABULARY, num_hidden_layers=1, mlp_layer_types=[kind], swiglu_limit=2.0
    )
    layer = DeepseekV4SparseMoeBlock(config, 0)
    options = {"scoring": config.scoring_func, "renormalise": True, "clamp": config.swiglu_limit}
    if kind == "hash_moe":
        options["table"] = layer.gate.tid2eid.copy_(torch.rand(VOCABULARY, 16).argsort()[:, :3]).to(DEVICE)
        options["token_ids"] = torch.randint(VOCABULARY, (1, tokens), device=DEVICE)
    assert_matches(layer, ("mxfp4", "fp8"), tokens, **options)
