"""Configs of models that are each shaped like one of eight tensor-parallel ranks, with fp8 weights."""

from typing import Any

_V3: dict[str, Any] = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "vocab_size": 16160,
    "hidden_size": 7168,
    "intermediate_size": 2304,
    "first_k_dense_replace": 0,
    "moe_intermediate_size": 256,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    # A quarter of the models' own. Rounding sends some tokens to other experts, and random experts have nothing in
    # common. At full weight that grows from layer to layer, until two correct engines no longer agree.
    "routed_scaling_factor": 0.625,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "num_nextn_predict_layers": 1,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "max_position_embeddings": 163840,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40,
        "original_max_position_embeddings": 4096,
        "beta_fast": 32,
        "beta_slow": 1,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    "quantization_config": {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    },
}
_EIGHT_HEADS = {"num_attention_heads": 8, "num_key_value_heads": 8, "n_group": 1, "topk_group": 1}
_INDEXER = {"index_topk": 2048, "index_n_heads": 64, "index_head_dim": 128}

RANKS: dict[str, dict[str, Any]] = {
    "V3": _V3,
    "V3.2": _V3 | _INDEXER | {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32"},
    "K2": _V3 | _EIGHT_HEADS | {"n_routed_experts": 384},
    "GLM-5": {
        **_V3,
        **_EIGHT_HEADS,
        **_INDEXER,
        "architectures": ["GlmMoeDsaForCausalLM"],
        "model_type": "glm_moe_dsa",
        "hidden_size": 6144,
        "q_lora_rank": 2048,
        "qk_nope_head_dim": 192,
        "v_head_dim": 256,
        "index_n_heads": 32,
        "indexer_rope_interleave": True,
        "rope_scaling": None,
    },
}
