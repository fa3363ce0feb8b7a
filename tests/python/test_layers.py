"""The blocks against transformers' layers in float64."""

import math
from dataclasses import replace
from functools import cache

import pytest
import torch

import ridgeline
from cases import BF16, E4M3, ints, normal
from device import DEVICE
from model_layers import HIDDEN, MODELS, Model
from ridgeline.layers import Decodes, ExpertsBlock, Norm, Projection, Prompts, Step, _core, _feed_forward, _parts, _step

pytestmark = pytest.mark.usefixtures("seeded")

PAGE = 64
# Seven results are rounded to bf16 on the way, and the softmax magnifies the error of its scores.
LIMIT = 1.2e-2
# Each rounding to e4m3 errs by 2.7%: of the cache, or of the activations of a product with over 16 tokens.
FP8_LIMIT = 0.1


@cache
def model(name, fp8=False, heads=4, **changes):
    torch.manual_seed(0)
    return Model(name, fp8, heads, **changes)


def error(out, right):
    return float((out - right).norm() / right.norm())


class Server:
    """Takes some requests through a step at a time, on each of `ranks`. Unwritten memory is NaN."""

    def __init__(self, model, lengths, layout="bf16", ranks=1):
        self.model, self.blocks = model, [model.attention(rank, ranks) for rank in range(ranks)]
        self.hidden, self.residual = ([normal(length, HIDDEN) for length in lengths] for _ in range(2))
        self.done, self.outs = [0] * len(lengths), [[] for _ in lengths]
        width = -(-max(lengths) // PAGE)
        self.table = torch.randperm(len(lengths) * width, device=DEVICE).int().view(-1, width)

        def pool(size, dtype):
            return torch.full(
                (self.table.numel(), PAGE, size * dtype.itemsize), 255, dtype=torch.uint8, device=DEVICE
            ).view(dtype)

        shape = {"bf16": (576, BF16), "fp8": (576, E4M3), "v3.2": (656, torch.uint8)}[layout]
        scale = torch.full((1,), 0.05, device=DEVICE) if layout == "fp8" else None
        self.caches = [(pool(*shape), pool(132, torch.uint8), scale) for _ in self.blocks]

    def take(self, q_lens):
        news = [slice(done, done + count) for done, count in zip(self.done, q_lens, strict=True)]
        self.done = [each.stop for each in news]
        self.step = Step.of(self.table, PAGE, q_lens, self.done)
        hidden, residual = (
            torch.cat([own[new] for own, new in zip(each, news, strict=True)]) for each in (self.hidden, self.residual)
        )
        results = [
            block(hidden, residual, self.step, *caches) for block, caches in zip(self.blocks, self.caches, strict=True)
        ]
        assert all(torch.equal(total, hidden + residual) for _, total in results)
        for outs, out in zip(self.outs, sum(out.double() for out, _ in results).split(q_lens), strict=True):
            outs.append(out)

    def worst_error(self):
        """Of any request in any step."""
        errors = []
        for request, (hidden, residual, outs) in enumerate(zip(self.hidden, self.residual, self.outs, strict=True)):
            self.request = request
            rights = self.model.exact_attention(hidden + residual).split([len(out) for out in outs])
            errors += [error(out, right) for out, right in zip(outs, rights, strict=True) if len(out)]
        assert all(map(math.isfinite, errors))
        return max(errors)


# Decodes of equal and unequal lengths, prompts, a later chunk of a prompt, and all of those in one step.
STEPS = [(3, 131, 0), (2, 0, 140), (1, 130, 2), (1, 1, 1), (2, 2, 2)]


def served(model, steps=STEPS, **options):
    server = Server(model, [sum(each) for each in zip(*steps, strict=True)], **options)
    for q_lens in steps:
        server.take(q_lens)
    return server


@pytest.mark.parametrize(("layout", "limit"), [("bf16", LIMIT), ("fp8", FP8_LIMIT), ("v3.2", FP8_LIMIT)])
def test_mixed_steps_of_a_dense_model(layout, limit, monkeypatch):
    monkeypatch.setattr(_step, "CHUNK_TOKENS", 200)
    assert served(model("V3", heads=2), layout=layout).worst_error() < limit


@pytest.mark.parametrize("lost", [0, 3, 7])
def test_a_token_that_the_cache_loses_fails_the_limit(lost):
    server = Server(model("V3", heads=2), [9])
    server.take([8])
    server.caches[0][0][server.table[0, 0], lost] = 0
    server.take([1])
    assert server.worst_error() > LIMIT


@pytest.mark.parametrize("name", MODELS)
def test_the_ranks_partial_sums_add_up_with_fp8_weights(name):
    assert served(model(name, fp8=True), [(5, 7), (1, 1), (0, 1)], ranks=2).worst_error() < LIMIT


@pytest.mark.parametrize("name", ["V3", "V3.2"])
def test_attention_quantises_for_o_as_o_itself_would(name):
    server = served(model(name, fp8=True, heads=2), [(18, 17)])
    (block,), hidden = server.blocks, normal(35, HIDDEN)
    projected, _ = block.project(hidden, None)
    block.attend(projected, server.step, *server.caches[0])
    assert torch.equal(block(hidden, None, server.step, *server.caches[0])[0], block.o(projected.out))


def test_prompts_with_fp8_weights():
    assert served(model("V3", fp8=True, heads=2), [(140,), (1,)]).worst_error() < FP8_LIMIT


@pytest.mark.parametrize("expands", [True, False, None], ids=["masked", "sparse", "both"])
@pytest.mark.parametrize(("name", "layout", "limit"), [("V3.2", "v3.2", FP8_LIMIT), ("GLM-5", "bf16", LIMIT)])
def test_mixed_steps_of_a_sparse_model(name, layout, limit, expands, monkeypatch):
    """In fp8, close scores trade places. So the lists are held to nearly transformers', which then gets ours."""
    own, lists = model(name, heads=2), {}
    server = Server(own, [sum(each) for each in zip(*STEPS, strict=True)], layout)
    places = server.table.flatten().argsort()
    width = server.table.shape[1] * PAGE

    def recorded(tokens, index, table, starts, positions):
        chosen = made(tokens, index, table, starts, positions)
        for slot, row in zip(server.step.slots[tokens.own].tolist(), chosen, strict=True):
            keys = row[row >= 0].long()
            lists[divmod(int(places[slot // PAGE]) * PAGE + slot % PAGE, width)] = (
                keys if positions else (places[keys // PAGE] * PAGE + keys % PAGE) % width
            )
        return chosen

    def ours(module, arguments, theirs):
        same = []
        for position, row in enumerate(theirs[0]):
            if (keys := lists.get((server.request, position))) is not None:
                assert len(keys.unique()) == min(position + 1, len(row))
                same.append(torch.isin(keys, row).float().mean())
                row[: len(keys)], row[len(keys) :] = keys, keys[0]
        assert sum(same) > 0.96 * len(same)

    made = _core.Core._lists
    monkeypatch.setattr(_core.Core, "_lists", staticmethod(recorded))
    monkeypatch.setattr(_core, "prefers_prefill", lambda q_len, *_, **__: q_len > 100 if expands is None else expands)
    for q_lens in STEPS:
        server.take(q_lens)
    with own.model.layers[0].self_attn.indexer.register_forward_hook(ours):
        assert server.worst_error() < limit


@pytest.mark.parametrize("expands", [True, False])
@pytest.mark.parametrize("first_is_new", [2, 135])
@pytest.mark.parametrize("name", ["V3", "V3.2"])
def test_a_request_reads_a_prefix_that_a_later_one_brings_in_the_same_step(name, first_is_new, expands, monkeypatch):
    """Engines do that when equal prompts arrive together."""
    monkeypatch.setattr(_core, "prefers_prefill", lambda q_len, *_, **__: (q_len == 140) == expands)
    contexts = [2 * PAGE + first_is_new, 180]
    servers = [Server(model(name, heads=2), contexts) for _ in range(2)]
    for server in servers:
        server.hidden, server.residual, server.done[0] = servers[0].hidden, servers[0].residual, 2 * PAGE
        server.table[0, :2] = server.table[1, :2]
    servers[0].take([first_is_new, 140])
    servers[1].take([0, 140])
    # With fewer tokens the norms are rounded elsewhere, and close scores of the indexer would trade places.
    servers[1].take([first_is_new, 40])
    assert error(*(torch.cat(server.outs[0]) for server in servers)) < LIMIT


@pytest.mark.parametrize("name", ["V3", "V3.2"])
def test_padding_writes_nothing_and_spoils_nothing(name):
    server = served(model(name, heads=2), [(30, 9)])
    (block,), (caches,), hidden = server.blocks, server.caches, normal(4, HIDDEN)
    hidden[2:] = math.nan
    step = Step.of(server.table, PAGE, [1, 1], [31, 10])
    right, _ = block(hidden[:2], None, step, *caches)
    before = [each.view(torch.uint8).clone() for each in caches[:2]]
    table, lengths = torch.cat([server.table, -server.table - 1]), ints([31, 10, 0, 0])
    positions, slots = torch.cat([step.positions, ints([-5, 10**9])]), torch.cat([step.slots, ints([-1, -1])])
    out, residual = block(hidden, None, Step(positions, slots, Decodes(table, lengths, 4)), *caches)
    assert residual is hidden
    assert error(out[:2], right) < LIMIT
    assert all(
        (each.view(torch.uint8) != old).flatten(1).any(1).sum() <= 2 for each, old in zip(caches, before, strict=False)
    )


def test_a_rope_table_in_bf16():
    server = Server(model("V3.2", heads=2), [12])
    server.blocks = [replace(server.blocks[0], rope=server.blocks[0].rope.to(BF16))]
    server.take([12])
    assert server.worst_error() < LIMIT


@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize("tokens", [1, 7])
@pytest.mark.parametrize(("name", "index"), [("V3", 0), ("V3", 1), ("GLM-5", 1)])
def test_the_second_halfs_partial_sums_add_up(name, index, tokens, fp8):
    own, hidden, residual = model(name, fp8), normal(8 * tokens, HIDDEN), normal(8 * tokens, HIDDEN)
    clear = own.routes_clearly(hidden + residual)
    hidden, residual = hidden[clear][:tokens], residual[clear][:tokens]
    assert len(hidden) == tokens
    results = [(own.mlp, own.experts)[index](rank, 2)(hidden, residual) for rank in range(2)]
    assert torch.equal(results[0][1], hidden + residual)
    out, right = sum(out.double() for out, _ in results), own.exact_feed_forward(index, hidden + residual)
    assert error(out, right) < 6e-3


@pytest.mark.parametrize("tokens", [1, 2, 4, 6, 37, pytest.param(256, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("count", "top_k", "groups"), [(8, 2, 4), (40, 8, 1), (384, 8, 8), (386, 2, 1)])
def test_the_experts_block_is_its_ops_one_after_another(count, top_k, groups, tokens, monkeypatch):
    routed = ridgeline.ExpertWeights("bf16", normal(count // 2, 256, 256) / 16, normal(count // 2, 256, 128) / 8)
    shared = ridgeline.ExpertWeights("bf16", normal(256, 256) / 16, normal(256, 128) / 8)
    norm, router = Norm(normal(256), 1e-6), normal(count, 256) / 16
    choice = {"top_k": top_k, "groups": groups, "top_groups": min(groups, 2), "bias": normal(count).float() / 8}
    own = {"shared": shared, "expert_map": ints([-1 if each % 2 else each // 2 for each in range(count)])}
    hidden, residual, x = (normal(tokens, 256) for _ in range(3))
    padding = torch.arange(tokens, device=DEVICE) == 1
    block = ExpertsBlock(norm=norm, router=router, routed=routed, scale=2.5, **choice, **own)
    results = []
    monkeypatch.setattr(_feed_forward, "mixture", lambda *given: results.extend(_parts.mixture(*given)) or results)
    out, total = block(hidden, residual, padding)

    Projection(router).after(norm, hidden, residual, normalised=x)
    # Close scores trade places with the rounding, so both choose from the block's logits, which start its scratch.
    logits = results[1].flatten()[: tokens * count].view(tokens, count)
    assert error(logits, x.double() @ router.double().T) < 4e-3
    ids, weights = ridgeline.route(logits, scoring="sigmoid", renormalise=True, scale=2.5, **choice)
    ids[padding] = -1
    assert torch.equal(total, hidden + residual)
    assert error(out.double(), ridgeline.experts(x, ids, weights, routed, **own).double()) < 1e-3


def test_refusals():
    server = Server(model("V3.2", heads=2), [5])
    (block,), ((cache, index_cache, _),), step = server.blocks, server.caches, Step.of(server.table, PAGE, [5], [5])
    prompts = replace(step, decodes=None, prompts=Prompts(server.table, 32, [5], [5]))
    experts = server.model.experts()
    for message, call in {
        "heads is 3": lambda: replace(block, heads=3),
        "qkv_a has 192 rows": lambda: replace(block, qkv_a=block.indexer.key_and_weights),
        "hidden has 4 tokens": lambda: block(normal(4, HIDDEN), None, step, cache, index_cache),
        "index_cache must have the pages": lambda: block(normal(5, HIDDEN), None, step, cache),
        "cache has pages of 64": lambda: block(normal(5, HIDDEN), None, prompts, cache, index_cache),
        "router has 4 rows, and there are 8": lambda: replace(experts, router=experts.router[:4], bias=None, groups=2)(
            normal(1, HIDDEN), None
        ),
        "top_groups is missing": lambda: replace(experts, top_groups=None),
        "5 new tokens of 65": lambda: Step.of(server.table, PAGE, [5], [65]),
        "one entry for each": lambda: Step.of(server.table, PAGE, [5, 5], [5, 5]),
    }.items():
        with pytest.raises(ridgeline.InputError, match=message):
            call()


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_long_prompts_and_a_large_batch(name):
    own = model(name, heads=16, **({} if name == "V3" else {"index_topk": 2048}))
    assert served(own, [(1200, 300), (700, 1)]).worst_error() < LIMIT
    assert served(own, [(20,) * 70, (3,) * 70]).worst_error() < LIMIT


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["V3", "V3.2"])
def test_a_graph_of_a_whole_layer_follows_its_step(name):
    own = model(name, fp8=True)
    server, experts, hidden = served(own, [(200, 150)]), own.experts(), normal(2, HIDDEN)

    def layer(step):
        return experts(*server.blocks[0](hidden, None, step, *server.caches[0]))[0]

    fixed, graph = Step.of(server.table, PAGE, [1, 1], [5, 5]), torch.cuda.CUDAGraph()
    layer(fixed)
    with torch.cuda.graph(graph):
        out = layer(fixed)
    step = Step.of(server.table, PAGE, [1, 1], [201, 151])
    for name in ("positions", "slots"):
        getattr(fixed, name).copy_(getattr(step, name))
    fixed.decodes.lengths.copy_(step.decodes.lengths)
    graph.replay()
    assert torch.equal(out, layer(step))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 2, 4, 8, 17, 32, 128])
@pytest.mark.parametrize(("name", "few", "many"), [("V3", 10, 13), ("V3.2", 12, 16), ("GLM-5", 12, 16)])
def test_the_launches_of_a_layer(name, few, many, tokens):
    own = model(name, fp8=True, n_routed_experts=32)
    server, experts, hidden = served(own, [(200,), (tokens,)]), own.experts(), normal(tokens, HIDDEN)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        experts(*server.blocks[0](hidden, hidden, server.step, *server.caches[0]))
        torch.cuda.synchronize()
    launches = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert 0 < len(launches) <= (few if tokens <= 32 else many), launches
