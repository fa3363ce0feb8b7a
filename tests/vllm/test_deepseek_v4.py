"""vLLM's DeepSeek V4 and V4.1, with a layer of each kind and the builders of its two caches."""

from itertools import accumulate

import pytest
import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.platforms.interface import DeviceCapability
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.mla import sparse_swa
from vllm.v1.worker.workspace import init_workspace_manager

import ridgeline
from cases import assert_rows_close
from ridgeline.vllm import _install, _releases, _windowed
from serving import DEVICE, MAX_TOKENS, bind_cache, engine_config, worker
from tiny_model import V4, V4_1, V4_OVERRIDE, WITH_DRAFT
from vllm_caches import lossless_tokens, slots_of, store

# Cached and new tokens. The last request of the first step pads the batch, and the second step ends in two prompts.
STEPS = {
    "decode": [(400, 1), (0, 1), (126, 3), (254, 4), (0, 0)],
    "mixed": [(300, 1), (250, 9), (0, 7)],
}


def positions_of(requests):
    return [(request, cached + token) for request, (cached, new) in enumerate(requests) for token in range(new)]


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def fill(layer, config, requests, ratio):
    """Returns each request's tokens in the layer's cache, which holds one for every `ratio`, and its metadata."""
    spec, table, builder = bind_cache(layer, layer.prefix, config)
    contexts = [lossless_tokens(sum(request) // ratio, 512).to(DEVICE) for request in requests]
    for blocks, tokens in zip(table, contexts, strict=False):
        store(
            layer.kv_cache, slots_of(blocks, torch.arange(len(tokens), device=DEVICE), spec.block_size // ratio), tokens
        )
    starts, lengths = ints([0, *accumulate(new for _, new in requests)]), ints([sum(each) for each in requests])
    positions, padding = positions_of(requests), requests.count((0, 0))
    slots = [int(slots_of(table[request], position, spec.block_size)) for request, position in positions]
    common = CommonAttentionMetadata(
        query_start_loc=starts,
        query_start_loc_cpu=starts.cpu(),
        seq_lens=lengths,
        seq_lens_cpu_upper_bound=lengths.cpu(),
        num_reqs=len(requests),
        num_actual_tokens=len(positions) + padding,
        max_query_len=max(new for _, new in requests),
        max_seq_len=int(lengths.max()),
        block_table_tensor=table[: len(requests)],
        slot_mapping=ints(slots + [-1] * padding, torch.int64),
        positions=ints([position for _, position in positions] + [0] * padding, torch.int64),
    )
    return contexts, builder.build(0, common)


def check_step(attention, source, ratio, config, requests):
    """`source` is the layer that owns the compressed cache, or None for a layer that has only a window."""
    heads, positions, metadata = attention.n_local_heads, positions_of(requests), {}
    recent, metadata[attention.swa_cache_layer.prefix] = fill(attention.swa_cache_layer, config, requests, 1)
    if source:
        compressed, metadata[source.prefix] = fill(source, config, requests, ratio)
    attention.attn_sink[:heads].normal_(3, 2)
    attention.topk_indices_buffer.fill_(-1)
    q = torch.randn(len(positions) + requests.count((0, 0)), attention.padded_heads, 512, device=DEVICE).bfloat16()

    expected = torch.zeros(len(q), heads, 512, dtype=torch.float64, device=DEVICE)
    for row, (request, position) in enumerate(positions):
        tokens = recent[request][: position + 1][-attention.window_size :]
        if source:
            picks = torch.randperm((position + 1) // ratio, device=DEVICE)[: attention.topk_indices_buffer.shape[1]]
            attention.topk_indices_buffer[row, : len(picks)] = picks
            tokens = torch.cat([tokens, compressed[request][picks]])
        scores = q[row, :heads].double() @ tokens.double().T * attention.scale
        weights = torch.cat([scores, attention.attn_sink[:heads, None]], dim=1).softmax(-1)
        expected[row] = weights[:, :-1] @ tokens.double()

    out = torch.full_like(q, torch.nan)
    with set_forward_context(metadata, config):
        attention.forward_mqa(q, None, torch.zeros(len(q)), out)
    assert_rows_close(out[:, :heads], expected)
    assert out[:, heads:].isnan().all()


@pytest.fixture(params=STEPS)
def requests(request, monkeypatch):
    if DEVICE.type == "cpu":
        # The builder makes an empty plan for FlashMLA, which only loads on CUDA.
        monkeypatch.setattr(sparse_swa, "get_mla_metadata", lambda: (None, None))
        # Triton's interpreter can gather the caches, and CuTe DSL cannot.
        for model in ("deepseek_v4", "deepseek_v41"):
            monkeypatch.setattr(f"vllm.models.{model}.common.ops.cache_utils.has_cutedsl", lambda: False)
    init_workspace_manager(DEVICE)
    torch.manual_seed(1)
    return STEPS[request.param]


def v4_config(folder, **arguments):
    return engine_config(folder, base=V4, model_class_overrides=V4_OVERRIDE, block_size=256, **arguments)


def test_each_kind_of_v4_layer_attends_with_its_own_heads_alone(tmp_path, requests):
    config = v4_config(tmp_path, attention_backend=None, model={"index_topk": 32}, **WITH_DRAFT)
    with worker(config, tmp_path):
        with DEVICE, set_default_torch_dtype(torch.bfloat16):
            layers = [layer.attn for layer in initialize_model(config).model.layers]
        for layer, source, ratio in zip(layers, [None, *layers[1:]], [1, 4, 128], strict=True):
            check_step(layer, source, ratio, config, requests)


def test_each_kind_of_v4_1_layer_attends_over_its_sources_cache(tmp_path, requests, monkeypatch):
    from vllm.models.deepseek_v41.nvidia import model

    monkeypatch.setattr(model, "is_hopper", lambda: True, raising=False)
    draft = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}
    config = engine_config(tmp_path, base=V4_1, block_size=128, attention_backend=None, speculative_config=draft)
    with worker(config, tmp_path):
        theirs = model._select_dsv4_attn_cls(config)
        with DEVICE, set_default_torch_dtype(torch.bfloat16):
            picks = torch.zeros(MAX_TOKENS, V4_1["index_topk"], dtype=torch.int32)
            layers = torch.nn.ModuleList(
                theirs(config, prefix=f"model.layers.{index}.attn", topk_indices_buffer=picks) for index in range(4)
            )
        assert _windowed.replace_attention(layers) == 4
        sources = [None, layers[1], layers[1], layers[3]]
        for layer, source, ratio in zip(layers, sources, V4_1["compress_ratios"], strict=True):
            check_step(layer, source, ratio, config, requests)


def test_the_worker_needs_no_model_class(tmp_path):
    config = engine_config(tmp_path, base=V4, block_size=256, attention_backend=None)
    with worker(config, tmp_path), DEVICE, set_default_torch_dtype(torch.bfloat16):
        model = initialize_model(config)
    assert str(_install.install(model, config)).startswith("Ridgeline runs attention in 3 layers.")
    assert type(model.model.layers[0].attn).__module__ == _windowed.__name__


@pytest.mark.parametrize("base", [V4, V4_1], ids=["V4", "V4.1"])
def test_the_sparse_backends_name_brings_the_worker(tmp_path, base):
    config = engine_config(tmp_path, sparse=True, base=base, block_size=256)
    assert config.parallel_config.worker_cls == "ridgeline.vllm.Worker"
    assert config.attention_config.backend is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attention_backend": "RIDGELINE_MLA"}, "Pass RIDGELINE_MLA_SPARSE"),
        ({"sparse": True, "worker_cls": "their.Worker"}, "--worker-cls is their.Worker"),
    ],
)
def test_a_name_that_would_do_nothing_is_refused(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        engine_config(tmp_path, base=V4, block_size=256, **arguments)


def test_a_release_that_calls_another_kernel_in_prefill_is_refused(monkeypatch):
    from vllm.models.deepseek_v4.nvidia import flashmla

    monkeypatch.setattr(flashmla.DeepseekV4FlashMLAAttention, "_forward_prefill", positions_of)
    with pytest.raises(ImportError, match="which has changed"):
        _windowed._subclass.__wrapped__(flashmla, flashmla.DeepseekV4FlashMLAAttention, 16)


def test_a_newer_release_is_refused_only_if_it_changes_the_decode_step(monkeypatch):
    from vllm.models.deepseek_v4.nvidia import flashmla

    monkeypatch.setattr(_releases, "version", lambda package: "0.37.0rc1")
    theirs = flashmla.DeepseekV4FlashMLAAttention
    assert issubclass(_windowed._subclass.__wrapped__(flashmla, theirs, 16), theirs)
    monkeypatch.setattr(theirs, "_forward_decode", positions_of)
    with pytest.raises(ImportError, match="which has changed"):
        _windowed._subclass.__wrapped__(flashmla, theirs, 16)


def test_a_backend_with_other_caches_is_refused(tmp_path):
    config = v4_config(tmp_path, attention_backend="FLASHINFER_MLA_SPARSE_DSV4")
    with pytest.raises(ridgeline.InputError, match="Leave out --attention-backend"):
        initialize_model(config)


def test_another_gpu_is_refused(tmp_path, monkeypatch):
    config = v4_config(tmp_path, attention_backend=None)
    monkeypatch.setattr(type(current_platform), "get_device_capability", lambda *_: DeviceCapability(10, 0))
    with pytest.raises(ridgeline.NoDeviceError, match=r"compute capability \(10, 0\)"):
        initialize_model(config)
