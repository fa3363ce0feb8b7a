"""A mixture of experts, against float64 on the dequantised weights."""

import pytest
import torch

import ridgeline
from cases import ints, normal
from device import DEVICE
from harness.quantised import dequantise, exact_experts, quantise, random_matrices
from ridgeline import ExpertWeights

pytestmark = pytest.mark.usefixtures("seeded")

FORMATS = ["bf16", "fp8", "int4", "mxfp4"]
# h, y and the output are each rounded to bf16, and int4 weights too; or activations three times to e4m3.
EXACT, QUANTISED = 7e-3, 8e-2


class Mixture:
    def __init__(self, kind, experts=3, hidden=128, width=128, **options):
        self.w1 = random_matrices(kind, experts, 2 * width, hidden, device=DEVICE, **options)
        self.w2 = random_matrices(kind, experts, hidden, width, device=DEVICE, **options)
        self.weights = ExpertWeights(kind, self.w1.values, self.w2.values, self.w1.scales, self.w2.scales)
        self.experts, self.hidden = experts, hidden

    def first(self):
        return ExpertWeights(self.weights.format, *(None if each is None else each[0] for each in self.weights[1:]))

    def draw(self, tokens, top_k=2):
        ids = torch.rand(tokens, self.experts, device=DEVICE).argsort(1)[:, :top_k].int()
        return normal(tokens, self.hidden), ids, torch.rand(tokens, top_k, device=DEVICE) + 0.1

    def exact(self, x, ids, weights, **options):
        return exact_experts(x, ids, weights, self.w1, self.w2, **options)

    def exact_shared(self, x, **options):
        return self.exact(x, ints([[0]] * len(x)), torch.ones(len(x), 1, device=DEVICE), **options)

    def __call__(self, x, ids, weights, **options):
        return ridgeline.experts(x, ids, weights, self.weights, **options)


def assert_close(out, expected, limit=EXACT):
    """In each row, and in each element beside its row's size. A row of zeros must be met exactly."""
    errors, sizes = out.double() - expected, expected.square().mean(1, keepdim=True).sqrt()
    assert (errors.square().mean(1, keepdim=True).sqrt() <= limit * sizes).all()
    assert (errors.abs() <= 6 * limit * sizes).all()


few_and_sorted = pytest.mark.parametrize("tokens", [2, 11])


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("tokens", [1, 11, 40])
def test_each_format(kind, tokens):
    mixture = Mixture(kind, hidden=384 if tokens < 40 else 128)
    inputs = mixture.draw(tokens)
    assert_close(mixture(*inputs, quantise=False), mixture.exact(*inputs))


@pytest.mark.parametrize(("tokens", "width"), [(5, 384), (40, 128), (150, 128)])
def test_quantised_activations(tokens, width):
    mixture = Mixture("fp8", width=width)
    inputs = mixture.draw(tokens)
    assert_close(mixture(*inputs, quantise=True), mixture.exact(*inputs), QUANTISED)


@few_and_sorted
@pytest.mark.parametrize("group", [64, 128])
def test_larger_groups(tokens, group):
    mixture = Mixture("int4", 2, 256, 256, group=group)
    inputs = mixture.draw(tokens, 1)
    assert_close(mixture(*inputs), mixture.exact(*inputs))


@few_and_sorted
@pytest.mark.parametrize("shift", [-40, 45])
def test_extreme_mxfp4_scales(tokens, shift):
    mixture = Mixture("mxfp4")
    mixture.w2.scales.copy_(mixture.w2.scales.int() + shift)
    inputs = mixture.draw(tokens)
    assert_close(mixture(*inputs), mixture.exact(*inputs))


@few_and_sorted
@pytest.mark.parametrize(
    ("kind", "shared_kind", "shared_width"),
    [("fp8", "fp8", 128), ("bf16", "bf16", 192), ("int4", "bf16", 64), ("mxfp4", "fp8", 128)],
)
def test_a_shared_expert_and_a_clamp(tokens, kind, shared_kind, shared_width):
    mixture, shared = Mixture(kind), Mixture(shared_kind, 1, width=shared_width)
    x, ids, weights = mixture.draw(tokens)
    expected = mixture.exact(x, ids, weights, clamp=0.7) + shared.exact_shared(x, clamp=0.7)
    assert_close(mixture(x, ids, weights, shared=shared.first(), clamp=0.7), expected)


def test_a_wider_shared_expert_beside_quantised_ones():
    mixture, shared = Mixture("fp8"), Mixture("fp8", 1, width=256)
    x, ids, weights = mixture.draw(40)
    assert_close(
        mixture(x, ids, weights, shared=shared.first()),
        mixture.exact(x, ids, weights) + shared.exact_shared(x),
        QUANTISED,
    )


@pytest.mark.parametrize("tokens", [2, 21])
@pytest.mark.parametrize("routing", [[-1, 1], [2, 2], [-1, -1], [3, 2**31 - 1], [2**32 + 1, 0]])
def test_hard_routing(tokens, routing):
    mixture = Mixture("fp8")
    x, _, weights = mixture.draw(tokens)
    ids = torch.tensor([routing] * tokens, device=DEVICE)
    weights[(ids < 0) | (ids >= 3)] = torch.nan
    assert_close(mixture(x, ids, weights), mixture.exact(x, ids, weights))


@few_and_sorted
def test_the_ranks_of_expert_parallelism_add_up(tokens):
    mixture = Mixture("fp8", 4)
    x, ids, weights = mixture.draw(tokens)
    total = 0
    for own in ([3, 0], [1, 2]):
        expert_map = ints([own.index(expert) if expert in own else -1 for expert in range(4)])
        part = ExpertWeights("fp8", *(each.view(torch.uint8)[own].view(each.dtype) for each in mixture.weights[1:]))
        total = total + ridgeline.experts(x, ids, weights, part, expert_map=expert_map).double()
    assert_close(total, mixture.exact(x, ids, weights))
    assert not mixture(x, ids, weights, expert_map=ints([-1] * 4)).any()


@pytest.mark.parametrize("tokens", [2, 11, 40])
def test_nan_in_a_padding_row_touches_no_other(tokens):
    mixture = Mixture("fp8")
    x, ids, weights = mixture.draw(tokens)
    clean = mixture(x, ids, weights)
    x[-1], weights[-1] = torch.nan, torch.nan
    assert torch.equal(mixture(x, ids, weights)[:-1], clean[:-1])


@few_and_sorted
def test_slices_and_writing_over_x(tokens):
    mixture = Mixture("bf16", hidden=64, width=64)
    _, ids, weights = mixture.draw(tokens, 3)
    whole = normal(tokens, 3, 64)
    before, x = whole.clone(), whole[:, 1]
    expected = mixture.exact(x, ids[:, 1:], weights[:, :2])
    assert mixture(x, ids[:, 1:], weights[:, :2], out=x) is x
    assert_close(x, expected)
    assert torch.equal(whole[:, ::2], before[:, ::2])


@pytest.mark.parametrize("kind", FORMATS)
@few_and_sorted
def test_channels_a_thousand_times_larger(kind, tokens):
    mixture = Mixture(kind, hidden=256)
    x, ids, weights = mixture.draw(tokens)
    x[:, 7::150] *= 1000
    assert_close(mixture(x, ids, weights), mixture.exact(x, ids, weights))


def test_large_channels_cost_no_more_than_with_deepseeks_quantisation():
    mixture = Mixture("fp8", 1, hidden=256)
    x, ids, weights = mixture.draw(40, 1)
    x[:, 7::150] *= 1000
    gate, value = (dequantise(*quantise(x)) @ mixture.w1.exact(0).T).bfloat16().chunk(2, -1)
    h = dequantise(*quantise(torch.nn.functional.silu(gate) * value))
    theirs, expected = (h @ mixture.w2.exact(0).T * weights).bfloat16(), mixture.exact(x, ids, weights)
    assert (mixture(x, ids, weights, quantise=True) - expected).norm() <= 1.05 * (theirs - expected).norm()


def test_many_pairs_are_sorted_by_a_cluster():
    mixture = Mixture("bf16", 3, 64, 64)
    x, weights = normal(70, 64), torch.rand(70, 32, device=DEVICE)
    ids = torch.randint(-40, 3, (70, 32), device=DEVICE)
    assert_close(mixture(x, ids, weights), mixture.exact(x, ids, weights))


def test_leading_dimensions_and_no_tokens():
    mixture = Mixture("fp8")
    inputs = mixture.draw(6)
    assert torch.equal(mixture(*(each.unflatten(0, (2, 3)) for each in inputs)), mixture(*inputs).view(2, 3, -1))
    assert mixture(*mixture.draw(0)).shape == (0, 128)


@pytest.mark.parametrize("kind", FORMATS)
def test_batch_invariance(kind):
    mixture = Mixture(kind, hidden=256)
    inputs = mixture.draw(45)
    whole = mixture(*inputs, batch_invariant=True)
    for part in (slice(7, 8), slice(30, 41)):
        assert torch.equal(mixture(*(each[part] for each in inputs), batch_invariant=True), whole[part])


def refusals():
    fp8, int4 = Mixture("fp8").weights, Mixture("int4").weights
    x, ids, weights = Mixture("bf16").draw(2)
    return {
        "x is .*float16": ((x.half(), ids, weights, fp8), {}),
        "ids is .*float32": ((x, weights, weights, fp8), {}),
        "weights has shape": ((x, ids, weights[:, :1], fp8), {}),
        "top_k is 34": ((x, ids.repeat(1, 17), weights.repeat(1, 17), fp8), {}),
        "routed must be": ((x, ids, weights, tuple(fp8)), {}),
        "format": ((x, ids, weights, fp8._replace(format="nvfp4")), {}),
        "w1 is .*e4m3": ((x, ids, weights, ExpertWeights("bf16", fp8.w1, fp8.w2)), {}),
        "w2_scales is missing": ((x, ids, weights, fp8._replace(w2_scales=None)), {}),
        "w1_scales has shape": ((x, ids, weights, fp8._replace(w1_scales=fp8.w2_scales)), {}),
        "w2 has shape": ((x, ids, weights, fp8._replace(w2=fp8.w2[:2])), {}),
        "w2 has a stride": ((x, ids, weights, fp8._replace(w2=fp8.w2.mT)), {}),
        "width is 64": ((x, ids, weights, fp8._replace(w1=fp8.w1[:, :128])), {}),
        "group_size is 16": ((x, ids, weights, int4._replace(w1_scales=int4.w1_scales.repeat(1, 1, 2))), {}),
        "shared_w1 has shape": ((x, ids, weights, fp8), {"shared": fp8}),
        "shared_format": ((x, ids, weights, fp8), {"shared": Mixture("int4", 1).first()}),
        "expert_map is .*int64": ((x, ids, weights, fp8), {"expert_map": ids[0].long()}),
        "clamp is 0": ((x, ids, weights, fp8), {"clamp": 0.0}),
        "quantise is set": ((x, ids, weights, int4), {"quantise": True}),
    }


@pytest.mark.parametrize("cause", refusals())
def test_a_wrong_argument_is_named(cause):
    arguments, options = refusals()[cause]
    with pytest.raises(ridgeline.InputError, match=cause):
        ridgeline.experts(*arguments, **options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "shared_kind", "hidden", "width"),
    [
        ("fp8", "fp8", 7168, 256),
        ("fp8", "fp8", 6144, 2048),
        ("int4", "bf16", 7168, 256),
        ("mxfp4", "fp8", 7168, 384),
        ("bf16", "bf16", 2048, 1408),
    ],
)
def test_the_sizes_of_models(kind, shared_kind, hidden, width):
    mixture, shared = Mixture(kind, 32, hidden, width), Mixture(shared_kind, 1, hidden, width)
    inputs = mixture.draw(2000, 8)
    expected = mixture.exact(*inputs) + shared.exact_shared(inputs[0])
    invariant = mixture(*inputs, shared=shared.first(), batch_invariant=True)
    for tokens in (1, 2, 7, 33, 100, 300, 2000):
        part = [each[:tokens] for each in inputs]
        first = mixture(*part, shared=shared.first())
        assert_close(first, expected[:tokens], QUANTISED if kind == "fp8" and tokens > 64 else EXACT)
        assert all(torch.equal(mixture(*part, shared=shared.first()), first) for _ in range(100 if tokens < 100 else 5))
        assert torch.equal(mixture(*part, shared=shared.first(), batch_invariant=True), invariant[:tokens])


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 24, 500])
def test_one_graph_serves_any_routing(tokens):
    mixture, router = Mixture("fp8", 16, 1024, 256), normal(16, 1024)
    x = normal(tokens, 1024)

    def layer():
        return mixture(x, *ridgeline.route(x, router, top_k=4, scoring="sigmoid", renormalise=True))

    layer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer()
    for rows in (tokens, 1, tokens):
        x.copy_(normal(rows, 1024) / 32)
        graph.replay()
        assert torch.equal(out, layer())
