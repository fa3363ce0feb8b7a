"""The calls of the vLLM backends on tensors laid out as vLLM's are. These tests need no vLLM; tests/vllm does."""

import math
from itertools import accumulate

import pytest
import torch

import ridgeline
from cases import BF16, E4M3, FP16, assert_results_close, assert_rows_close, attend, captured, to_e4m3
from device import DEVICE
from ridgeline.vllm import _calls
from vllm_caches import CACHE_SCALE, V4_BYTES, interleaved, lossless_tokens, slots_of, store

SCALE = 0.07
# A cache's dtype and width, for tokens 576 wide.
PLAIN, FP8, V32 = (BF16, 576), (E4M3, 576), (torch.uint8, 656)


@pytest.fixture
def device():
    torch.manual_seed(1)
    with torch.device(DEVICE):
        yield


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def query(tokens, heads=12, latent=512, rope=64, dtype=BF16):
    """The latent part is a batched product's result, head by head. The rope part is the end of a wider head."""
    return torch.randn(heads, tokens, latent).to(dtype).transpose(0, 1), torch.randn(tokens, heads, 128 + rope).to(
        dtype
    )[..., 128:]


def contexts_of(lengths, width=576):
    return [lossless_tokens(length, width).to(torch.get_default_device()) for length in lengths]


def cached(contexts, layout=PLAIN, block_size=16, alignment=1):
    """The table's rows are those of a wider buffer. Unused entries name block 0, which vLLM keeps empty."""
    counts = [math.ceil(len(tokens) / block_size) for tokens in contexts]
    cache = interleaved(sum(counts) + 1, block_size, layout[1], layout[0], contexts[0].device, alignment)
    table = torch.zeros(len(contexts), max(counts) + 5, dtype=torch.int32)[:, :-3]
    for row, blocks, tokens in zip(table, (torch.randperm(sum(counts)) + 1).split(counts), contexts, strict=True):
        row[: len(blocks)] = blocks
        store(cache, slots_of(row, torch.arange(len(tokens)), block_size), tokens)
    return cache, table


def decode(q, cache, requests, latent=512, causal=True, **options):
    scales = {"q_scale": torch.tensor(0.5), "cache_scale": torch.tensor(CACHE_SCALE)}
    return _calls.decode(q, cache, requests, latent=latent, softmax_scale=SCALE, causal=causal, **scales, **options)


def requests_of(table, contexts, q_lens, uniform=False):
    q_starts = None if uniform else ints([0, *accumulate(q_lens)])
    return _calls.Requests(table, ints([len(tokens) for tokens in contexts]), q_starts, max(q_lens))


def expect(q, contexts, q_lens, causal=True, latent=512):
    q = torch.cat(q, dim=-1) if isinstance(q, tuple) else q
    parts = zip(q[: sum(q_lens)].split(q_lens), contexts, strict=True)
    results = [attend(rows, tokens.unsqueeze(1), causal, SCALE, latent) for rows, tokens in parts]
    return [torch.cat(each) for each in zip(*results, strict=True)]


@pytest.mark.parametrize("block_size", [1, 16, 24, 256])
@pytest.mark.parametrize("layout", [PLAIN, (FP16, 576), FP8, V32], ids=str)
@pytest.mark.parametrize("q_len", [1, 3])
def test_uniform_requests_and_one_that_pads(device, layout, block_size, q_len):
    contexts, q_lens = contexts_of([300, 3, 65, 0]), [q_len] * 4
    cache, table = cached(contexts, layout, block_size)
    q = query(sum(q_lens), dtype=FP16 if layout[0] is FP16 else BF16)
    results = decode(q, cache, requests_of(table, contexts, q_lens, uniform=True), return_lse=True)
    assert_results_close(results, expect(q, contexts, q_lens))
    assert all(result.is_contiguous() for result in results)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(("latent", "rope"), [(512, 64), (512, 0), (256, 64)])
def test_a_q_len_for_each_request(device, latent, rope, causal):
    contexts, q_lens = contexts_of([300, 4, 65, 140, 0], latent + rope), [1, 4, 2, 128, 0]
    cache, table = cached(contexts, (BF16, latent + rope))
    q = query(sum(q_lens) + 5, latent=latent, rope=rope)
    out, lse = decode(q, cache, requests_of(table, contexts, q_lens), latent, causal)
    assert_rows_close(out[:-5], expect(q, contexts, q_lens, causal, latent)[0])
    assert lse is None
    assert (out[-5:] == 0).all()


@pytest.mark.parametrize("uniform", [True, False])
def test_a_query_that_a_model_has_quantised(device, uniform):
    contexts, q_lens = contexts_of([100, 7]), [2, 2]
    cache, table = cached(contexts, FP8)
    q = to_e4m3(torch.cat(query(4), dim=-1), 0.5)
    out, _ = decode(q, cache, requests_of(table, contexts, q_lens, uniform))
    assert_rows_close(out, expect(q.double() * 0.5, contexts, q_lens)[0], 3e-2)


@pytest.mark.parametrize(("run", "q_lens"), [(1, [1, 4, 2]), (16, [1, 1, 1])])
def test_shards_merge_into_the_whole_context(device, run, q_lens):
    ranks, contexts = 4, contexts_of([203, 5, 2])
    q, parts = torch.cat(query(sum(q_lens), heads=8 * ranks), dim=-1), []
    for rank in range(ranks):
        shards = [tokens[torch.arange(len(tokens)) // run % ranks == rank] for tokens in contexts]
        cache, table = cached(shards)
        requests = requests_of(table, shards, q_lens)._replace(total_lengths=ints([len(each) for each in contexts]))
        parts.append(decode(q, cache, requests, rank=rank, world_size=ranks, return_lse=True))
    outs, lses = (torch.stack(each).double() for each in zip(*parts, strict=True))
    merged = (outs * lses.softmax(0).unsqueeze(-1)).sum(0), lses.logsumexp(0).float()
    assert_results_close(merged, expect(q, contexts, q_lens))


def test_invariant_bits_are_the_same_in_either_form_of_batch(device):
    contexts, q = contexts_of([3000, 700, 90]), torch.cat(query(7), dim=-1)
    cache, table = cached(contexts)
    together, _ = decode(q, cache, requests_of(table, contexts, [2, 1, 4]), batch_invariant=True)
    alone, _ = decode(q[:2], cache, requests_of(table[:1], contexts[:1], [2], uniform=True), batch_invariant=True)
    assert torch.equal(alone, together[:2])


@pytest.mark.gpu
def test_a_graph_replays_other_q_lens():
    with torch.device("cuda"):
        contexts, q = contexts_of([300, 40, 65]), query(9)
        cache, table = cached(contexts)
        requests, q_lens = requests_of(table, contexts, [4, 1, 4]), [1, 4, 2]
        scale = torch.tensor(1.0)
        options = {"latent": 512, "softmax_scale": SCALE, "causal": True, "q_scale": scale, "cache_scale": scale}
        graph, (out, _) = captured(lambda: _calls.decode(q, cache, requests, **options))
        graph.replay()
        requests.q_starts.copy_(ints([0, *accumulate(q_lens)]))
        graph.replay()
    assert_rows_close(out[:7], expect(q, contexts, q_lens)[0])
    assert (out[7:] == 0).all()


@pytest.mark.parametrize(
    ("q_starts", "tokens", "q_len"),
    [
        ([0, 3, 6], 6, 3),
        ([0, 1], 1, 1),
        ([0, 1, 4], 4, None),
        ([0, 2, 2], 4, None),
        ([0, 2], 4, None),
        ([0, 0], 0, None),
    ],
)
def test_uniform_q_len(q_starts, tokens, q_len):
    assert _calls.uniform_q_len(q_starts, tokens) == q_len


def picks_of(context, blocks, counts, block_size, block_stride):
    """Random slots of `context` for each token, then -1, and the tokens that they name."""
    slots, chosen = torch.full((len(counts), 128), -1, dtype=torch.int32), []
    for row, count in zip(slots, counts, strict=True):
        positions = torch.randperm(len(context))[:count]
        row[:count] = blocks[positions // block_size] * block_stride + positions % block_size
        chosen.append(context[positions])
    return slots, chosen


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize(("layout", "rope"), [(PLAIN, 64), (V32, 64), ((BF16, 512), 0), (V32, 0)], ids=str)
def test_sparse_rows_count_other_layers_blocks(device, layout, rope, joined):
    contexts, counts = contexts_of([320], 512 + rope), [128, 1, 0, 70, 128]
    cache, table = cached(contexts, layout, 64)
    rows, chosen = picks_of(contexts[0], table[0], counts, 64, 2 * 64)
    q = torch.cat(query(5, rope=rope), dim=-1) if joined else query(5, rope=rope)
    results = _calls.sparse(q, cache, rows, ints(counts), softmax_scale=SCALE, return_lse=True)
    assert_results_close(results, expect(q, chosen, [1] * 5, causal=False))
    assert all(result.is_contiguous() for result in results)


def test_sparse_blocks_must_be_whole_rows_apart():
    cache = interleaved(2, 16, 656, torch.uint8, "cpu", alignment=512)
    with pytest.raises(ridgeline.InputError, match=r"blocks 21504 elements apart; .* multiple of its width, 656"):
        _calls.sparse(query(1), cache, ints([[0]]), ints([1]), softmax_scale=SCALE)


@pytest.mark.parametrize("compressed_block_size", [None, 2, 64])
def test_v4_reads_two_caches_and_leaves_padded_heads_alone(device, compressed_block_size):
    def picks(counts, block_size):
        contexts = contexts_of([200], 512)
        cache, table = cached(contexts, (torch.uint8, V4_BYTES), block_size, alignment=576)
        slots, chosen = picks_of(contexts[0], table[0], counts, block_size, block_size)
        return _calls.Picks(cache, slots.unsqueeze(1), ints(counts)), chosen

    window, chosen = picks([128, 1, 0, 90], 64)
    compressed = None
    if compressed_block_size:
        compressed, more = picks([50, 0, 0, 128], compressed_block_size)
        chosen = [torch.cat(each) for each in zip(chosen, more, strict=True)]
    q, sink = torch.randn(4, 64, 512).bfloat16(), 4 + torch.randn(64)
    out = torch.full_like(q, math.nan)
    _calls.windowed(q, window, compressed, heads=8, sink=sink, softmax_scale=SCALE, out=out)
    values, lse = expect(q[:, :8], chosen, [1] * 4, causal=False)
    assert_rows_close(out[:, :8], values * (lse - sink[:8]).sigmoid().unsqueeze(-1))
    assert out[:, 8:].isnan().all()
