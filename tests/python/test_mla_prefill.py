import math
import random
from itertools import accumulate, pairwise

import pytest
import torch

import ridgeline
from cases import BF16, FP16, ints, normal
from device import DEVICE, ON_GPU
from ridgeline import flash_mla

pytestmark = pytest.mark.usefixtures("seeded")

LIMITS = {BF16: 2.5e-3, FP16: 5e-4}


class Prompts:
    """k and v are views of one tensor, and every request is followed by a request of NaN keys that has no queries."""

    def __init__(self, q_lens, k_lens=None, heads=2, widths=(192, 128), dtype=BF16):
        self.cu_q = [0, *accumulate(length for each in q_lens for length in (0, each))]
        self.cu_k = [0, *accumulate(length for each in k_lens or q_lens for length in (3, each))]
        nope, self.scale = widths[0] - 64, widths[0] ** -0.5
        self.q = normal(self.cu_q[-1], heads, widths[0], dtype=dtype)
        kv, self.rope = (
            normal(self.cu_k[-1], heads, nope + widths[1], dtype=dtype),
            normal(self.cu_k[-1], 64, dtype=dtype),
        )
        for start in self.cu_k[:-1:2]:
            kv[start : start + 3] = self.rope[start : start + 3] = math.nan
        self.k, self.v = kv[..., :nope], kv[..., nope:]
        self.starts = {"cu_seqlens_q": ints(self.cu_q), "cu_seqlens_k": ints(self.cu_k)}

    @property
    def whole_k(self):
        return torch.cat([self.k, self.rope[:, None].expand(-1, self.k.shape[1], -1)], -1)

    def run(self, **options):
        options = {"k_rope": self.rope, "softmax_scale": self.scale, "return_lse": True, **self.starts, **options}
        return ridgeline.mla_prefill(self.q, self.k, self.v, **options)

    def exact(self, causal=True, indices=None):
        outs, lses, k = [], [], self.whole_k
        for (first, end), keys in zip(pairwise(self.cu_q), map(slice, self.cu_k, self.cu_k[1:]), strict=True):
            scores = torch.einsum("thd,khd->thk", self.q[first:end].double(), k[keys].double()) * self.scale
            count = keys.stop - keys.start
            seen = torch.ones(end - first, count, dtype=torch.bool, device=DEVICE)
            if causal:
                seen.tril_(count - (end - first))
            if indices is not None:
                seen &= (indices[first:end, :, None] == torch.arange(count, device=DEVICE)).any(1)
            scores.masked_fill_(~seen[:, None], -math.inf)
            outs.append(torch.einsum("thk,khd->thd", scores.softmax(-1).nan_to_num(0), self.v[keys].double()))
            lses.append(scores.logsumexp(-1))
        return torch.cat(outs), torch.cat(lses)


def assert_right(results, exact, limit=None):
    (out, lse), (right, right_lse) = results, exact
    limit = limit or LIMITS[out.dtype]
    errors = (out.double() - right).norm(dim=-1)
    assert errors.norm() <= limit * right.norm()
    assert (errors <= 4 * limit * right.norm(dim=-1)).all()
    torch.testing.assert_close(lse.double(), right_lse, atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(("widths", "dtype"), [((192, 128), BF16), ((192, 128), FP16), ((256, 256), BF16)])
def test_ragged_requests_some_with_no_keys_or_more_queries_than_keys(widths, dtype, causal):
    case = Prompts([1, 130, 7, 140, 64], [1, 130, 0, 20, 257], widths=widths, dtype=dtype)
    assert_right(case.run(causal=causal), case.exact(causal))


@pytest.mark.parametrize("seed", range(12 if ON_GPU else 2))
def test_random_batches(seed):
    draw, most = random.Random(seed), 3000 if ON_GPU else 150
    q_lens = [int(most ** draw.random()) for _ in range(draw.choice([1, 3, 20] if ON_GPU else [3]))]
    k_lens = [each + draw.choice([0, 0, draw.randrange(6 * most)]) for each in q_lens]
    widths = draw.choice([(192, 128), (256, 256)])
    case = Prompts(q_lens, k_lens, heads=draw.choice([1, 3, 8] if ON_GPU else [1]), widths=widths)
    assert_right(case.run(), case.exact())


def test_more_requests_than_a_warp_has_lanes():
    case = Prompts([1 + request % 3 for request in range(35)], [5] * 34 + [900], heads=1)
    assert_right(case.run(), case.exact())


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_single_keys_show_at_every_edge_of_tiles_and_splits(dtype):
    """Query i is a copy of a key that it sees, or of the next one, which it must not see."""
    edges = [key for edge in range(0, 1200, 64) for key in (edge, 1199 - edge, 1200 - edge) if key < 1200]
    case = Prompts([len(edges)], [1200], heads=2, dtype=dtype)
    keys = case.whole_k[3:]
    case.q[:, 0] = keys[edges, 0]
    case.q[:-1, 1] = keys[1201 - len(edges) :, 1]
    right = case.exact()
    assert_right(case.run(), right)
    case.k[3 + 64] = 0
    with pytest.raises(AssertionError):
        assert_right(case.run(), right)


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("slope", [0.5, -0.5])
def test_scores_that_keep_growing_or_falling_by_hundreds(slope, dtype):
    case = Prompts([20], [400], heads=1, dtype=dtype)
    case.q[..., 0] = 16
    case.k[3:, 0, 0] = slope * torch.arange(400)
    (out, lse), (right, right_lse) = case.run(), case.exact()
    assert (out - right).norm() <= LIMITS[dtype] * right.norm()
    torch.testing.assert_close(lse.double(), right_lse, atol=1e-4, rtol=1e-5)


def test_splits_keep_values_beyond_the_range_of_fp16():
    case = Prompts([4], [1500], heads=2)
    case.v[:, 0] *= 2.0**40
    case.v[:, 1] *= 2.0**-40
    assert_right(case.run(), case.exact(), limit=3e-3)


def test_a_whole_k_gives_the_same_bits():
    case = Prompts([70, 9], [70, 200])
    whole = ridgeline.mla_prefill(case.q, case.whole_k, case.v, softmax_scale=case.scale, **case.starts)
    assert torch.equal(whole, case.run()[0])


def test_one_request_needs_no_starts_and_tensors_may_be_permuted():
    case = Prompts([40], [90])
    q, k, v = (each.transpose(0, 1).contiguous().transpose(0, 1) for each in (case.q, case.k[3:], case.v[3:]))
    out = ridgeline.mla_prefill(q, k, v, k_rope=case.rope[3:, None], softmax_scale=case.scale)
    assert torch.equal(out, case.run()[0])


def test_tokens_of_no_request_are_left_alone():
    case = Prompts([10, 6])
    case.q[10:] = math.nan
    out, lse = torch.ones_like(case.q[..., :128]), torch.ones(16, 2, device=DEVICE)
    case.run(out=out, lse=lse, cu_seqlens_q=ints([0, 0, 10, 10, 10]))
    assert_right((out[:10], lse[:10]), [each[:10] for each in case.exact()])
    assert (out[10:] == 1).all()
    assert (lse[10:] == 1).all()


def test_no_keys_at_all():
    q, k, v = normal(3, 2, 192), normal(0, 2, 192), normal(0, 2, 128)
    out, lse = ridgeline.mla_prefill(q, k, v, softmax_scale=0.1, return_lse=True)
    assert (out == 0).all()
    assert (lse == -math.inf).all()


def test_chunks_of_earlier_context_continue_in_place():
    case = Prompts([30], [30 + 800])
    options = {"softmax_scale": case.scale, "return_lse": True}
    out, lse = ridgeline.mla_prefill(case.q, case.k[-30:], case.v[-30:], k_rope=case.rope[-30:], **options)
    options |= {"causal": False, "earlier_out": out, "earlier_lse": lse, "out": out, "lse": lse}
    for chunk in (slice(3, 103), slice(0, 0), slice(103, 803)):
        ridgeline.mla_prefill(case.q, case.k[chunk], case.v[chunk], k_rope=case.rope[chunk], **options)
    assert_right((out, lse), case.exact())


@pytest.mark.parametrize("empty", [math.inf, -math.inf])
def test_an_empty_earlier_row_is_not_read(empty):
    case = Prompts([5, 4], [5, 0])
    earlier_out, earlier_lse = torch.full_like(case.q[..., :128], math.nan), torch.full((9, 2), empty, device=DEVICE)
    assert_right(case.run(earlier_out=earlier_out, earlier_lse=earlier_lse), case.exact())


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("widths", [(192, 128), (256, 256)])
def test_indices_may_repeat_and_point_anywhere(widths, causal):
    case = Prompts([135, 6], [135, 700], heads=1, widths=widths)
    indices = torch.randint(-20, 720, (141, 45), dtype=torch.int32, device=DEVICE)
    indices[:, :10] %= 135
    indices[7], indices[8, :2] = -1, ints([2**31 - 1, -(2**31)])
    assert_right(case.run(causal=causal, indices=indices), case.exact(causal, indices))


def test_the_masked_form_is_the_attention_of_mla_sparse():
    tokens, heads = 70, 2
    cache, q, up = normal(tokens, 576), normal(tokens, heads, 192), normal(heads, 256, 512) / 512**0.5
    indices = ridgeline.select_topk(normal(tokens, tokens, dtype=torch.float32), ints(range(1, tokens + 1)), topk=16)
    kv = torch.einsum("tc,hdc->thd", cache[:, :512], up).contiguous()
    options = {"k_rope": cache[:, 512:], "indices": indices, "softmax_scale": 0.07}
    masked = ridgeline.mla_prefill(q, kv[..., :128], kv[..., 128:], **options).float()
    absorbed = torch.cat([torch.einsum("thd,hdc->thc", q[..., :128], up[:, :128]), q[..., 128:]], -1)
    sparse = torch.einsum(
        "thc,hdc->thd", ridgeline.mla_sparse(absorbed, cache[:, None], indices, softmax_scale=0.07), up[:, 128:]
    )
    assert (masked - sparse).norm() < 8e-3 * masked.norm()


def test_the_cheaper_form():
    assert ridgeline.prefers_prefill(8192, 8192, heads=16)
    assert not ridgeline.prefers_prefill(2048, 131072, heads=16)
    assert ridgeline.prefers_prefill(8192, 8192, heads=64)
    assert not ridgeline.prefers_prefill(4096, 32768, heads=16)
    assert not ridgeline.prefers_prefill(128, 8320, heads=16)
    with pytest.raises(ridgeline.InputError, match="context is 5"):
        ridgeline.prefers_prefill(6, 5, heads=16)


@pytest.mark.parametrize("widths", [(192, 128), (128, 128)])
def test_flashmlas_call_with_shared_heads(widths):
    case = Prompts([33, 5], [40, 5], heads=4, widths=widths)
    case.k[:, 1::2], case.v[:, 1::2] = case.k[:, ::2], case.v[:, ::2]
    out, lse = flash_mla.flash_attn_varlen_func(
        case.q, case.whole_k[:, ::2], case.v[:, ::2], *case.starts.values(), 33, 40
    )
    assert_right((out, lse), case.exact(causal=False))
    assert lse.T.is_contiguous()
    with pytest.raises(ridgeline.InputError, match="dropout_p"):
        flash_mla.flash_attn_varlen_func(case.q, case.whole_k, case.v, *case.starts.values(), 33, 40, 0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"softmax_scale": None}, "softmax_scale is required"),
        ({"softmax_scale": -1.0}, "softmax_scale is -1"),
        ({"softmax_scale": math.nan}, "softmax_scale is nan"),
        ({"cu_seqlens_k": None}, "cu_seqlens_q and cu_seqlens_k go together"),
        ({"cu_seqlens_k": lambda: ints([0, 1])}, r"cu_seqlens_k has shape \[2\]"),
        ({"k_rope": None}, r"k has shape \[7, 2, 128\].*width = 192"),
        ({"earlier_out": lambda: normal(4, 2, 128)}, "earlier_out and earlier_lse go together"),
        ({"indices": lambda: ints([[0]])}, "indices has shape"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ridgeline.InputError, match=message):
        Prompts([4]).run(**{name: value() if callable(value) else value for name, value in change.items()})


def test_other_widths_and_heads_are_refused():
    with pytest.raises(ridgeline.InputError, match="q is 192 wide and v 192"):
        ridgeline.mla_prefill(*[normal(4, 2, 192)] * 3, softmax_scale=0.1)
    with pytest.raises(ridgeline.InputError, match="k has 2 heads"):
        ridgeline.mla_prefill(normal(4, 3, 192), normal(4, 2, 192), normal(4, 2, 128), softmax_scale=0.1)


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiled_calls_give_the_eager_bits(backend, dynamic):
    def twice(q, k, v, starts):
        out, lse = flash_mla.flash_attn_varlen_func(q, k, v, starts, starts, 0, 0, causal=True)
        ridgeline.mla_prefill(q, k, v, softmax_scale=0.1, earlier_out=out, earlier_lse=lse, out=out, lse=lse)
        return out, lse

    torch.compiler.reset()
    arguments = normal(9, 2, 192), normal(9, 2, 192), normal(9, 2, 128), ints([0, 4, 9])
    compiled = torch.compile(twice, fullgraph=True, backend=backend, dynamic=dynamic)
    torch.testing.assert_close(compiled(*arguments), twice(*arguments), atol=0, rtol=0)


@pytest.mark.gpu
def test_a_graph_follows_new_lengths_and_repeats_its_bits():
    case = Prompts([300, 100], [20000, 100], heads=4)
    case.run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = case.run()
    case.cu_q = [0, 0, 7, 7, 400]
    case.starts["cu_seqlens_q"].copy_(ints(case.cu_q))
    graph.replay()
    assert_right(results, case.exact())
    first = results[0].clone()
    for _ in range(300):
        graph.replay()
        assert torch.equal(results[0], first)


@pytest.mark.gpu
def test_a_long_context_with_and_without_indices():
    case = Prompts([260], [70000], heads=3)
    assert_right(case.run(), case.exact())
    indices = torch.randint(70000, (260, 64), dtype=torch.int32, device=DEVICE)
    assert_right(case.run(indices=indices), case.exact(indices=indices))


@pytest.mark.gpu
def test_many_requests_in_tensors_of_more_than_4_gib():
    requests, heads = 70000, 128
    qk, v = (
        torch.zeros(2 * requests, heads, 192, dtype=BF16, device=DEVICE),
        normal(2 * requests, 1, 128).expand(-1, heads, -1),
    )
    starts = 2 * torch.arange(requests + 1, dtype=torch.int32, device=DEVICE)
    out = ridgeline.mla_prefill(qk, qk, v, cu_seqlens_q=starts, cu_seqlens_k=starts, softmax_scale=0.1)
    assert torch.equal(out[::2], v[::2])
    assert torch.equal(out[1::2, -1], ((v[::2, 0].float() + v[1::2, 0]) / 2).to(BF16))
