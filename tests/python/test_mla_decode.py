"""That each argument reaches the kernel as meant. The kernel's own hard cases are in tests/gpu."""

import gc
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ridgeline
from cases import (
    BF16,
    FP16,
    LATENT,
    Case,
    assert_results_close,
    assert_rows_close,
    attend,
    attend_all,
    captured,
    ints,
    paged,
    to_e4m3,
    to_v32,
)
from device import DEVICE


def decode(q, *tensors, **options):
    """The call with the scale and the mask that the references have by default."""
    width = q.shape[-1] + (options["q_rope"].shape[-1] if "q_rope" in options else 0)
    return ridgeline.mla_decode(q, *tensors, **{"softmax_scale": width**-0.5, "causal": False} | options)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape", [{}, {"dtype": FP16}, {"heads": 128}, {"heads": 6, "kv_heads": 2}, {"page_size": 1, "q_len": 1}], ids=str
)
def test_matches_float64(shape, causal):
    case = Case(**shape)
    results = decode(*case.arguments, causal=causal, softmax_scale=0.07, return_lse=True)
    assert results[0].dtype == case.q.dtype
    assert_results_close(results, case.expected(causal=causal, scale=0.07))


def test_a_narrower_latent():
    case = Case(width=320)
    assert_rows_close(decode(*case.arguments, latent=256), case.expected(latent=256)[0])


def test_strided_views_and_out():
    case = Case()
    q = case.q.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3)
    table = torch.nn.functional.pad(case.table, (3, 2))[:, 3:-2]
    room = case.q.new_full((2, 4, 16, 640), 7)
    out = room.transpose(0, 1)[..., :LATENT]
    assert decode(q, case.cache.squeeze(2), table, case.lengths, out=out) is out
    assert_rows_close(out, case.expected()[0])
    assert (room[..., LATENT:] == 7).all()


def test_q_in_two_tensors():
    case = Case()
    q, q_rope = (part.contiguous() for part in case.q.split(LATENT, dim=-1))
    assert_rows_close(decode(q, *case.arguments[1:], q_rope=q_rope), case.expected()[0])


def test_a_q_len_for_each_request():
    case = Case()
    q, q_lens = case.q.flatten(0, 1), [3, 1, 0, 4]
    options = {"q_starts": ints([0, 3, 4, 4, 8]), "max_q_len": 4, "causal": True, "return_lse": True}
    expected = [attend(*request, causal=True) for request in zip(q.split(q_lens), case.contexts, strict=True)]
    results = decode(q, *case.arguments[1:], **options)
    assert_results_close(results, [torch.cat(parts) for parts in zip(*expected, strict=True)])


@pytest.mark.parametrize("e4m3_q", [False, True])
def test_an_fp8_cache(e4m3_q):
    case, cache_scale = Case(), torch.tensor(0.02, device=DEVICE)
    q_scale = torch.tensor([0.03], device=DEVICE) if e4m3_q else None
    q = to_e4m3(case.q, q_scale) if e4m3_q else case.q
    cache = to_e4m3(case.cache, cache_scale)
    out = decode(q, cache, case.table, case.lengths, q_scale=q_scale, cache_scale=cache_scale)
    contexts = [to_e4m3(tokens, cache_scale).double() * 0.02 for tokens in case.contexts]
    assert out.dtype == BF16
    assert_rows_close(out, attend_all(q.double() * (0.03 if e4m3_q else 1), contexts)[0], 5e-2 if e4m3_q else 5e-3)


def test_a_v32_cache():
    case = Case()
    out = decode(case.q, to_v32(case.cache)[0], case.table, case.lengths)
    assert_rows_close(out, attend_all(case.q, [to_v32(tokens)[1] for tokens in case.contexts])[0])


def test_interleaved_shards_merge_into_the_whole():
    case, world_size, parts = Case(q_len=4), 3, []
    for rank in range(world_size):
        local = paged([tokens[rank::world_size] for tokens in case.contexts])
        shard = ridgeline.ContextShard(rank, world_size, case.lengths)
        parts.append(decode(case.q, *local, causal=True, shard=shard, return_lse=True))
    merged = ridgeline.merge_states(*map(torch.stack, zip(*parts, strict=True)))
    assert_results_close(merged, case.expected(causal=True), limit=6e-3)


def test_batch_invariance():
    case = Case(lengths=(5000, 900, 3000))
    whole = decode(*case.arguments, batch_invariant=True)
    alone = decode(case.q[2:], case.cache, case.table[2:], case.lengths[2:], batch_invariant=True)
    assert torch.equal(whole[2:], alone)


@pytest.mark.parametrize(("q_len", "heads"), [(4, 16), (2, 32), (3, 10), (17, 8)])
def test_batch_invariance_holds_whether_or_not_all_have_as_many_query_tokens(q_len, heads):
    case = Case(lengths=(2000, 30, 900), q_len=q_len, heads=heads)
    options = {"batch_invariant": True, "causal": True}
    starts = torch.arange(4, dtype=torch.int32, device=DEVICE) * q_len
    packed = decode(case.q.flatten(0, 1), *case.arguments[1:], q_starts=starts, max_q_len=q_len, **options)
    assert torch.equal(decode(*case.arguments, **options).flatten(0, 1), packed)


def test_check_finds_a_page_outside_the_pool():
    case = Case()
    decode(*case.arguments, check=True)
    case.table[2, 1] = 999
    with pytest.raises(ridgeline.InputError, match="request 2"):
        decode(*case.arguments, check=True)


def test_a_tensor_on_another_device_is_named():
    case = Case()
    with pytest.raises(ridgeline.InputError, match="lengths is on the CPU; it must be on cuda:0, like q"):
        decode(*case.arguments[:3], case.lengths.cpu().numpy())


def test_an_empty_batch():
    case = Case()
    assert decode(case.q[:0], case.cache, case.table[:0], case.lengths[:0]).shape == (0, 2, 16, LATENT)


@pytest.mark.gpu
def test_a_graph_follows_new_lengths():
    case = Case()
    graph, results = captured(lambda: decode(*case.arguments, return_lse=True))
    for lengths in ([17, 0, 64, 0], [300, 0, 1, 1]):
        case.lengths.copy_(ints(lengths))
        graph.replay()
        contexts = [tokens[:length] for tokens, length in zip(case.contexts, lengths, strict=True)]
        assert_results_close(results, attend_all(case.q, contexts))


@pytest.mark.gpu
def test_a_call_keeps_only_its_results():
    case = Case()
    gc.collect()
    before = torch.cuda.memory_allocated()
    out, lse = decode(*case.arguments, return_lse=True)
    assert torch.cuda.memory_allocated() - before == out.nbytes + lse.nbytes
    assert [each.stride() for each in (out, lse)] == [(16384, 8192, 512, 1), (32, 16, 1)]


@pytest.mark.gpu
def test_runs_on_the_current_stream():
    case = Case()
    q, expected = torch.full_like(case.q, math.nan), decode(*case.arguments)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        decode(*case.arguments)  # Warms this stream's pool, since a first allocation may synchronise.
        torch.cuda._sleep(20_000_000)
        q.copy_(case.q)
        assert torch.equal(decode(q, *case.arguments[1:]), expected)


def test_a_thread_that_never_used_cuda():
    case = Case()
    expected = decode(*case.arguments)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(decode, *case.arguments).result(), expected)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_tensors_device():
    case = Case()
    out = decode(*(tensor.to("cuda:1") for tensor in case.arguments))
    assert (out.device.index, torch.cuda.current_device()) == (1, 0)
    assert_rows_close(out.to("cuda:0"), case.expected()[0])
