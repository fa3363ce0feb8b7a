"""Decode problems on the device, and their float64 results."""

import math

import torch

from device import DEVICE
from harness import layouts

LATENT, WIDTH = 512, 576
BF16, FP16, E4M3 = torch.bfloat16, torch.float16, torch.float8_e4m3fn


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def normal(*shape, dtype=BF16):
    return torch.randn(shape, device=DEVICE).to(dtype)


def paged(contexts, page_size=64):
    """Shuffled pages, with NaN in every unused slot and nonsense in every unused entry of the table."""
    counts = [math.ceil(len(tokens) / page_size) for tokens in contexts]
    cache = contexts[0].new_full((sum(counts) + 1, page_size, *contexts[0].shape[1:]), math.nan)
    table = torch.full((len(contexts), max(counts) + 1), 2147480000, dtype=torch.int32, device=DEVICE)
    order = torch.randperm(len(cache), device=DEVICE)[: sum(counts)].split(counts)
    for row, pages, tokens in zip(table, order, contexts, strict=True):
        row[: len(pages)] = pages
        positions = torch.arange(len(tokens), device=DEVICE)
        cache[pages[positions // page_size], positions % page_size] = tokens
    return cache, table, ints([len(tokens) for tokens in contexts])


def attend(q, tokens, causal=False, scale=None, latent=LATENT):
    """q is [q_len, heads, width], and tokens [length, kv_heads, width]."""
    keys = tokens.double().repeat_interleave(q.shape[1] // tokens.shape[1], dim=1)
    scores = torch.einsum("qhw,thw->qht", q.double(), keys) * (scale or q.shape[-1] ** -0.5)
    for token in range(len(q) if causal else 0):
        scores[token, :, max(0, len(tokens) - (len(q) - 1 - token)) :] = -math.inf
    return torch.einsum("qht,thl->qhl", scores.softmax(-1).nan_to_num(0), keys[..., :latent]), scores.logsumexp(-1)


def attend_all(q, contexts, **options):
    outs, lses = zip(*(attend(*request, **options) for request in zip(q, contexts, strict=True)), strict=True)
    return torch.stack(outs), torch.stack(lses)


def assert_rows_close(out, expected, limit=5e-3):
    """Each row is within `limit` of its own size, so an empty row is exactly zero."""
    assert out.shape == expected.shape
    errors, sizes = (out.double() - expected).norm(dim=-1), expected.norm(dim=-1)
    assert (errors <= limit * sizes).all(), f"worst row: {(errors / sizes.clamp(min=1e-30)).max():.2e}"


def assert_results_close(results, expected, limit=5e-3, lse_limit=1e-3):
    assert_rows_close(results[0], expected[0], limit)
    torch.testing.assert_close(results[1], expected[1].float(), atol=lse_limit, rtol=0)


class Case:
    def __init__(self, lengths=(300, 0, 65, 1), q_len=2, heads=16, kv_heads=1, width=WIDTH, dtype=BF16, page_size=64):
        torch.manual_seed(1)
        self.q = normal(len(lengths), q_len, heads, width, dtype=dtype)
        self.contexts = [normal(length, kv_heads, width, dtype=dtype) for length in lengths]
        self.cache, self.table, self.lengths = paged(self.contexts, page_size)

    @property
    def arguments(self):
        return self.q, self.cache, self.table, self.lengths

    def expected(self, **options):
        return attend_all(self.q, self.contexts, **options)


def to_e4m3(values, scale):
    return (values.float() / scale).clamp(-448, 448).to(E4M3)


def to_v32(values):
    """The 656 bytes of each token, and the values that they stand for."""
    groups = values[..., :LATENT].float().unflatten(-1, (4, 128))
    scales = layouts.exponent_above((groups.abs().amax(-1, keepdim=True).double() / 448).clamp(min=2**-126)).exp2()
    latent, rope = to_e4m3(groups, scales), values[..., LATENT:].bfloat16()
    stored = torch.cat([part.view(torch.uint8) for part in (latent.flatten(-2), scales.flatten(-2), rope)], dim=-1)
    return stored, torch.cat([(latent.float() * scales).flatten(-2), rope.float()], dim=-1)


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result
