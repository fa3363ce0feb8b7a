"""One of vLLM's attention layers with its builder, cache and runner's buffers, and what it should compute."""

import contextlib
import copy
import math
from itertools import accumulate

import pytest
import torch
from triton.runtime.interpreter import InterpretedFunction
from vllm import _custom_ops, distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.model_executor.layers.linear import ColumnParallelLinear
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.kv_cache_interface import KVCacheLayout, KVCacheTensor, create_kv_cache_views

from cases import assert_rows_close, captured
from tiny_model import DENSE, SPARSE, save_config
from vllm_caches import CACHE_SCALE, lossless_tokens, slots_of, store

DEVICE = torch.device(current_platform.device_type)
NAME = "model.layers.0.self_attn.attn"
MAX_REQUESTS, MAX_TOKENS, MAX_LENGTH = 8, 512, 512


def engine_config(folder, sparse=False, model=None, base=None, **arguments):
    arguments.setdefault("attention_backend", "RIDGELINE_MLA_SPARSE" if sparse else "RIDGELINE_MLA")
    return EngineArgs(
        model=save_config(folder, (base or (SPARSE if sparse else DENSE)) | (model or {})),
        skip_tokenizer_init=True,
        max_num_seqs=MAX_REQUESTS,
        max_num_batched_tokens=MAX_TOKENS,
        max_model_len=MAX_LENGTH,
        **copy.deepcopy(arguments),
    ).create_engine_config()


def write_cache(kv_c, k_pe, kv_cache, slot_mapping, kv_cache_dtype, scale, skip_scale):
    """In place of vLLM's CUDA kernel."""
    kept = slot_mapping >= 0
    assert not kv_cache_dtype.startswith("fp8") or scale == CACHE_SCALE
    store(kv_cache, slot_mapping[kept], torch.cat([kv_c, k_pe], dim=-1)[: len(kept)][kept])


@contextlib.contextmanager
def worker(config, folder, rank=0):
    """The state of one of vLLM's worker processes."""
    parallel = config.parallel_config
    with pytest.MonkeyPatch.context() as patch, set_current_vllm_config(config), torch.no_grad():
        if DEVICE.type == "cpu":
            patch.setattr(_custom_ops, "concat_and_cache_mla", write_cache)
            # vLLM's merge asks a kernel for this, which Triton's interpreter does not keep.
            constants = property(lambda kernel: [name for name in kernel.arg_names if name.isupper()])
            patch.setattr(InterpretedFunction, "constexprs", constants, raising=False)
            patch.setattr(torch.cuda, "Stream", object)
        else:
            torch.cuda.set_device(rank)
        address = (folder / "rendezvous").as_uri()
        distributed.init_distributed_environment(
            parallel.world_size, rank, address, rank, current_platform.dist_backend
        )
        distributed.initialize_model_parallel(
            parallel.tensor_parallel_size, decode_context_model_parallel_size=parallel.decode_context_parallel_size
        )
        try:
            yield
        finally:
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()


def bind_cache(layer, name, config):
    """Gives `layer` the second of two caches whose blocks alternate, full of NaN."""
    backend = layer.get_attn_backend()
    is_old = not hasattr(layer, "get_kv_cache_config")
    spec = backend.customize_spec(layer.get_kv_cache_spec(config) if is_old else layer.get_kv_cache_config(config).spec)
    width, page = math.ceil(MAX_LENGTH / spec.block_size), spec.page_size_bytes
    blocks = MAX_REQUESTS * width
    memory = torch.full((2 * blocks * page,), -1, dtype=torch.int8, device=DEVICE)
    placement = KVCacheTensor(len(memory), ["other", name], layer_stride=page, block_stride=2 * page)
    layer.bind_kv_cache(create_kv_cache_views(memory, spec, blocks, KVCacheLayout.BLHNC, placement)[1])
    table = torch.randperm(blocks).view(-1, width).int().to(DEVICE)
    return spec, table, backend.get_builder_cls()(spec, [name], config, DEVICE)


class Serving:
    def __init__(self, config, **layer_options):
        self.config, self.model = config, config.model_config.hf_text_config
        self.parallel = config.parallel_config
        self.rank = distributed.get_dcp_group().rank_in_group
        self.sparse = hasattr(self.model, "index_topk")
        self.generator = torch.Generator().manual_seed(1)
        torch.manual_seed(2 + distributed.get_tensor_model_parallel_rank())
        with DEVICE, set_default_torch_dtype(config.model_config.dtype):
            self._make_buffers()
            self._make_layer(layer_options)
        self.spec, self.table, self.builder = bind_cache(self.layer, NAME, config)

    def _make_buffers(self):
        model = self.model
        self.heads = model.num_attention_heads // self.parallel.tensor_parallel_size
        self.q = torch.zeros(MAX_TOKENS, self.heads, model.qk_nope_head_dim + model.qk_rope_head_dim)
        self.new_tokens = torch.zeros(MAX_TOKENS, model.kv_lora_rank + model.qk_rope_head_dim)
        self.slots = torch.zeros(MAX_TOKENS, dtype=torch.int64)
        self.q_starts = torch.zeros(MAX_REQUESTS + 1, dtype=torch.int32)
        self.lengths, self.local_lengths = torch.zeros(2, MAX_REQUESTS, dtype=torch.int32)
        self.picks = torch.zeros(MAX_TOKENS, model.index_topk, dtype=torch.int32) if self.sparse else None

    def _make_layer(self, options):
        model = self.model
        widths = {name: getattr(model, name) for name in ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")}
        outputs = model.num_attention_heads * (model.qk_nope_head_dim + model.v_head_dim)
        expand = ColumnParallelLinear(model.kv_lora_rank, outputs, bias=False)
        expand.weight.normal_(std=model.kv_lora_rank**-0.5)
        self.layer = MLAAttention(
            num_heads=self.heads, scale=0.11, q_lora_rank=model.q_lora_rank, kv_lora_rank=model.kv_lora_rank,
            kv_b_proj=expand, cache_config=self.config.cache_config, prefix=NAME, use_sparse=self.sparse,
            topk_indices_buffer=self.picks, **widths, **options,
        )  # fmt: skip
        self.layer.process_weights_after_loading()
        self.layer._k_scale.fill_(CACHE_SCALE)
        self.layer._k_scale_float = CACHE_SCALE

    def _slots(self, request, length):
        positions = torch.arange(length, device=DEVICE)
        ranks, run = self.parallel.decode_context_parallel_size, self.parallel.cp_kv_cache_interleave_size
        slots = slots_of(self.table[request], positions // (ranks * run) * run + positions % run, self.spec.block_size)
        return slots.where(positions // run % ranks == self.rank, -1)

    def _split(self, tokens):
        latent, rope = tokens.split([self.model.kv_lora_rank, self.model.qk_rope_head_dim], dim=-1)
        return latent, rope.unsqueeze(1)

    def schedule(self, requests, padded_requests=None, padded_tokens=None, causal=True, **overrides):
        """Fills the cache and the buffers for `requests` of (cached tokens, new tokens), as the runner does."""
        starts = [0, *accumulate(new for _, new in requests)]
        batch, self.tokens = padded_requests or len(requests), padded_tokens or starts[-1]
        starts += starts[-1:] * (batch - len(requests))
        self.q_starts[: batch + 1] = torch.tensor(starts)
        self.lengths.zero_()
        self.slots.fill_(-1)
        self.q.normal_()
        if self.sparse:
            self.picks.fill_(-1)

        self.expected = []
        for request, (cached, new) in enumerate(requests):
            tokens = lossless_tokens(cached + new, self.new_tokens.shape[1], self.generator).to(self.new_tokens)
            slots, rows = self._slots(request, cached + new), slice(starts[request], starts[request + 1])
            if cached:
                layer = self.layer
                cache = (layer.kv_cache, slots[:cached], layer.kv_cache_dtype, layer._k_scale)
                layer.impl.do_kv_cache_update(*self._split(tokens[:cached]), *cache)
            self.new_tokens[rows], self.slots[rows], self.lengths[request] = (
                tokens[cached:],
                slots[cached:],
                len(tokens),
            )
            self.expected.append(self._expect(tokens, rows, causal))

        ranks, run = self.parallel.decode_context_parallel_size, self.parallel.cp_kv_cache_interleave_size
        self.local_lengths[:] = get_dcp_local_seq_lens(self.lengths, ranks, self.rank, run)
        return CommonAttentionMetadata(
            query_start_loc=self.q_starts[: batch + 1],
            query_start_loc_cpu=torch.tensor(starts, dtype=torch.int32),
            seq_lens=self.lengths[:batch],
            seq_lens_cpu_upper_bound=self.lengths[:batch].cpu().clone(),
            dcp_local_seq_lens=self.local_lengths[:batch] if ranks > 1 else None,
            num_reqs=batch,
            num_actual_tokens=self.tokens,
            max_query_len=max(new for _, new in requests),
            max_seq_len=max(map(sum, requests)),
            block_table_tensor=self.table[:batch],
            slot_mapping=self.slots[: self.tokens],
            causal=causal,
        ).replace(**overrides)

    def _expect(self, tokens, rows, causal):
        """Attention in float64 over expanded keys and values. A sparse model's picks are drawn here."""
        seen = torch.ones(rows.stop - rows.start, len(tokens), dtype=torch.bool)
        if causal:
            seen = seen.tril(len(tokens) - len(seen))
        if self.sparse:
            for row, mask in enumerate(seen, rows.start):
                picks = torch.randperm(int(mask.sum()), generator=self.generator)[: self.model.index_topk]
                self.picks[row, : len(picks)] = picks
                mask.zero_()[picks] = True
        latent, rope = self._split(tokens.double())
        expanded = (latent @ self.layer.kv_b_proj.weight.double().T).unflatten(-1, (self.heads, -1))
        keys, values = expanded.split([self.model.qk_nope_head_dim, self.model.v_head_dim], dim=-1)
        keys = torch.cat([keys, rope.expand(-1, self.heads, -1)], dim=-1)
        scores = torch.einsum("qhw,thw->hqt", self.q[rows].double(), keys) * self.layer.scale
        return torch.einsum("hqt,thv->qhv", scores.where(seen.to(DEVICE), -math.inf).softmax(-1), values)

    def forward(self, metadata):
        tokens = metadata.num_actual_tokens
        with set_forward_context({NAME: metadata}, self.config, slot_mapping={NAME: self.slots[:tokens]}):
            shape = (tokens, self.heads * self.model.v_head_dim)
            return self.layer(self.q[:tokens], *self._split(self.new_tokens[:tokens]), output_shape=shape)

    def check(self, out):
        """The limit allows for vLLM's rounding to bf16 on both sides of the kernel. Padding must be 0."""
        expected = torch.cat(self.expected)
        padding = expected.new_zeros(self.tokens - len(expected), *expected.shape[1:])
        assert_rows_close(out.unflatten(-1, (self.heads, -1)), torch.cat([expected, padding]), limit=2e-2)

    def step(self, requests, **options):
        metadata = self.builder.build(0, self.schedule(requests, **options))
        self.check(self.forward(metadata))
        return metadata

    def capture(self, requests, **options):
        """Returns a function that replays a full graph. On the CPU it runs again with the capture's metadata."""
        metadata = self.builder.build_for_cudagraph_capture(self.schedule(requests, **options))
        self.check(self.forward(metadata))
        graph, out = captured(lambda: self.forward(metadata)) if DEVICE.type == "cuda" else (None, None)

        def replay(requests, rebuild=True):
            common = self.schedule(requests, metadata.num_reqs, metadata.num_actual_tokens)
            if rebuild:
                self.builder.build(0, common)
            else:
                self.builder.update_draft_decode_metadata(metadata)
            if graph:
                graph.replay()
            self.check(out if graph else self.forward(metadata))

        return replay


@contextlib.contextmanager
def serve(folder, layer_options=None, rank=0, adaptive=False, **arguments):
    config = engine_config(folder / f"model{rank}", **arguments)
    if adaptive:
        # vLLM allows it only with a DSpark draft model, which attention never sees.
        config.speculative_config.enable_adaptive_verification = True
    with worker(config, folder, rank):
        yield Serving(config, **layer_options or {})
