import math

import pytest
import torch

import ridgeline
from cases import LATENT, assert_results_close, assert_rows_close, captured, ints, normal
from device import DEVICE
from harness import layouts
from harness.sparse_workloads import LAYOUTS
from ridgeline import InputError, flash_mla, flash_mla_2025


class Pool:
    """A cache whose every fifth slot is NaN, and lists of its other slots with some bad indices among them."""

    def __init__(self, layout, rows, topk, page_size=6, pages=20):
        self.values = normal(pages * page_size, LAYOUTS[layout][0])
        tokens = self.values.clone() if layout == "bf16" else layouts.encode(self.values, layout)
        self.exact = tokens.double() if layout == "bf16" else layouts.decode(tokens, layout)
        tokens[::5] = math.nan if layout == "bf16" else 0xFF
        self.cache = layouts.to_pages(tokens, layout, page_size)
        slots = torch.randint(len(tokens), (*rows, topk), dtype=torch.int32, device=DEVICE)
        self.indices = torch.where(slots % 5 == 0, torch.where(slots % 2 == 0, -1, len(tokens)), slots).int()

    def selected(self, lengths=None):
        """Each query token's keys, and which of them count."""
        counts = (self.indices >= 0) & (self.indices < len(self.exact))
        if lengths is not None:
            counts &= torch.arange(self.indices.shape[-1], device=DEVICE) < lengths[..., None]
        return self.exact[self.indices.clamp(0, len(self.exact) - 1).long()], counts


def attend(q, *selections, scale=None, sink=None):
    """Returns the output, the lse and the largest score."""
    keys, counts = torch.cat([each[0] for each in selections], -2), torch.cat([each[1] for each in selections], -1)
    scores = (q.double() @ keys.mT * (scale or q.shape[-1] ** -0.5)).masked_fill(~counts[..., None, :], -math.inf)
    out, lse = scores.softmax(-1).nan_to_num(0) @ keys[..., :LATENT], scores.logsumexp(-1)
    return out if sink is None else out * torch.sigmoid(lse - sink)[..., None], lse, scores.amax(-1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


@pytest.mark.parametrize("heads", [5, 64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(layout, heads):
    pool, q = Pool(layout, (2, 2), 77), normal(2, 2, heads, LAYOUTS[layout][0])
    options = {"softmax_scale": 0.05, "layout": "plain" if layout == "bf16" else layout, "return_lse": True}
    results = ridgeline.mla_sparse(q, pool.cache, pool.indices, **options)
    assert_results_close(results, attend(q, pool.selected(), scale=0.05))


@pytest.mark.parametrize("heads", [5, 64])
def test_every_fp4_value_is_exact_under_every_scale(heads):
    """A list of one token gives that token, and bf16 holds any product of an e2m1 and an e4m3 number."""
    scales = torch.arange(256, device=DEVICE).repeat(16).view(-1, 32)
    scales[scales % 128 == 127] = 0  # e4m3's NaNs
    codes = torch.rand(*scales.shape, 16, device=DEVICE).argsort(-1).flatten(1)
    tokens = torch.cat([codes[:, 0::2] + 16 * codes[:, 1::2], scales], 1).to(torch.uint8)
    q = torch.zeros(len(tokens), heads, LATENT, dtype=torch.bfloat16, device=DEVICE)
    indices = torch.arange(len(tokens), dtype=torch.int32, device=DEVICE)[:, None]
    out = ridgeline.mla_sparse(q, layouts.to_pages(tokens, "v4.1-fp4", 8), indices, softmax_scale=1, layout="v4.1-fp4")
    assert torch.equal(out.double(), layouts.decode(tokens, "v4.1-fp4")[:, None].expand_as(out))


def test_flat_tokens_and_views():
    pool, lengths, sink = Pool("v3.2", (3,), 90), ints([90, 7, 0, 7, 33, 7])[::2], normal(8, dtype=torch.float32) + 4
    q, rope, out = normal(8, 3, LATENT).transpose(0, 1), normal(3, 8, 192)[..., 128:], normal(3, 64, LATENT)[:, :8]
    wide = torch.cat([pool.indices, pool.indices], dim=1)[:, :90]
    options = {"q_rope": rope, "lengths": lengths, "sink": sink, "softmax_scale": 0.1, "out": out}
    assert ridgeline.mla_sparse(q, pool.cache[:, :, 0], wide, **options) is out
    assert_rows_close(out, attend(torch.cat([q, rope], -1), pool.selected(lengths), scale=0.1, sink=sink)[0])


@pytest.mark.parametrize(
    ("first", "second", "keywords"),
    [
        ("v4", "v4", {"use_legacy": True, "heads_per_group": 0}),
        ("v3.2-no-rope", "v3.2-no-rope", {"kv_format": "V32_NO_ROPE", "use_legacy": True}),
        ("v4.1", "v4.1-fp4", {"use_legacy": False}),
        ("v4.1", "v4.1-fp4", {"kv_format": "v4.1", "enable_batch_invariant": True}),
        ("v4.1-page-scales", "v4.1-fp4-page-scales", {"kv_format": "V41", "use_legacy": True}),
    ],
    ids=str,
)
def test_flash_mla_decode_with_two_caches(first, second, keywords):
    window, extra = Pool(first, (3, 2), 30, page_size=7), Pool(second, (3, 2), 100, page_size=2)
    q, sink = normal(3, 2, 16, LATENT), normal(16, dtype=torch.float32) + 4
    lengths, extra_lengths = ints([30, 0, 0]), ints([41, 100, 0])
    out, lse = flash_mla.flash_mla_with_kvcache(
        q, window.cache.view(torch.float8_e4m3fn), None, None, LATENT, None, None, None, False, True,
        window.indices, sink, extra.cache, extra.indices, lengths, extra_lengths, **keywords,
    )  # fmt: skip
    expected = attend(q, window.selected(lengths[:, None]), extra.selected(extra_lengths[:, None]), sink=sink)
    assert_results_close((out, lse.mT), (expected[0], expected[1].nan_to_num(neginf=math.inf)))


@pytest.mark.parametrize(
    ("module", "keywords", "base"),
    [
        (flash_mla, {}, math.e),
        (flash_mla, {"use_legacy": True, "return_log2_lse": True}, 2),
        (flash_mla_2025, {}, 2),
        (flash_mla_2025, {"use_legacy": False}, math.e),
    ],
)
def test_flash_mla_prefill(module, keywords, base):
    pool, q, lengths = Pool("bf16", (4,), 130), normal(4, 16, 576), ints([130, 0, 64, 1])
    out, max_logits, lse = module.flash_mla_sparse_fwd(
        q, pool.cache.flatten(0, 1), pool.indices[:, None], 0.2, topk_length=lengths, **keywords
    )
    lse, max_logits = lse * math.log(base), max_logits * math.log(base)
    expected = attend(q, pool.selected(lengths), scale=0.2)
    assert_results_close((out, lse), (expected[0], expected[1].nan_to_num(neginf=math.inf)))
    torch.testing.assert_close(max_logits, expected[2].float(), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("layout", [layout for layout, (width, _) in LAYOUTS.items() if width == LATENT])
def test_append_writes_the_bytes_of_the_format(layout):
    values = normal(21, LATENT) * torch.logspace(-3, 2, 21, device=DEVICE)[:, None].bfloat16()
    expected = layouts.to_pages(layouts.encode(values, layout), layout, 7)
    cache = layouts.to_pages(torch.full_like(layouts.encode(values, layout), 0xFF), layout, 7)
    order = torch.randperm(21, device=DEVICE)
    ridgeline.mla_append(cache, order, values[order], layout=layout)
    assert torch.equal(cache, expected)


@pytest.mark.gpu
def test_a_graph_follows_new_indices_and_lengths():
    pool, q, lengths = Pool("v3.2", (2, 1), 200), normal(2, 1, 16, 576), ints([0, 0])
    graph, out = captured(
        lambda: ridgeline.mla_sparse(q, pool.cache, pool.indices, lengths=lengths, softmax_scale=576**-0.5)
    )
    pool.indices.copy_(pool.indices.flip(0))
    lengths.copy_(ints([200, 31]))
    graph.replay()
    assert_rows_close(out, attend(q, pool.selected(lengths[:, None]))[0])


def every_call(q, cache, indices):
    own = ridgeline.mla_sparse(q, cache, indices, softmax_scale=0.1, return_lse=True)
    decode = flash_mla.flash_mla_with_kvcache(q, cache, None, None, LATENT, None, indices=indices)
    return own, decode, flash_mla.flash_mla_sparse_fwd(q[:, 0], cache.flatten(0, 1), indices, 0.1)


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiled_calls_give_the_eager_bits(backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(every_call, fullgraph=True, backend=backend, dynamic=dynamic)
    for batch in (2, 3)[: 1 + dynamic]:
        pool = Pool("bf16", (batch, 1), 20 * batch)
        arguments = (normal(batch, 1, 8, 576), pool.cache, pool.indices)
        torch.testing.assert_close(compiled(*arguments), every_call(*arguments), atol=0, rtol=0)


def test_options_of_dense_calls_are_refused():
    pool, q = Pool("v3.2", (1, 1), 4), normal(1, 1, 8, 576)
    with pytest.raises(InputError, match=r"^indices cannot be combined with causal"):
        flash_mla.flash_mla_with_kvcache(q, pool.cache, None, None, LATENT, None, causal=True, indices=pool.indices)
    with pytest.raises(InputError, match=r"^head_dim_v is 256; sparse attention needs 512"):
        flash_mla.flash_mla_with_kvcache(q, pool.cache, None, None, 256, None, indices=pool.indices)
