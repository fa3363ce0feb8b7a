"""Small DeepSeek models with the real attention's widths."""

import json

DENSE = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 512,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 2,
    "moe_intermediate_size": 128,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "num_nextn_predict_layers": 1,
    "q_lora_rank": 256,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "max_position_embeddings": 4096,
}
SPARSE = DENSE | {
    "architectures": ["DeepseekV32ForCausalLM"],
    "model_type": "deepseek_v32",
    "index_topk": 128,
    "index_n_heads": 64,
    "index_head_dim": 128,
}
# A whole model: an MLP and then experts, and YaRN.
WHOLE = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 256,
    "n_shared_experts": 1,
    "n_group": 4,
    "topk_group": 2,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "rope_scaling": {
        "type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 1024,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
}
MODELS = {
    "V3": DENSE | WHOLE,
    "V3.2": SPARSE | WHOLE | {"index_topk": 1024},
    "GLM-5": SPARSE
    | WHOLE
    | {
        "architectures": ["GlmMoeDsaForCausalLM"],
        "model_type": "glm_moe_dsa",
        "qk_nope_head_dim": 192,
        "v_head_dim": 256,
        "index_topk": 1024,
        "index_n_heads": 32,
        "indexer_rope_interleave": True,
        "mlp_layer_types": ["dense", "sparse", "sparse"],
        "rope_scaling": None,
    },
}
V4 = {
    "architectures": ["DeepseekV4ForCausalLM"],
    "model_type": "deepseek_v4",
    "dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 1024,
    "moe_intermediate_size": 256,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
    "num_attention_heads": 16,
    "o_groups": 2,
    "max_position_embeddings": 4096,
}
# A window alone; a cache of one token for two, and a layer that shares it; a cache of every token.
V4_1 = {key: value for key, value in V4.items() if key != "layer_types"} | {
    "architectures": ["DeepseekV41ForCausalLM"],
    "model_type": "deepseek_v41",
    "num_hidden_layers": 4,
    "compress_ratios": [0, 2, 2, 1],
    "kv_source_layer_ids": [1, 3],
    "index_source_layer_ids": [1, 3],
    "num_key_value_heads": 1,
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 256,
    "o_lora_rank": 256,
    "sliding_window": 128,
    "index_topk": 32,
    "index_n_heads": 32,
    "index_head_dim": 128,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000,
    "compress_rope_theta": 160000,
}
V4_OVERRIDE = {"DeepseekV4ForCausalLM": "ridgeline.vllm.deepseek_v4:DeepseekV4ForCausalLM"}
WITH_DRAFT = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}


def save_config(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)
