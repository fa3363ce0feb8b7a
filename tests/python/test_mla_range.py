"""An 8-bit cache is right wherever a bf16 kernel on its dequantised values is."""

import math

import pytest
import torch

import ridgeline
from cases import BF16, E4M3, FP16, LATENT, WIDTH, assert_rows_close, attend, ints, normal
from device import DEVICE
from harness import layouts

TOKENS = 128
CALLS = [
    ("dense", "fp8"),
    ("dense", "v3.2"),
    *(("sparse", layout) for layout in ("v3.2", "v3.2-no-rope", "v4", "v4.1")),
]


def width_of(layout):
    return WIDTH if layout in ("plain", "fp8", "v3.2") else LATENT


def attend_stored(call, layout, q, kv, scale, cache_scale=1.0, spoil=False):
    """The result over what mla_append makes of `kv`, the values that the cache then holds, and their float64 result."""
    slots = torch.arange(TOKENS, dtype=torch.int32, device=DEVICE)
    options = {"cache_scale": torch.tensor(cache_scale, device=DEVICE)} if layout == "fp8" else {}
    if layout in ("plain", "fp8"):
        cache = kv.new_empty(2, 64, kv.shape[1], dtype=E4M3 if layout == "fp8" else kv.dtype)
        ridgeline.mla_append(cache, slots, kv, **options)
        values = cache.flatten(0, 1).double() * cache_scale
    else:
        cache = layouts.to_pages(layouts.encode(torch.ones_like(kv), layout), layout, 64)
        ridgeline.mla_append(cache, slots, kv, layout=layout)
        values = layouts.decode(layouts.from_pages(cache, layout), layout)
    if spoil:
        cache.view(torch.uint8).flatten(1)[1, 5] = 0x7F
    if call == "dense":
        out = ridgeline.mla_decode(q[None], cache, ints([[0, 1]]), ints([TOKENS]), softmax_scale=scale, **options)[0]
    else:
        out = ridgeline.mla_sparse(q, cache, slots[None], softmax_scale=scale, layout=layout)
    return out, values, attend(q, values[:, None], scale=scale)[0]


def beside_a_sink(width, heads, gap, dtype=BF16, size=1):
    """Token 0 leads by `gap` nats and has a value of nearly 0, so the output comes from the others."""
    torch.manual_seed(4)
    kv, q = (normal(TOKENS, width, dtype=dtype) + 1) * size, normal(1, heads, width, dtype=dtype) / (2 * size)
    kv[:, -1], kv[0] = -16, 0
    q[..., -1] = gap * math.sqrt(width) / 16
    return q, kv


@pytest.mark.parametrize("heads", [8, 64])
@pytest.mark.parametrize(("call", "layout"), CALLS)
def test_tokens_far_below_a_sink_still_count(call, layout, heads):
    q, kv = beside_a_sink(width_of(layout), heads, gap=50)
    out, _, expected = attend_stored(call, layout, q, kv, width_of(layout) ** -0.5)
    assert 0 < expected.abs().max() < 1e-15
    assert_rows_close(out, expected)


@pytest.mark.parametrize("heads", [8, 64])
@pytest.mark.parametrize("layout", ["plain", "fp8"])
def test_fp16_probabilities_reach_18_nats_below_a_sink(layout, heads):
    q, kv = beside_a_sink(WIDTH, heads, gap=18, dtype=FP16, size=64)
    out, _, expected = attend_stored("dense", layout, q, kv, WIDTH**-0.5)
    assert_rows_close(out, expected)


@pytest.mark.parametrize("size", [1e-20, 3e-6, 70_000, 1e20])
@pytest.mark.parametrize(("call", "layout"), CALLS)
def test_small_and_large_values_are_written_and_read(call, layout, size):
    torch.manual_seed(5)
    kv, q = normal(TOKENS, width_of(layout)) * size, normal(1, 8, width_of(layout)) / size
    kv[::7], kv[:, 128:256] = 0, 0
    out, values, expected = attend_stored(call, layout, q, kv, 0.04, cache_scale=size / 64)
    assert_rows_close(values, kv.double(), 5e-2)
    assert_rows_close(out, expected)


@pytest.mark.parametrize(("call", "layout"), CALLS)
def test_a_nan_in_the_cache_shows(call, layout):
    kv, q = normal(TOKENS, width_of(layout)), normal(1, 8, width_of(layout))
    assert attend_stored(call, layout, q, kv, 0.04, spoil=True)[0].isnan().all()
