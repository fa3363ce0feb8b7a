"""The ops that only layers call, against float64."""

import pytest
import torch

import ridgeline
from cases import E4M3, ints, normal
from device import DEVICE
from ridgeline.layers import Projection, _parts

pytestmark = pytest.mark.usefixtures("seeded")

PAGE, NOPE, SCALE = 64, 128, 0.1


def projection(n, k, fp8):
    """Also gives the values that it stands for."""
    weight = normal(n, k)
    if not fp8:
        return Projection(weight), weight.double()
    scales = torch.rand(-(-n // 128), -(-k // 128), device=DEVICE) + 0.5
    wide = scales.double().repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]
    return Projection(weight.to(E4M3), scales), weight.to(E4M3).double() * wide


def assert_rows_close(out, right):
    assert ((out - right).norm(dim=-1) <= 8e-3 * right.norm(dim=-1)).all()


class Attention:
    def __init__(self, tokens, heads, v_width, fp8, pages):
        self.q, self.cache, self.v_width = normal(tokens, heads, 576), normal(pages, PAGE, 576), v_width
        self.kv_b, exact = projection(heads * (NOPE + v_width), 512, fp8)
        self.up = exact.view(heads, -1, 512)[:, NOPE:]

    def check(self, op, keys, slots):
        """`slots` has a list for each token."""
        q, zeros = self.q.split([512, 64], -1), self.q.new_zeros((*self.q.shape[:2], 512))
        quantises = self.v_width % 128 == 0 or None
        _, out, values, scales = op(
            *q, self.cache, *keys, *self.kv_b, zeros, None, quantises, quantises, self.v_width, SCALE
        )
        if quantises:
            o, _ = projection(16, values.shape[1], True)
            given = ridgeline.gemm(values.view(E4M3), o.weight, a_scales=scales.T, b_scales=o.scales)
            assert torch.equal(given, ridgeline.gemm(out.flatten(1), o.weight, b_scales=o.scales, quantise=True))
        for query, own, result in zip(self.q.double(), slots, out, strict=True):
            rows = self.cache.flatten(0, 1)[own].double()
            latent = (SCALE * query @ rows.T).softmax(-1) @ rows[:, :512]
            assert_rows_close(result, torch.einsum("hl,hvl->hv", latent, self.up))


def on_gpu(*case):
    return pytest.param(*case, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("q_lens", "lengths", "heads", "v_width", "fp8"),
    [
        ([1], [3000], 2, 128, True),
        ([1, 1], [5, 700], 3, 256, False),
        ([1, 1], [400, 0], 2, 64, True),
        ([2], [900], 2, 192, True),
        ([0, 2, 0], [70, 600, 0], 2, 128, False),
        ([1, 0, 1], [300, 9, 500], 2, 128, True),
        ([2], [300], 40, 64, False),
        ([1, 1, 1], [300, 7, 500], 2, 128, True),
        ([1], [200], 2, 320, False),
        ([1, 1, 1], [3000, 0, 40], 1, 192, True),
        ([3, 0, 2], [1500, 9, 600], 3, 256, False),
        ([1] * 21, [30] * 10 + [2000] + [70] * 10, 4, 128, True),
        ([5, 4], [500, 300], 40, 64, True),
        on_gpu([1] * 300, [500] * 300, 16, 128, True),
        on_gpu([1] * 7, [100_000] + [300] * 6, 16, 128, True),
        on_gpu([2] * 60, [100_000] + [300] * 59, 8, 256, False),
        on_gpu([1], [100_000], 16, 128, True),
        on_gpu([2], [30_000], 128, 128, True),
        on_gpu([1, 1], [50_000, 9000], 64, 256, True),
        on_gpu([1] * 150, [1000] * 150, 16, 128, True),
    ],
)
def test_dense_attention_in_the_space_of_v(q_lens, lengths, heads, v_width, fp8):
    width = -(-max(lengths) // PAGE)
    table = torch.randperm(len(lengths) * width, device=DEVICE).int().view(-1, width)
    slots = (table[..., None].long() * PAGE + torch.arange(PAGE, device=DEVICE)).flatten(1)
    starts = ints([0, *q_lens]).cumsum(0).int() if len(set(q_lens)) > 1 else None
    seen = [
        own[: max(length - later, 0)]
        for own, q_len, length in zip(slots, q_lens, lengths, strict=True)
        for later in reversed(range(q_len))
    ]
    keys = table, ints(lengths), starts, None, max(q_lens)
    Attention(sum(q_lens), heads, v_width, fp8, table.numel()).check(_parts.decode_values, keys, seen)


@pytest.mark.parametrize(
    ("tokens", "topk", "heads", "v_width"),
    [
        (1, 600, 2, 128),
        (2, 300, 3, 256),
        (2, 8, 2, 128),
        (3, 200, 2, 128),
        (19, 70, 3, 256),
        on_gpu(40, 2048, 16, 128),
        on_gpu(2, 2048, 128, 128),
    ],
)
def test_sparse_attention_in_the_space_of_v(tokens, topk, heads, v_width):
    lists = torch.stack([torch.randperm(40 * PAGE, device=DEVICE)[:topk] for _ in range(tokens)])
    lists[-1, topk // 3 :] = -1
    attention = Attention(tokens, heads, v_width, True, 40)
    attention.check(_parts.sparse_values, [lists.int()], [each[each >= 0] for each in lists])


def test_tokens_that_do_not_divide_among_the_requests_are_refused():
    with pytest.raises(ridgeline.InputError, match="2 requests cannot have equally many of 3 tokens"):
        Attention(3, 1, 64, False, 1).check(_parts.decode_values, (ints([[0], [0]]), ints([4, 4]), None, None, 2), [])


@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize(
    ("tokens", "n", "width"),
    [
        (1, 200, 1152),
        (2, 40, 264),
        (13, 130, 256),
        (70, 64, 384),
        on_gpu(8, 2112, 7168),
        (30, 90, 512),
        on_gpu(32, 2624, 6144),
    ],
)
def test_the_first_product_and_the_key(tokens, n, width, fp8):
    hidden, residual, weight = normal(tokens, width), normal(tokens, width), normal(width)
    (qkv_a, exact), key_b = projection(n, width, fp8), normal(36, width)
    total, qkv, key = _parts.project_input(hidden, residual, weight, *qkv_a, key_b, True, None, None, 1e-6, False)
    assert torch.equal(total, hidden + residual)
    x = torch.nn.functional.rms_norm(total.double(), [width], weight.double(), 1e-6)
    assert_rows_close(qkv, x @ exact.T)
    assert_rows_close(key, x @ key_b.double().T)
