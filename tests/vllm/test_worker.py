"""What the worker does to vLLM's own models, without an engine: their logits are held to those of transformers."""

import contextlib
import random
from itertools import accumulate
from unittest.mock import Mock

import pytest
import torch
from vllm import distributed
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.quantization import fp8
from vllm.model_executor.model_loader import get_model
from vllm.v1.attention.backend import CommonAttentionMetadata

from checkpoint import FP8, Checkpoint
from ridgeline.vllm import _install
from serving import DEVICE, MAX_LENGTH, bind_cache, engine_config, worker
from tiny_model import MODELS
from vllm_caches import slots_of

SMALL = {"hidden_size": 256, "num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 2}
# Decodes of equal and unequal lengths, prompts, a later chunk of a prompt, and all of those in one step.
STEPS = [(3, 131), (2, 130), (1, 4), (1, 1)]


def small(name):
    return MODELS[name] | SMALL | ({"mlp_layer_types": ["dense", "sparse"]} if name == "GLM-5" else {})


def choose_as_for_cuda(patch):
    """vLLM has no kernels for experts or fp8 on a platform of unknown kind. These leave the weights as they are."""
    select = unquantized_fused_moe_method.select_unquantized_moe_backend
    patch.setattr(
        unquantized_fused_moe_method,
        "select_unquantized_moe_backend",
        lambda **options: (select(**options)[0], TritonExperts),
    )
    patch.setattr(fp8, "select_fp8_moe_backend", lambda **_: (Fp8MoeBackend.TRITON, TritonExperts))
    patch.setattr(fp8, "init_fp8_linear_kernel", lambda **_: Mock())
    patch.setattr(fp8.Fp8MoEMethod, "_init_moe_kernel", Mock())


@contextlib.contextmanager
def installed(folder, path, model, rank=0, **arguments):
    backend = "RIDGELINE_MLA_SPARSE" if "index_topk" in model else "RIDGELINE_MLA"
    config = engine_config(folder / f"model{rank}", base=model, attention_backend=backend, **arguments)
    config.model_config.model = path
    assert _install.obstacle(config) is None
    _install.configure(config)
    with worker(config, folder, rank), pytest.MonkeyPatch.context() as patch:
        if DEVICE.type == "cpu":
            choose_as_for_cuda(patch)
        model = get_model(vllm_config=config)
        yield model, config, _install.install(model, config)


class Runner:
    """Takes requests through a model as vLLM's runner does, with two tokens of padding."""

    def __init__(self, model, config, texts):
        self.model, self.config, self.texts, self.done = model, config, texts, [0] * len(texts)
        layers = config.compilation_config.static_forward_context.items()
        config.cache_config.block_size = 64
        self.builders = {}
        for name, layer in layers:
            if isinstance(layer, AttentionLayerBase):
                _, self.table, self.builders[name] = bind_cache(layer, name, config)

    def take(self, q_lens):
        news = [torch.arange(done, done + count, device=DEVICE) for done, count in zip(self.done, q_lens, strict=True)]
        self.done = [done + count for done, count in zip(self.done, q_lens, strict=True)]

        def padded(rows, value):
            return torch.nn.functional.pad(torch.cat(list(rows)), (0, 2), value=value)

        slots = padded((slots_of(self.table[index], new, 64) for index, new in enumerate(news)), -1)
        starts, lengths = (torch.tensor(each, dtype=torch.int32) for each in ([0, *accumulate(q_lens)], self.done))
        step = CommonAttentionMetadata(
            query_start_loc=starts.to(DEVICE), query_start_loc_cpu=starts, seq_lens=lengths.to(DEVICE),
            seq_lens_cpu_upper_bound=lengths, num_reqs=len(q_lens), num_actual_tokens=sum(q_lens),
            max_query_len=max(q_lens), max_seq_len=max(self.done), block_table_tensor=self.table[: len(q_lens)],
            slot_mapping=slots,
        )  # fmt: skip
        metadata = {name: builder.build(0, step) for name, builder in self.builders.items()}
        ids = padded((torch.tensor(text, device=DEVICE)[new] for text, new in zip(self.texts, news, strict=True)), 0)
        with set_forward_context(metadata, self.config, slot_mapping=dict.fromkeys(metadata, slots)):
            hidden = self.model(ids, padded(news, 0))
        assert hidden.isfinite().all()
        return self.model.compute_logits(hidden[:-2]).float().log_softmax(-1).split(q_lens)


def check(checkpoint, model, config, limit=0.03):
    texts = [random.Random(sum(each)).choices(range(1024), k=sum(each)) for each in zip(*STEPS, strict=True)]
    assert max(map(len, texts)) <= MAX_LENGTH
    runner = Runner(model, config, texts)
    steps = [runner.take(q_lens) for q_lens in STEPS]
    errors = [
        (torch.cat(outs).cpu() - checkpoint.logprobs(text)).abs().mean(-1).split([len(each) for each in outs])
        for text, outs in zip(texts, zip(*steps, strict=True), strict=True)
    ]
    # Rounding sends a few tokens to other experts.
    assert max(step.median() for request in errors for step in request) < limit


@pytest.mark.parametrize("name", MODELS)
def test_a_whole_model(tmp_path, name):
    checkpoint = Checkpoint(tmp_path, small(name))
    with installed(tmp_path, checkpoint.path, small(name)) as (model, config, report):
        assert str(report) == (
            "Ridgeline runs attention in 2 layers, the MLP in 1 layer, experts in 1 layer. "
            "vLLM runs the embedding, the head, all-reduce and any draft model."
        )
        layer = model.model.layers[1]
        assert layer.forward.attention.o.weight.data_ptr() == layer.self_attn.o_proj.weight.data_ptr()
        assert layer.forward.feed_forward.routed.w1.data_ptr() == layer.mlp.experts.routed_experts.w13_weight.data_ptr()
        check(checkpoint, model, config)


@pytest.mark.parametrize("name", ["V3", "V3.2"])
def test_fp8_weights_and_cache(tmp_path, name):
    checkpoint, model = Checkpoint(tmp_path, small(name), fp8=True), small(name) | {"quantization_config": FP8}
    with installed(tmp_path, checkpoint.path, model, kv_cache_dtype="fp8") as (model, config, report):
        assert not report.theirs
        check(checkpoint, model, config, limit=0.15)


def test_a_part_that_is_not_covered_stays_with_vllm(tmp_path):
    odd = small("V3") | {"first_k_dense_replace": 0, "moe_intermediate_size": 96, "q_lora_rank": None}
    with installed(tmp_path, Checkpoint(tmp_path, odd).path, odd) as (model, _, report):
        assert str(report).startswith(
            "Ridgeline runs nothing. vLLM runs attention in 2 layers (no q_lora_rank), experts"
        )
        assert "forward" not in vars(model.model.layers[0])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [({"enable_lora": True}, "LoRA"), ({"dtype": "float16"}, "float16"), ({"cpu_offload_gb": 1}, "offloaded")],
)
def test_what_keeps_every_layer_with_vllm(tmp_path, arguments, reason):
    config = engine_config(tmp_path, **arguments)
    mode = config.compilation_config.mode
    _install.configure(config)
    assert config.compilation_config.mode == mode
    line = str(_install.install(torch.nn.Module(), config))
    assert line.startswith("Ridgeline runs nothing. vLLM runs everything in 2 layers (")
    assert reason in line


def on_rank(rank, folder, checkpoint, name):
    with installed(folder, checkpoint.path, small(name), rank, tensor_parallel_size=2) as (model, config, report):
        assert distributed.get_tensor_model_parallel_world_size() == 2
        assert not report.theirs
        check(checkpoint, model, config)


@pytest.mark.parametrize("name", ["V3", "V3.2"])
def test_two_ranks(tmp_path, name):
    if DEVICE.type == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    torch.multiprocessing.spawn(on_rank, (tmp_path, Checkpoint(tmp_path, small(name)), name), nprocs=2)
