"""Layers of transformers in float64, and Ridgeline's blocks for any rank's share of their weights."""

from types import SimpleNamespace

import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

from device import DEVICE
from ridgeline import ExpertWeights, layers

HIDDEN = 256
TOPK = 24
SIZES = {
    "vocab_size": 8,
    "hidden_size": HIDDEN,
    "q_lora_rank": 128,
    "intermediate_size": 256,
    "moe_intermediate_size": 256,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 2.5,
    "max_position_embeddings": 40960,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 40.0,
    "original_max_position_embeddings": 1024,
    "mscale_all_dim": 1.0,
    "mscale": 1.0,
}
V3 = {"n_group": 4, "topk_group": 2, "rope_parameters": YARN}
MODELS = {
    "V3": (transformers.DeepseekV3Config, V3),
    "V3.2": (transformers.DeepseekV32Config, {**V3, "index_topk": TOPK}),
    "GLM-5": (transformers.GlmMoeDsaConfig, {"index_topk": TOPK, "mlp_layer_types": ["dense", "sparse"]}),
}
QUANTISER = SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config())


def in_fp8(weight):
    """Gives the weight the values that its stored form stands for."""
    rows = weight.shape[-2]
    stored = Fp8Quantize(QUANTISER).convert({"w": torch.nn.functional.pad(weight, (0, 0, 0, -rows % 128))})
    weight.copy_(
        Fp8Dequantize(QUANTISER)._dequantize_one(stored["w"], stored["w_scale_inv"], torch.float32)[..., :rows, :]
    )
    return stored["w"][..., :rows, :], stored["w_scale_inv"]


class Model:
    """Its first layer has an MLP, and its second experts. Weights are stored in bf16, or in DeepSeek's fp8."""

    @torch.no_grad()
    def __init__(self, name, fp8=False, heads=4, **changes):
        kind, settings = MODELS[name]
        self.name, self.fp8, self.stored = name, fp8, {}
        self.config = kind(num_attention_heads=heads, num_key_value_heads=heads, **{**SIZES, **settings, **changes})
        self.config._attn_implementation = self.config._experts_implementation = "eager"
        self.model = transformers.AutoModel.from_config(self.config).to(DEVICE, torch.float64).requires_grad_(False)
        for key, weight in self.model.state_dict().items():
            is_norm = "norm.weight" in key
            weight.normal_(is_norm, 0.2 if weight.dim() == 1 else weight.shape[-1] ** -0.5).copy_(weight.bfloat16())
        positions = torch.arange(2048, device=DEVICE)[None]
        self.angles = self.model.rotary_emb(self.model.norm.weight, positions)
        self.rope = torch.cat([each[0, :, :32] for each in self.angles], -1).float()

    def share(self, weight, dimension=0, rank=0, ranks=1):
        """Its values and scales."""
        if id(weight) not in self.stored:
            self.stored[id(weight)] = in_fp8(weight) if self.fp8 else (weight.bfloat16(), None)
        return [
            None if each is None else each.chunk(ranks, dimension)[rank].contiguous()
            for each in self.stored[id(weight)]
        ]

    def norm(self, module):
        return layers.Norm(module.weight.bfloat16(), module.variance_epsilon)

    def attention(self, rank=0, ranks=1):
        layer = self.model.layers[0]
        own = layer.self_attn
        indexer = getattr(own, "indexer", None)
        q_b = self.share(own.q_b_proj.weight, 0, rank, ranks)
        return layers.AttentionBlock(
            heads=own.num_heads // ranks,
            norm=self.norm(layer.input_layernorm),
            qkv_a=layers.Projection(
                *stacked(self.share(own.q_a_proj.weight), self.share(own.kv_a_proj_with_mqa.weight))
            ),
            q_norm=self.norm(own.q_a_layernorm),
            q_b=layers.Projection(*(stacked(q_b, self.share(indexer.wq_b.weight)) if indexer else q_b)),
            kv_norm=self.norm(own.kv_a_layernorm),
            kv_b=layers.Projection(*self.share(own.kv_b_proj.weight, 0, rank, ranks)),
            o=layers.Projection(*self.share(own.o_proj.weight, 1, rank, ranks)),
            rope=self.rope,
            softmax_scale=own.scaling,
            indexer=indexer
            and layers.Indexer(
                key_and_weights=layers.Projection(
                    torch.cat([indexer.wk.weight, indexer.weights_proj.weight]).bfloat16()
                ),
                norm_weight=indexer.k_norm.weight.float(),
                norm_bias=indexer.k_norm.bias.float(),
                interleaved=self.name == "GLM-5",
                topk=indexer.index_topk,
            ),
        )

    def exact_attention(self, context):
        """For all of a request's sums of hidden states and residuals."""
        layer, count = self.model.layers[0], len(context)
        mask = torch.full((1, 1, count, count), -torch.inf, dtype=torch.float64, device=DEVICE).triu(1)
        angles = [each[:, :count] for each in self.angles]
        return layer.self_attn(
            layer.input_layernorm(context.double()[None]), position_embeddings=angles, attention_mask=mask
        )[0][0]

    def mlp_shares(self, mlp, rank, ranks):
        gate, up = (self.share(each.weight, 0, rank, ranks) for each in (mlp.gate_proj, mlp.up_proj))
        return stacked(gate, up), self.share(mlp.down_proj.weight, 1, rank, ranks)

    def mlp(self, rank=0, ranks=1):
        layer = self.model.layers[0]
        gate_up, down = (layers.Projection(*each) for each in self.mlp_shares(layer.mlp, rank, ranks))
        return layers.MlpBlock(norm=self.norm(layer.post_attention_layernorm), gate_up=gate_up, down=down)

    def experts(self, rank=0, ranks=1):
        layer, config = self.model.layers[1], self.config
        routed = layer.mlp.experts
        w1 = stacked(*(self.share(routed.gate_up_proj, 1, half * ranks + rank, 2 * ranks) for half in (0, 1)))

        def weights(w1, w2):
            return ExpertWeights("fp8" if self.fp8 else "bf16", w1[0], w2[0], w1[1], w2[1])

        return layers.ExpertsBlock(
            norm=self.norm(layer.post_attention_layernorm),
            router=layer.mlp.gate.weight.bfloat16(),
            bias=layer.mlp.gate.e_score_correction_bias.float(),
            top_k=config.num_experts_per_tok,
            scale=config.routed_scaling_factor,
            groups=config.n_group,
            top_groups=config.topk_group,
            routed=weights(w1, self.share(routed.down_proj, 2, rank, ranks)),
            shared=weights(*self.mlp_shares(layer.mlp.shared_experts, rank, ranks)),
        )

    def routes_clearly(self, total):
        """For each token, whether its experts stay the same under noise of several times bf16's rounding."""
        layer = self.model.layers[1]
        x = layer.post_attention_layernorm(total.double())
        choices = [layer.mlp.gate(x * (1 + 0.01 * torch.randn_like(x)))[-1].sort().values for _ in range(16)]
        return (torch.stack(choices) == choices[0]).all(0).all(-1)

    def exact_feed_forward(self, index, total):
        layer = self.model.layers[index]
        return layer.mlp(layer.post_attention_layernorm(total.double()[None]))[0]


def stacked(first, second):
    """The rows of two stored matrices."""

    def rows(a, b):
        return torch.cat([a.view(torch.uint8), b.view(torch.uint8)], -2).view(a.dtype)

    return [None if a is None else rows(a, b) for a, b in zip(first, second, strict=True)]
