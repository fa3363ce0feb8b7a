import math
import random
from itertools import accumulate

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import ridgeline
from cases import BF16, E4M3, FP16, ints, normal
from device import DEVICE, ON_GPU

pytestmark = pytest.mark.usefixtures("seeded")


def best(scores, lengths, topk):
    """By a stable sort, which puts NaN first and holds the two zeros equal."""
    lists = torch.full((len(scores), topk), -1, dtype=torch.int32, device=DEVICE)
    for row, own, length in zip(lists, scores, lengths, strict=True):
        chosen = own[: max(length, 0)].cpu().sort(descending=True, stable=True).indices[:topk].sort().values
        row[: len(chosen)] = chosen
    return lists


def floats(*shape):
    return torch.randn(shape, device=DEVICE)


def few_winners(width):
    return torch.zeros(width, device=DEVICE).index_fill_(0, torch.randperm(width, device=DEVICE)[:100], 1)


SCORES = {
    "normal": floats,
    "100 winners among zeros": few_winners,
    "both zeros": lambda width: floats(width).trunc() * (floats(width) > 1.5),
    "all equal": lambda width: torch.full((width,), 0.3, device=DEVICE),
    "nearly equal": lambda width: 1 + 2**-23 * torch.randint(300, (width,), device=DEVICE),
    "below fp16": lambda width: -7e4 - floats(width).abs(),
    "subnormal": lambda width: floats(width) * 1e-42,
    "mostly -inf": lambda width: few_winners(width).log(),
    "NaN and inf": lambda width: torch.tensor([math.nan, -math.nan, math.inf, 1] + [0] * 60, device=DEVICE)[
        torch.randint(64, (width,))
    ],
    "heavy tails": lambda width: floats(width) / floats(width),
    "ties between the points": lambda width: (floats(width) * 40).round() / 37,
    "huge": lambda width: floats(width) * 5e37,
    "around zero": lambda width: floats(width) * 1e-30 + torch.arange(width, device=DEVICE) % 3 - 1,
    "rising": lambda width: torch.arange(width, device=DEVICE).float(),
}


@pytest.mark.parametrize(
    ("width", "topk"), [(8000, 2048), (1001, 1), *([(262144, 4096), (50001, 777)] if ON_GPU else [])]
)
def test_the_set_is_exact_with_ties_to_the_lower_position(width, topk):
    scores = torch.stack([make(width) for make in SCORES.values()])
    right = best(scores, [width] * len(scores), topk)
    for name, row, own, together in zip(SCORES, scores, right, ridgeline.select_topk(scores, topk=topk), strict=True):
        assert torch.equal(together, own), name
        assert torch.equal(ridgeline.select_topk(row, topk=topk), own), name


def test_a_row_that_is_longer_than_its_blocks_keep():
    scores = floats(9, 50000).mul_(300).round_()
    lengths = [50000] + [3] * 8
    assert torch.equal(ridgeline.select_topk(scores, ints(lengths), topk=4096), best(scores, lengths, 4096))


@pytest.mark.parametrize("seed", range(20 if ON_GPU else 3))
def test_random_lengths_of_rows_that_start_anywhere(seed):
    draw = random.Random(seed)
    rows, width = (
        int((300 if ON_GPU else 6) ** draw.random()),
        int((100000 if ON_GPU else 12000) ** draw.uniform(0.7, 1)),
    )
    topk = draw.randrange(1, min(width, 4096))
    lengths = [draw.choice([-1, 0, topk, topk + 1, width + 5, *draw.choices(range(width), k=5)]) for _ in range(rows)]
    scores = floats(rows, width + 3).mul_(draw.choice([3, 1e3, 1e9])).round_()[:, draw.randrange(4) :][:, :width]
    for row, length in zip(scores, lengths, strict=True):
        row[max(length, 0) :] = math.nan
    assert torch.equal(ridgeline.select_topk(scores, ints(lengths), topk=topk), best(scores, lengths, topk))


@pytest.mark.gpu
def test_more_rows_than_a_grid_has_and_offsets_past_2_to_the_31():
    scores = torch.empty(70000, 32768, device=DEVICE)[:, :40].normal_()
    assert torch.equal(ridgeline.select_topk(scores, topk=5), scores.topk(5).indices.sort().values.int())


def pack(keys, scales):
    """`[pages, page_size, 128]` and `[pages, page_size]` as a cache."""
    parts = [keys.to(E4M3).view(torch.uint8).flatten(1), scales.contiguous().view(torch.uint8)]
    return torch.cat(parts, 1).view(len(keys), -1, 132)


class Indexer:
    """With `whole`, the inputs have so few bits that fp32 holds the scores. All unused memory is NaN."""

    def __init__(self, q_lens, contexts, heads=64, page_size=64, whole=True):
        def draw(*shape, step=1):
            return (floats(*shape) * 3).round() * step if whole else floats(*shape)

        self.page_size, self.starts = page_size, [0, *accumulate(q_lens)]
        self.requests = [request for request, count in enumerate(q_lens) for _ in range(count)]
        self.lengths = [
            context - later for count, context in zip(q_lens, contexts, strict=True) for later in reversed(range(count))
        ]
        self.q, self.weights = draw(sum(q_lens), heads, 128).to(E4M3), draw(sum(q_lens), heads, step=1 / 8)
        counts = [-(-context // page_size) for context in contexts]
        self.keys = torch.full((sum(counts) + 1, page_size, 128), math.nan, device=DEVICE)
        self.scales = self.keys[..., 0].clone()
        self.table = torch.full((len(contexts), max(counts) + 1), 2147480000, dtype=torch.int32, device=DEVICE)
        self.table[:, ::2] = -1
        self.slots = []
        for row, pages, context in zip(
            self.table, torch.randperm(sum(counts), device=DEVICE).split(counts), contexts, strict=True
        ):
            row[: len(pages)] = pages + 1
            self.slots.append(
                ((pages[:, None] + 1) * page_size + torch.arange(page_size, device=DEVICE)).flatten()[:context]
            )
            self.keys.flatten(0, 1)[self.slots[-1]] = draw(context, 128).to(E4M3).float()
            self.scales.flatten()[self.slots[-1]] = draw(context).abs() + 1

    def arguments(self):
        return self.q, self.weights, pack(self.keys, self.scales), self.table, ints(self.lengths)

    def run(self, **options):
        return ridgeline.index_topk(*self.arguments(), cu_seqlens_q=ints(self.starts), **options)

    def scores(self):
        for q, weights, request in zip(self.q, self.weights, self.requests, strict=True):
            slots = self.slots[request]
            dots = self.keys.flatten(0, 1)[slots].double() @ q.double().T
            yield dots.relu() @ weights.double() * self.scales.flatten()[slots]

    def positions(self, topk):
        return best(list(self.scores()), self.lengths, topk)

    def right_slots(self, topk):
        padded = [torch.cat([slots, slots.new_full((1,), -1)]) for slots in self.slots]
        return torch.stack(
            [padded[request][row] for request, row in zip(self.requests, self.positions(topk), strict=True)]
        ).int()


@pytest.mark.parametrize("heads", [32, 64])
@pytest.mark.parametrize("q_len", [1, 2, 3, 5, 17])
def test_decode_with_any_q_len(q_len, heads):
    case = Indexer([q_len] * 3, [300, 20, 129], heads)
    q, weights, cache, table, lengths = case.arguments()
    lists = ridgeline.index_topk(
        q.view(3, q_len, heads, 128),
        weights.view(3, q_len, heads),
        cache[:, :, None],
        table,
        lengths.view(3, q_len),
        topk=32,
    )
    assert lists.shape == (3, q_len, 32)
    assert torch.equal(lists.flatten(0, 1), case.right_slots(32))


@pytest.mark.parametrize("page_size", [1, 2, 4, 16, 48, 128, 256])
def test_any_page_size(page_size):
    case = Indexer([1, 1], [700, 90], page_size=page_size)
    assert torch.equal(case.run(topk=64), case.right_slots(64))


def test_pages_with_gaps_that_are_aligned_to_four_bytes():
    case = Indexer([1], [200])
    q, weights, cache, *rest = case.arguments()
    spaced = cache.new_zeros(len(cache), cache[0].numel() + 4)[:, 4:].view(cache.shape).copy_(cache)
    assert torch.equal(ridgeline.index_topk(q, weights, spaced, *rest, topk=9), case.right_slots(9))
    odd = cache.new_zeros(len(cache), cache[0].numel() + 2)[:, 2:].view(cache.shape)
    with pytest.raises(ridgeline.InputError, match="cache has pages that do not start"):
        ridgeline.index_topk(q, weights, odd, *rest, topk=9)


def test_prompts_beside_decode_and_tokens_of_no_request():
    case = Indexer([1, 45, 0, 2, 3], [260, 45, 9, 150, 99])
    right = case.positions(20)
    right[-3:] = -1
    case.starts[-1] -= 3
    assert torch.equal(case.run(topk=20, positions=True), right)


def test_ties_from_the_relu_go_to_the_lower_position():
    case = Indexer([2], [500])
    case.q = case.q.float().abs().to(E4M3)
    case.keys = -case.keys.abs()
    case.keys.flatten(0, 1)[case.slots[0][[400, 450]]] *= -1
    case.weights[0], case.weights[1] = 1, -1
    assert case.run(topk=5, positions=True).tolist() == [[0, 1, 2, 400, 450], [0, 1, 2, 3, 4]]


def test_real_numbers_give_float64s_set_except_near_the_threshold():
    case = Indexer([4], [20000 if ON_GPU else 900], whole=False)
    for scores, length, row in zip(case.scores(), case.lengths, case.run(topk=256, positions=True), strict=True):
        assert len(row.unique()) == 256
        assert (
            scores[:length].index_fill(0, row.long(), -math.inf).max() - scores[row].min() < 2**-11 * scores.abs().max()
        )


def test_a_tokens_list_does_not_depend_on_the_batch():
    case = Indexer([19], [5000 if ON_GPU else 300], whole=False)
    q, weights, cache, table, lengths = case.arguments()
    together = case.run(topk=100)
    for rows in (slice(18, 19), slice(3, 5), slice(9, 13)):
        assert torch.equal(
            ridgeline.index_topk(q[rows], weights[rows], cache, table, lengths[rows], topk=100), together[rows]
        )


def test_a_wide_table_makes_chunks_that_cut_through_requests():
    case = Indexer([5, 6], [200, 140], page_size=256)
    case.table = torch.nn.functional.pad(case.table, (0, 2**16 - 2))
    assert torch.equal(case.run(topk=8), case.right_slots(8))


def test_nothing_to_score():
    case = Indexer([2], [30])
    assert torch.equal(case.run(topk=128), case.right_slots(128))
    q, weights, cache, table, lengths = case.arguments()
    assert (ridgeline.index_topk(q, weights, cache, table, 0 * lengths, topk=4) == -1).all()
    assert (ridgeline.index_topk(q, weights, cache[:0], table, lengths, topk=4) == -1).all()


@pytest.mark.gpu
def test_a_long_prompt_in_under_256_mb():
    case = Indexer([2500], [40000])
    arguments = case.arguments()
    out = ridgeline.index_topk(*arguments, topk=2048)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ridgeline.index_topk(*arguments, topk=2048, out=out, positions=True)
    assert torch.cuda.max_memory_allocated() - before < 256e6
    rows = slice(None, None, 13)
    case.q, case.weights, case.requests, case.lengths = (
        case.q[rows],
        case.weights[rows],
        case.requests[rows],
        case.lengths[rows],
    )
    assert torch.equal(out[rows], case.positions(2048))


@pytest.mark.gpu
def test_a_graph_follows_new_lengths_and_repeats_its_lists():
    case = Indexer([2] * 5, [70000, 3000, 10, 9000, 140000])
    arguments = case.arguments()
    ridgeline.index_topk(*arguments, topk=2048)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        lists = ridgeline.index_topk(*arguments, topk=2048)
    case.lengths = [length * 2 // 3 for length in case.lengths]
    arguments[-1].copy_(ints(case.lengths))
    right = case.right_slots(2048)
    for _ in range(300):
        graph.replay()
        assert torch.equal(lists, right)


@pytest.mark.gpu
def test_a_pool_of_more_than_4_gib():
    case = Indexer([1], [5000])
    q, weights, cache, table, lengths = case.arguments()
    pool = cache.new_empty(600000, 64, 132)
    pool[-len(cache) :] = cache
    lists = ridgeline.index_topk(
        q, weights, pool, table[:, :-1] + len(pool) - len(cache), lengths, topk=512, positions=True
    )
    assert torch.equal(lists, case.positions(512))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda q, w, *rest: (q[:, :16], w[:, :16], *rest, 4), "q has 16 heads"),
        (lambda *all_five: (*all_five, 4097), "topk is 4097"),
        (lambda *all_five: (*all_five, 0), "topk is 0"),
        (lambda q, w, cache, table, n: (q, w, cache, table.expand(2, -1), n, 4), "block_table has 2 rows"),
        (lambda q, w, cache, *rest: (q, w, cache[..., :128].contiguous(), *rest, 4), "cache has shape"),
        (lambda q, w, cache, table, n: (q, w, cache, table, n[:1], 4), "lengths has shape"),
    ],
)
def test_refusals(spoil, message):
    *arguments, topk = spoil(*Indexer([3], [30]).arguments())
    with pytest.raises(ridgeline.InputError, match=message):
        ridgeline.index_topk(*arguments, topk=topk)


@pytest.mark.parametrize("power_of_two", [True, False])
@pytest.mark.parametrize(("dtype", "slot_type"), [(BF16, torch.int64), (FP16, torch.int32)])
def test_appending_quantises_and_skips_slots_outside_the_pool(dtype, slot_type, power_of_two):
    keys = normal(11, 256, dtype=dtype)[:, 128:]
    keys[1], keys[2, 5], keys[3] = 0, 448, keys[3] * 1000
    slots = torch.tensor([9, 0, 5, 11, 1, 2, 3, 4, 6, -1, 12], dtype=slot_type, device=DEVICE)
    scales = (keys.double().abs().amax(1).clamp_min(torch.tensor(1e-4).item()) / 448).float()
    if power_of_two:
        scales = scales.double().log2().ceil().exp2().float()
    values, all_scales = torch.ones(12, 128, device=DEVICE), torch.ones(12, device=DEVICE)
    cache = pack(values.view(3, 4, 128), all_scales.view(3, 4))
    values[slots[:9]], all_scales[slots[:9]] = keys[:9] / scales[:9, None], scales[:9]
    ridgeline.index_append(cache, slots, keys, power_of_two_scales=power_of_two)
    assert torch.equal(cache, pack(values.view(3, 4, 128), all_scales.view(3, 4)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_step_appends_to_a_view_without_a_copy(dynamic):
    def step(pool, slots, keys, q, weights, table, lengths):
        cache = pool[1].view(torch.uint8).view(-1, 64, 132)
        ridgeline.index_append(cache, slots, keys)
        lists = ridgeline.index_topk(q, weights, cache, table, lengths, topk=3)
        return lists, ridgeline.select_topk(weights, topk=2)

    torch.compiler.reset()
    pool = torch.zeros(2, 64 * 33, device=DEVICE)
    expected = pool.clone()
    arguments = ints(range(9)), normal(9, 128), floats(1, 32, 128).to(E4M3), floats(1, 32), ints([[0]]), ints([9])
    lists, (code,) = run_and_get_code(torch.compile(step, fullgraph=True, dynamic=dynamic), pool, *arguments)
    torch.testing.assert_close(lists, step(expected, *arguments))
    assert torch.equal(pool.view(torch.int32), expected.view(torch.int32))
    assert code.count("= empty_strided") <= 2, "Only the results may take memory."
