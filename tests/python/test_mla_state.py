import math

import pytest
import torch

import ridgeline
from cases import BF16, E4M3, FP16, LATENT, WIDTH, assert_results_close, captured, normal, to_e4m3, to_v32
from device import DEVICE

UNWRITTEN = 0xA5


def stored_bytes(kv, layout, scale):
    if layout == "v32":
        return to_v32(kv)[0]
    return (to_e4m3(kv, scale) if layout == "fp8" else kv).view(torch.uint8)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("slot_type", [torch.int32, torch.int64])
@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("layout", ["plain", "fp8", "v32"])
def test_append_writes_exactly_its_slots(layout, dtype, slot_type, split):
    torch.manual_seed(2)
    pages, page_size, heads = 5, 7, 2
    slots = torch.tensor([34, -1, 0, 35, 13, 14, -8, 2**31 - 1, 6], dtype=slot_type, device=DEVICE)
    kv = normal(len(slots), heads, WIDTH, dtype=dtype) * torch.logspace(-3, 2, WIDTH, device=DEVICE).to(dtype)
    kv[2, 1] = 0
    scale = torch.tensor([0.3], device=DEVICE) if layout == "fp8" else None
    stored = stored_bytes(kv, layout, scale)
    room = stored.new_full((pages + 2, page_size + 1, heads, stored.shape[-1] + 16), UNWRITTEN)
    expected = room.clone()
    for slot, token in zip(slots.tolist(), stored, strict=True):
        if 0 <= slot < pages * page_size:
            expected[1 + slot // page_size, slot % page_size, :, :-16] = token

    cache = room[1:-1, :-1, :, :-16].view({"plain": dtype, "fp8": E4M3, "v32": torch.uint8}[layout])
    sources = (kv[..., :LATENT], kv[..., LATENT:].contiguous()) if split else (kv,)
    ridgeline.mla_append(cache, slots, *sources, cache_scale=scale)
    assert torch.equal(room, expected)


def test_append_past_4_gib(monkeypatch):
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", False)
    cache = torch.empty(60_000, 64, WIDTH, dtype=BF16, device=DEVICE)
    kv = normal(1, WIDTH)
    ridgeline.mla_append(cache, torch.tensor([60_000 * 64 - 1], dtype=torch.int32, device=DEVICE), kv)
    assert torch.equal(cache[-1, -1:], kv)


def test_append_more_tokens_than_the_grid_has_warps():
    kv = normal(300_000, 8)
    cache = torch.zeros_like(kv).view(-1, 100, 8)
    ridgeline.mla_append(cache, torch.arange(len(kv), device=DEVICE).flip(0), kv)
    assert torch.equal(cache.view_as(kv), kv.flip(0))


def merged_exactly(outs, lses):
    lses = lses.double().masked_fill(lses.isinf(), -math.inf)
    weights = lses.softmax(0).nan_to_num(0).unsqueeze(-1)
    return (weights * outs.double().nan_to_num(0)).sum(0), lses.logsumexp(0)


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("shape", [(1, 2, 3, 5, 512), (2, 7, 16, 512), (37, 3, 1, 2, 264)], ids=str)
def test_merge_matches_float64(shape, dtype):
    torch.manual_seed(3)
    outs = normal(*shape, dtype=dtype)
    lses = (500 + 3 * normal(*shape[:-1], dtype=torch.float32)).mT.contiguous().mT
    draws = torch.rand_like(lses)
    lses[draws < 0.3] = -math.inf
    lses[draws < 0.1] = math.inf
    lses[:, 0] = -math.inf
    outs[lses.isinf()] = math.nan
    out, lse = ridgeline.merge_states(outs, lses)
    assert (out[0] == 0).all()
    assert (lse[0] == -math.inf).all()
    assert_results_close((out, lse), merged_exactly(outs, lses), limit=2.5e-3)


def test_merge_shows_a_nan_lse():
    lses = torch.tensor([[0, -math.inf], [math.nan, math.nan]], device=DEVICE).view(2, 1, 2)
    assert all(result.isnan().all() for result in ridgeline.merge_states(normal(2, 1, 2, 8), lses))


def test_merge_into_a_part():
    outs, lses = normal(2, 4, 16, LATENT), normal(2, 4, 16, dtype=torch.float32)
    expected = ridgeline.merge_states(outs, lses)[0]
    ridgeline.merge_states(outs, lses, out=outs[0])
    assert torch.equal(outs[0], expected)


@pytest.mark.gpu
def test_both_in_a_graph():
    kv, lses = normal(2, WIDTH), normal(2, 1, 1, dtype=torch.float32)
    cache, slots = kv.new_zeros(2, 1, 1, WIDTH), torch.arange(2, device=DEVICE)

    def step():
        ridgeline.mla_append(cache, slots, kv)
        return ridgeline.merge_states(cache, lses)

    graph, results = captured(step)
    kv.normal_()
    graph.replay()
    assert_results_close(results, merged_exactly(kv.view_as(cache), lses))
