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


@pytest.mark.parametrize("heads", [8, 32, 64])
@pytest.mark.parametrize("call", ["dense", "sparse"])
def test_any_fp32_scales_of_v32_are_applied_exactly(call, heads):
    """Groups and tokens differ widely in size, some scales are negative, and groups of zeros have a huge one."""
    torch.manual_seed(6)
    q, kv = beside_a_sink(WIDTH, heads, gap=30)
    kv[:, :LATENT] *= (-torch.randint(14, (TOKENS, 4), device=DEVICE)).exp2().repeat_interleave(128, dim=1)
    kv[1::5, 128:256], kv[2::5, 256:300] = 0, 0
    tokens = layouts.encode(kv, "v3.2", any_scale=True)
    scales = tokens[:, 512:528].view(torch.float32)
    scales[0], scales[1::5, 1] = 1, 1e12
    scales[3::4, 2] *= -1
    cache, scale = layouts.to_pages(tokens, "v3.2", 64), WIDTH**-0.5
    if call == "dense":
        out = ridgeline.mla_decode(q[None], cache, ints([[0, 1]]), ints([TOKENS]), softmax_scale=scale)[0]
    else:
        out = ridgeline.mla_sparse(q, cache, ints([list(range(TOKENS))]), softmax_scale=scale)
    assert_rows_close(out, attend(q, layouts.decode(tokens, "v3.2")[:, None], scale=scale)[0])


@pytest.mark.parametrize("heads", [8, 64])
@pytest.mark.parametrize(("layout", "dtype"), [("plain", FP16), ("v3.2", BF16)])
def test_fp16_probabilities_stay_finite_beside_huge_scores(layout, dtype, heads):
    torch.manual_seed(7)
    kv, q = normal(TOKENS, WIDTH, dtype=dtype), normal(1, heads, WIDTH, dtype=dtype)
    out, _, expected = attend_stored("dense", layout, q, kv, scale=2e6)  # The largest scores are about 2^27 in base 2.
    assert_rows_close(out, expected)


@pytest.mark.parametrize("heads", [8, 64])
def test_a_tile_of_zeros_still_counts_before_huge_values(heads):
    torch.manual_seed(8)
    kv, q = normal(TOKENS, WIDTH) * 1e24, normal(1, heads, WIDTH) / 1e24
    kv[:64] = 0
    out, _, expected = attend_stored("dense", "v3.2", q, kv, 0.04)
    assert_rows_close(out, expected)
