"""Which parts of a model Ridgeline takes, and putting them in place."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from vllm import envs
from vllm.config import CompilationMode, VllmConfig
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.models import deepseek_v2
from vllm.model_executor.models.utils import compute_skip_topk_layers
from vllm.models.deepseek_v32.nvidia import model as deepseek_v32
from vllm.platforms import current_platform

from .._errors import InputError
from ..layers import AttentionBlock, Decodes, Prompts, Step
from ..layers._parts import LATENT, ROPE
from . import _blocks, _releases, _windowed
from ._blocks import Foreign
from ._layer import Half, Layer
from ._limits import PLAIN_FP8
from ._steps import DenseSteps, IndexSteps, SparseSteps

_Block = TypeVar("_Block")
_LAYERS = (deepseek_v2.DeepseekV2DecoderLayer, deepseek_v32.DeepseekV32DecoderLayer)
# `Layer` does what the `forward` of these does in each of the supported releases.
_releases.require_same_code(_LAYERS[0].forward, (0xE19BF0D1, 0xB26B1D92))
_releases.require_same_code(_LAYERS[1].forward, (0x2482EB11, 0x33F7BBEC))
_MODEL_TYPES = ("deepseek_v2", "deepseek_v3", "deepseek_v32", "glm_moe_dsa", "kimi_k2")


def _first(reasons: dict[str, object]) -> str | None:
    return next((reason for reason, holds in reasons.items() if holds), None)


def obstacle(config: VllmConfig) -> str | None:
    """Why vLLM must keep every layer, as far as the config tells."""
    model, offload = config.model_config, config.offload_config
    return _first(
        {
            f"a model of type {model.hf_text_config.model_type}": model.hf_text_config.model_type not in _MODEL_TYPES,
            f"--dtype {model.dtype}": model.dtype is not torch.bfloat16,
            "LoRA": config.lora_config,
            "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
            "offloaded weights": offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size,
            "sequence-parallel experts": config.parallel_config.use_sequence_parallel_moe,
            "prefill context parallelism": config.parallel_config.prefill_context_parallel_size > 1,
            "micro-batches": config.parallel_config.use_ubatching,
            "a model that does not generate": model.runner_type != "generate",
        }
    )


def _attention_obstacle(config: VllmConfig) -> str | None:
    return _first(
        {
            "decode context parallelism": config.parallel_config.decode_context_parallel_size > 1,
            "HiSparse": getattr(config.attention_config, "hisparse_config", None),
            "attention without MLA": not config.model_config.use_mla,
            "attention without a causal mask": config.attention_config.use_non_causal,
            "layers that share their top-k": compute_skip_topk_layers(config.model_config.hf_text_config),
        }
    )


def _experts_obstacle(config: VllmConfig) -> str | None:
    parallel = config.parallel_config
    return _first(
        {
            "expert parallelism": parallel.enable_expert_parallel,
            "experts shared among data-parallel ranks": parallel.data_parallel_size > 1,
            "recording the routing": config.aux_output_config.enable_return_routed_experts,
        }
    )


def configure(config: VllmConfig) -> None:
    """Before the model is built: leave Inductor nothing to compile, and have the weights stay as they are stored."""
    if obstacle(config):
        return
    compilation, kernels = config.compilation_config, config.kernel_config
    if not compilation.use_breakable_cudagraph:
        compilation.mode, compilation.use_breakable_cudagraph = CompilationMode.NONE, True
        compilation.custom_ops = ["all" if each == "none" else each for each in compilation.custom_ops]
        compilation.ir_enable_torch_wrap = False
        kernels.ir_op_priority = current_platform.get_default_ir_op_priority(config)
    if kernels.moe_backend == "auto" and config.model_config.quantization is None and not _experts_obstacle(config):
        kernels.moe_backend = "triton"
    if hasattr(config.model_config.hf_text_config, "index_topk") and not _attention_obstacle(config):
        # Two of the weights move, and vLLM's other way of reloading needs their first addresses.
        os.environ.setdefault("VLLM_RELOAD_MODE", "layerwise")
        if config.cache_config.cache_dtype in PLAIN_FP8:
            config.cache_config.cache_dtype = "fp8_ds_mla"


@dataclass
class Report:
    """How many layers have each part from Ridgeline, and how many keep vLLM's for each reason."""

    ours: Counter[str] = field(default_factory=Counter)
    theirs: Counter[tuple[str, str]] = field(default_factory=Counter)

    def attempt(self, part: str, reason: str | None, make: Callable[[], _Block]) -> _Block | None:
        if reason is None:
            try:
                block = make()
            except InputError as error:
                reason = str(error).rstrip(".")
            else:
                self.ours[part] += 1
                return block
        self.theirs[part, reason] += 1
        return None

    def __str__(self) -> str:
        def layers(count: int) -> str:
            return f"{count} layer{'s' * (count != 1)}"

        ours = [f"{part} in {layers(count)}" for part, count in self.ours.items()]
        theirs = [f"{part} in {layers(count)} ({reason})" for (part, reason), count in self.theirs.items()]
        rest = ", ".join([*theirs, "the embedding, the head, all-reduce and any draft model"])
        return f"Ridgeline runs {', '.join(ours) or 'nothing'}. vLLM runs {rest}."


def _tried(block: Half, width: int, device: torch.device) -> Half:
    """The ops check sizes and layouts when they are called."""
    block(torch.zeros(1, width, dtype=torch.bfloat16, device=device), None)
    return block


def _tried_attention(block: AttentionBlock, width: int) -> AttentionBlock:
    with block.rope.device:
        cache, keys = (
            torch.zeros(1, 64, LATENT + ROPE, dtype=torch.bfloat16),
            torch.zeros(1, 64, 132, dtype=torch.uint8),
        )
        table, zero = torch.zeros(1, 1, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
        hidden = torch.zeros(1, width, dtype=torch.bfloat16)
    for requests in ((Decodes(table, zero + 1, 1), None), (None, Prompts(table, 64, [1], [1]))):
        block(hidden, None, Step(zero, zero, *requests), cache, keys)
    return block


def _skip_warm_up(module: torch.nn.Module) -> None:
    """vLLM would compile DeepGEMM's kernels for every product."""
    for each in module.modules():
        vars(each).pop("deep_gemm_warmup_provider", None)


def _install_layer(layer: Foreign, config: VllmConfig, report: Report) -> None:
    model, device = config.model_config.hf_text_config, layer.input_layernorm.weight.device
    core: Foreign = next((each for each in layer.modules() if isinstance(each, MLAAttention)), None)
    defers_sums = isinstance(layer, deepseek_v32.DeepseekV32DecoderLayer)
    attention = report.attempt(
        "attention",
        _attention_obstacle(config),
        lambda: _tried_attention(_blocks.attention(layer, core, model), model.hidden_size),
    )
    if isinstance(layer.mlp, deepseek_v2.DeepseekV2MoE):
        feed_forward = report.attempt(
            "experts",
            _experts_obstacle(config),
            lambda: _tried(_blocks.experts(layer, model), model.hidden_size, device),
        )
    else:
        feed_forward = report.attempt("the MLP", None, lambda: _tried(_blocks.mlp(layer), model.hidden_size, device))
    if attention is not None:
        _skip_warm_up(layer.self_attn)
        core.attn_backend = DenseSteps if attention.indexer is None else SparseSteps
        if attention.indexer is not None:
            core.indexer.k_cache.get_attn_backend = lambda: IndexSteps
    if feed_forward is not None:
        _skip_warm_up(layer.mlp)
    if attention is not None or feed_forward is not None:
        layer.forward = Layer(layer, core.layer_name if attention else "", defers_sums, attention, feed_forward)


def install(model: torch.nn.Module, config: VllmConfig) -> Report:
    """After the weights are loaded, and before the cache is laid out."""
    report, layers = Report(), config.model_config.get_num_layers(config.parallel_config)
    if windowed := _windowed.replace_attention(model):
        report.ours["attention"] = windowed
        report.theirs["all else", "DeepSeek V4"] = layers
        return report
    if reason := obstacle(config):
        report.theirs["everything", reason] = layers
        return report
    for module in model.modules():
        if type(module) in _LAYERS:
            _install_layer(module, config, report)
    for module in model.modules():
        if report.ours and isinstance(module, deepseek_v32.DeepseekV32Model):
            # The blocks take all of a step's tokens on every rank.
            module.use_residual_sequence_parallel = False
    return report
