"""Routing, against its definition in float64."""

import random

import pytest
import torch

import ridgeline
from cases import ints, normal
from device import DEVICE

pytestmark = pytest.mark.usefixtures("seeded")

V3 = {"top_k": 8, "scoring": "sigmoid", "renormalise": True, "scale": 2.5, "groups": 8, "top_groups": 4}
PLAIN = {"top_k": 3, "scoring": "sigmoid", "renormalise": True}


def scores_of(logits, scoring):
    logits = logits.double()
    return {
        "sigmoid": logits.sigmoid(),
        "softmax": logits.softmax(-1),
        "sqrtsoftplus": torch.nn.functional.softplus(logits, threshold=700).sqrt(),
    }[scoring]


def exact(logits, *, top_k, scoring, renormalise, scale=1, bias=None, groups=1, top_groups=1):
    scores = scores_of(logits, scoring)
    grouped = (scores if bias is None else scores + bias).unflatten(1, (groups, -1))
    ranks = (
        grouped.topk(1 if bias is None else min(2, grouped.shape[2]))
        .values.sum(2)
        .argsort(stable=True, descending=True)
        .argsort()
    )
    ids = (
        grouped.masked_fill(ranks[..., None] >= top_groups, -torch.inf)
        .flatten(1)
        .argsort(stable=True, descending=True)[:, :top_k]
    )
    weights = scores.gather(1, ids)
    return ids.int(), scale * (weights / weights.sum(1, keepdim=True) if renormalise else weights)


def assert_same(actual, expected):
    assert torch.equal(actual[0], expected[0])
    torch.testing.assert_close(actual[1].double(), expected[1].double(), rtol=3e-5, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("experts", "has_bias", "options"),
    [
        (256, True, V3),
        (384, True, {"top_k": 8, "scoring": "sigmoid", "renormalise": True, "scale": 2.827}),
        (
            160,
            False,
            {"top_k": 6, "scoring": "softmax", "renormalise": False, "scale": 16.0, "groups": 8, "top_groups": 3},
        ),
        (384, True, {"top_k": 6, "scoring": "sqrtsoftplus", "renormalise": True, "scale": 1.5}),
        (999, True, {"top_k": 32, "scoring": "softmax", "renormalise": True, "groups": 27, "top_groups": 5}),
        (1020, True, {"top_k": 7, "scoring": "sigmoid", "renormalise": True, "groups": 17, "top_groups": 2}),
        (1024, False, {"top_k": 32, "scoring": "sigmoid", "renormalise": False}),
        (5, False, PLAIN),
    ],
)
def test_from_logits(experts, has_bias, options, dtype):
    logits = normal(9, experts + 3, dtype=dtype)[:, 1:-2]
    bias = 0.1 * normal(experts, dtype=torch.float32) - 1 if has_bias else None
    assert_same(ridgeline.route(logits, bias=bias, **options), exact(logits, bias=bias, **options))


@pytest.mark.parametrize("tokens", [1, 3, 70])
def test_from_tokens_the_logits_keep_fp32(tokens):
    x, router, bias = normal(tokens, 208), normal(64, 208) / 16, 0.1 * normal(64, dtype=torch.float32)
    assert_same(ridgeline.route(x, router, bias=bias, **V3), exact(x.double() @ router.double().T, bias=bias, **V3))


def test_batch_invariance():
    x, router = normal(70, 1024), normal(32, 1024) / 32
    whole = ridgeline.route(x, router, batch_invariant=True, **PLAIN)
    for part in (slice(5, 6), slice(9, 40)):
        assert torch.equal(ridgeline.route(x[part], router, batch_invariant=True, **PLAIN)[1], whole[1][part])


def test_ties_go_to_the_lower_number():
    logits = torch.zeros(2, 256, device=DEVICE)
    logits[1, 100], logits[1, 0] = 1, -0.0
    ids, _ = ridgeline.route(logits, bias=torch.zeros(256, device=DEVICE), **V3)
    assert ids.tolist() == [list(range(8)), [100, *range(7)]]


@pytest.mark.parametrize("seed", range(20))
def test_any_groups_with_many_ties(seed):
    draw = random.Random(seed)
    groups = draw.randint(1, 32)
    size, top_groups = draw.randint(1, 256 // groups), draw.randint(1, groups)
    options = PLAIN | {"groups": groups, "top_groups": top_groups, "top_k": draw.randint(1, min(size * top_groups, 32))}
    logits = (normal(5, groups * size, dtype=torch.float32) * draw.choice([0.5, 4, 100])).round() / 64
    assert_same(ridgeline.route(logits, **options), exact(logits, **options))


def test_logits_decide_where_their_scores_round_alike():
    logits = torch.tensor([[30.0, 50, 40, 20], [-300, -200, -400, -250]], device=DEVICE)
    ids, weights = ridgeline.route(logits, **PLAIN)
    assert ids.tolist() == [[1, 2, 0], [1, 3, 0]]
    assert weights.isfinite().all()


@pytest.mark.parametrize("scoring", ["sigmoid", "softmax", "sqrtsoftplus"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_padding_row_gets_experts_that_exist(scoring, value):
    logits, options = (
        normal(3, 40, dtype=torch.float32),
        V3 | {"scoring": scoring, "bias": normal(40, dtype=torch.float32)},
    )
    clean = ridgeline.route(logits, **options)
    logits[1] = value
    ids, weights = ridgeline.route(logits, **options)
    assert len(set(ids[1].tolist()) & set(range(40))) == 8
    assert_same((ids[::2], weights[::2]), (clean[0][::2], clean[1][::2]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_table_gives_each_token_id_its_experts(dtype):
    logits, table = normal(4, 16, dtype=torch.float32), ints([[3, 1, 2], [15, 0, 7]]).to(dtype)
    ids, weights = ridgeline.route(
        logits, table=table, token_ids=ints([1, 0, 2, -1]).to(dtype), top_k=3, scoring="sqrtsoftplus", renormalise=True
    )
    chosen = scores_of(logits[:2], "sqrtsoftplus").gather(1, table.flip(0).long())
    assert_same((ids[:2], weights[:2]), (table.flip(0).int(), chosen / chosen.sum(1, keepdim=True)))
    assert (ids[2:] == -1).all()
    assert not weights[2:].any()


def test_leading_dimensions_and_no_tokens():
    assert ridgeline.route(normal(2, 3, 8), **PLAIN)[0].shape == (2, 3, 3)
    assert ridgeline.route(normal(0, 16), normal(8, 16), **PLAIN)[1].shape == (0, 3)


@pytest.mark.parametrize(
    ("cause", "shapes", "options"),
    [
        ("top_k is 9", [(2, 8)], {"top_k": 9}),
        ("top_k is 3", [(2, 8)], {"groups": 4, "top_groups": 1}),
        ("groups is 3", [(2, 8)], {"groups": 3, "top_groups": 1}),
        ("top_groups is missing", [(2, 8)], {"groups": 2}),
        ("top_groups is 3", [(2, 8)], {"groups": 2, "top_groups": 3}),
        ("scoring", [(2, 8)], {"scoring": "tanh"}),
        ("x holds the logits", [(2, 7168)], {}),
        ("router has shape", [(2, 16), (16, 8)], {}),
        ("bias is .*bfloat16", [(2, 8)], {"bias": normal(8)}),
        ("go together", [(2, 8)], {"table": ints([[0, 1, 2]])}),
    ],
)
def test_a_wrong_argument_is_named(cause, shapes, options):
    with pytest.raises(ridgeline.InputError, match=cause):
        ridgeline.route(*(normal(*shape) for shape in shapes), **PLAIN | options)
