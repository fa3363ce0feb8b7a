"""vLLM's DeepSeek V4 under the model class, with a layer of each kind and the builders of its two caches."""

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

import ridgeline
from cases import assert_rows_close
from serving import DEVICE, bind_cache, engine_config, worker
from tiny_model import V4, V4_OVERRIDE, WITH_DRAFT
from vllm_caches import lossless_tokens, slots_of, store

# Cached and new tokens. The last request pads the batch.
REQUESTS = [(400, 1), (0, 1), (126, 3), (254, 4), (0, 0)]
POSITIONS = [(request, cached + token) for request, (cached, new) in enumerate(REQUESTS) for token in range(new)]


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def fill(layer, config, ratio):
    """Returns each request's tokens in the layer's cache, which holds one for every `ratio`, and its metadata."""
    spec, table, builder = bind_cache(layer, layer.prefix, config)
    contexts = [lossless_tokens(sum(request) // ratio, 512).to(DEVICE) for request in REQUESTS]
    for blocks, tokens in zip(table, contexts, strict=False):
        store(
            layer.kv_cache, slots_of(blocks, torch.arange(len(tokens), device=DEVICE), spec.block_size // ratio), tokens
        )
    starts, lengths = ints([0, *accumulate(new for _, new in REQUESTS)]), ints([sum(each) for each in REQUESTS])
    slots = [int(slots_of(table[request], position, spec.block_size)) for request, position in POSITIONS]
    common = CommonAttentionMetadata(
        query_start_loc=starts,
        query_start_loc_cpu=starts.cpu(),
        seq_lens=lengths,
        seq_lens_cpu_upper_bound=lengths.cpu(),
        num_reqs=len(REQUESTS),
        num_actual_tokens=len(POSITIONS) + 1,
        max_query_len=4,
        max_seq_len=int(lengths.max()),
        block_table_tensor=table[: len(REQUESTS)],
        slot_mapping=ints([*slots, -1], torch.int64),
        positions=ints([*(position for _, position in POSITIONS), 0], torch.int64),
    )
    return contexts, builder.build(0, common)


def check_decode(attention, config):
    heads, ratio, metadata = attention.n_local_heads, attention.compress_ratio, {}
    recent, metadata[attention.swa_cache_layer.prefix] = fill(attention.swa_cache_layer, config, 1)
    if ratio > 1:
        compressed, metadata[attention.prefix] = fill(attention, config, ratio)
    attention.attn_sink[:heads].normal_(3, 2)
    attention.topk_indices_buffer.fill_(-1)
    q = torch.randn(len(POSITIONS) + 1, attention.padded_heads, 512, device=DEVICE).bfloat16()

    expected = torch.zeros(len(q), heads, 512, dtype=torch.float64, device=DEVICE)
    for row, (request, position) in enumerate(POSITIONS):
        tokens = recent[request][: position + 1][-attention.window_size :]
        if ratio > 1:
            picks = torch.randperm((position + 1) // ratio, device=DEVICE)[:20]
            attention.topk_indices_buffer[row, : len(picks)] = picks
            tokens = torch.cat([tokens, compressed[request][picks]])
        scores = q[row, :heads].double() @ tokens.double().T * attention.scale
        weights = torch.cat([scores, attention.attn_sink[:heads, None]], dim=1).softmax(-1)
        expected[row] = weights[:, :-1] @ tokens.double()

    out = torch.full_like(q, torch.nan)
    with set_forward_context(metadata, config):
        attention.forward_mqa(q, None, None, out)
    assert_rows_close(out[:, :heads], expected)
    assert out[:, heads:].isnan().all()


def v4_config(folder, **arguments):
    return engine_config(folder, base=V4, model_class_overrides=V4_OVERRIDE, block_size=256, **arguments)


def test_each_kind_of_layer_decodes_its_own_heads_alone(tmp_path, monkeypatch):
    if DEVICE.type == "cpu":
        # The builder makes an empty plan for FlashMLA, which only loads on CUDA.
        monkeypatch.setattr(sparse_swa, "get_mla_metadata", lambda: (None, None))
    torch.manual_seed(1)
    config = v4_config(tmp_path, attention_backend=None, **WITH_DRAFT)
    with worker(config, tmp_path):
        with DEVICE, set_default_torch_dtype(torch.bfloat16):
            layers = initialize_model(config).model.layers
        assert [layer.attn.compress_ratio for layer in layers] == [1, 4, 128]
        for layer in layers:
            check_decode(layer.attn, config)


def test_the_worker_needs_no_model_class(tmp_path):
    from ridgeline.vllm import _install

    config = engine_config(tmp_path, base=V4, block_size=256, attention_backend=None)
    with worker(config, tmp_path), DEVICE, set_default_torch_dtype(torch.bfloat16):
        model = initialize_model(config)
    assert str(_install.install(model, config)).startswith("Ridgeline runs decode attention in 3 layers.")
    assert type(model.model.layers[0].attn).__module__ == "ridgeline.vllm.deepseek_v4"


def test_a_backend_with_other_caches_is_refused(tmp_path):
    config = v4_config(tmp_path, attention_backend="FLASHINFER_MLA_SPARSE_DSV4")
    with pytest.raises(ridgeline.InputError, match="Leave out --attention-backend"):
        initialize_model(config)


def test_another_gpu_is_refused(tmp_path, monkeypatch):
    config = v4_config(tmp_path, attention_backend=None)
    monkeypatch.setattr(type(current_platform), "get_device_capability", lambda *_: DeviceCapability(10, 0))
    with pytest.raises(ridgeline.NoDeviceError, match=r"compute capability \(10, 0\)"):
        initialize_model(config)
