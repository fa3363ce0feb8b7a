"""Ridgeline's indexer, and DeepGEMM's logits followed by each of vLLM's top-k kernels."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
from torch import Tensor

import ridgeline

from .check import Verdict
from .contest import Entrant, optional_module
from .prefill_workloads import KEY_BYTES, KEY_WIDTH, Indexing
from .results import OURS
from .timing import Call, copies_for

PEER = "DeepGEMM, vLLM"
_PAGE = 64
_CHECKED_TOKENS = 64
# Hopper's tensor cores keep about 13 bits of an fp8 sum. This is in units of a row's largest score.
_ROUNDING = 2**-11
_MAX_DECODE_Q_LEN = 2
_MAX_COOPERATIVE_ROWS = 64
_TOPK_WORKSPACE_BYTES = 1 << 20


def peer() -> ModuleType | None:
    return optional_module("vllm._custom_ops") and optional_module("vllm.third_party.deep_gemm")


class _Problem:
    def __init__(self, work: Indexing) -> None:
        self.work = work
        batch, pages = len(work.contexts), [-(-context // _PAGE) for context in work.contexts]
        self.q = torch.randn(batch, work.q_len, work.heads, KEY_WIDTH).to(torch.float8_e4m3fn)
        self.weights = torch.randn(batch, work.q_len, work.heads)
        self.lengths = torch.tensor(work.lengths, dtype=torch.int32)
        self.table = torch.nn.utils.rnn.pad_sequence(
            list(torch.randperm(sum(pages)).int().split(pages)), batch_first=True
        )
        keys = torch.randn(sum(pages), _PAGE, KEY_WIDTH)
        if work.keys == "zeros":
            keys *= torch.rand(sum(pages), _PAGE, 1) < 1 / 64
        self.keys, self.scales = keys.to(torch.float8_e4m3fn), torch.rand(sum(pages), _PAGE) + 0.5
        parts = [self.keys.view(torch.uint8).flatten(1), self.scales.view(torch.uint8)]
        self.cache = torch.cat(parts, 1).view(-1, _PAGE, 1, KEY_BYTES)

    def request(self, index: int) -> tuple[Tensor, Tensor]:
        """Its keys and their scales, in order."""
        pages = self.table[index].long()
        return self.keys.view(torch.uint8)[pages].flatten(0, 1).view(self.keys.dtype), self.scales[pages].flatten()

    def judge(self, as_slots: bool, out: Tensor) -> Verdict:
        """Whether the sets are float64's, except among scores within rounding of the threshold."""
        lists, worst = out.flatten(0, -2), 0.0
        for token in torch.linspace(0, len(lists) - 1, min(len(lists), _CHECKED_TOKENS)).round().int().tolist():
            request, query = divmod(token, self.work.q_len)
            length = self.work.lengths[request][query]
            keys, scales = self.request(request)
            dots = keys[:length].double() @ self.q[request, query].double().T
            scores = dots.relu() @ self.weights[request, query].double() * scales[:length]
            names = (
                (self.table[request, :, None] * _PAGE + torch.arange(_PAGE)).flatten()
                if as_slots
                else torch.arange(length)
            )
            chosen = torch.isin(names[:length], lists[token])
            if not chosen.sum() == (lists[token] >= 0).sum() == min(length, self.work.topk):
                return Verdict(None, f"token {token} lists {chosen.sum()} distinct keys of its own")
            if length > self.work.topk:
                worst = max(worst, float((scores[~chosen].max() - scores[chosen].min()) / scores.abs().max()))
        return Verdict(worst, "" if worst <= _ROUNDING else f"a key was left out for one that scores {worst:.1e} less")


def _selections(work: Indexing, lengths: Tensor) -> dict[str, Callable[[Tensor, Tensor], None]]:
    """vLLM's kernels, from logits to lists."""
    ops, flat, longest, rows = torch.ops._C, lengths.flatten(), max(work.contexts), lengths.numel()
    workspace, starts = torch.zeros(_TOPK_WORKSPACE_BYTES, dtype=torch.uint8), torch.zeros_like(flat)
    found: dict[str, Callable[[Tensor, Tensor], None]] = {
        "persistent": lambda logits, out: ops.persistent_topk(logits, flat, out, workspace, work.topk, longest),
        "per row": lambda logits, out: ops.top_k_per_row_prefill(
            logits, starts, flat, out, rows, *logits.stride(), work.topk
        ),
    }
    if rows <= _MAX_COOPERATIVE_ROWS:
        found["cooperative"] = lambda logits, out: ops.cooperative_topk(
            logits, flat, out, workspace, work.topk, longest
        )
    return found


def _logits(deep_gemm: ModuleType, problem: _Problem) -> Call:
    """On a new copy of the inputs. Decode's schedule, and prefill's gathering of the keys, are not timed."""
    q, weights, lengths = problem.q.clone(), problem.weights.flatten(0, 1).clone(), problem.lengths.clone()
    width = problem.table.shape[1] * _PAGE
    if problem.work.q_len <= _MAX_DECODE_Q_LEN:
        schedule = deep_gemm.get_paged_mqa_logits_metadata(lengths, _PAGE, deep_gemm.get_num_sms())
        paged = (problem.cache.clone(), weights, lengths, problem.table.clone(), schedule, width)
        return partial(deep_gemm.fp8_fp4_paged_mqa_logits, (q, None), *paged)
    keys, scales = (torch.cat(each) for each in zip(*map(problem.request, range(len(q))), strict=True))
    starts = (torch.arange(len(q), dtype=torch.int32) * width).repeat_interleave(problem.work.q_len)
    ranges = (starts, starts + lengths.flatten(), width)
    return partial(deep_gemm.fp8_fp4_mqa_logits, (q.flatten(0, 1), None), (keys, scales), weights, *ranges)


def entrants(work: Indexing, deep_gemm: ModuleType | None) -> list[Entrant]:
    """Ridgeline lists slots. The peer lists positions, which an engine turns into slots with one more kernel."""
    problem, copies = _Problem(work), range(copies_for(work.bytes))

    def ours() -> list[Call]:
        inputs = (problem.q, problem.weights, problem.cache, problem.table, problem.lengths)
        return [partial(ridgeline.index_topk, *(each.clone() for each in inputs), topk=work.topk) for _ in copies]

    found = [Entrant(OURS, {"": ours}, partial(problem.judge, True))]
    if deep_gemm is None:
        return found

    def call(logits: Call, select: Callable[[Tensor, Tensor], None]) -> Tensor:
        out = torch.empty(problem.lengths.numel(), work.topk, dtype=torch.int32)
        select(logits(), out)
        return out

    def calls(select: Callable[[Tensor, Tensor], None]) -> list[Call]:
        return [partial(call, _logits(deep_gemm, problem), select) for _ in copies]

    settings = {name: partial(calls, select) for name, select in _selections(work, problem.lengths).items()}
    return [*found, Entrant(PEER, settings, partial(problem.judge, False))]
