"""The tensors of a sparse workload, and their float64 result."""

from dataclasses import dataclass

import torch
from torch import Tensor

from . import layouts
from .check import Expected, Verdict
from .sparse_workloads import SparseWorkload
from .timing import copies_for
from .workloads import LATENT

PAGE_SIZE = 64
_ERROR_LIMIT = 3e-3
_QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class SparseInputs:
    """The arguments of one call: `[batch, q_len, heads, width]`, `[pages, 64, 1, width]`, `[batch, q_len, topk]`."""

    q: Tensor
    cache: Tensor
    indices: Tensor


def selections(workload: SparseWorkload) -> Tensor:
    """One request's positions, `[q_len, topk]`. Each list is in a random order of its own."""
    topk, fresh = workload.topk, workload.fresh
    if workload.shared_percent is None:
        return torch.rand(workload.q_len, workload.context).topk(topk).indices
    chosen, others = torch.randperm(workload.context).tensor_split([topk])
    lists = [chosen]
    for _ in range(workload.q_len - 1):
        others = others[torch.randperm(len(others))]
        chosen, others = torch.cat([others[:fresh], chosen[fresh:]]), torch.cat([chosen[:fresh], others[fresh:]])
        chosen = chosen[torch.randperm(topk)]
        lists.append(chosen)
    return torch.stack(lists)


class SparseProblem:
    """A workload's N(0, 1) values on the default device. Each request has a run of pages of its own."""

    def __init__(self, workload: SparseWorkload) -> None:
        torch.manual_seed(0)
        self.workload = workload
        self._span = -(-workload.context // PAGE_SIZE) * PAGE_SIZE
        q = torch.randn(workload.batch, workload.q_len, workload.heads, workload.width, dtype=torch.bfloat16)
        tokens, indices, expected = zip(*(self._request(*each) for each in enumerate(q)), strict=True)
        self._expected = Expected(torch.stack(expected), _ERROR_LIMIT)
        # Only selected tokens are read, so the copies are counted by those.
        pool, slots = torch.cat(tokens), torch.stack(indices)
        self.copies = [
            SparseInputs(q.clone(), layouts.to_pages(pool, workload.cache, PAGE_SIZE), slots.clone())
            for _ in range(copies_for(workload.bytes))
        ]

    def _request(self, request: int, q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        workload = self.workload
        tokens = torch.randn(self._span, workload.width, dtype=torch.bfloat16)
        if workload.cache == "bf16":
            exact = tokens.double()
        else:
            tokens = layouts.encode(tokens, workload.cache)
            exact = layouts.decode(tokens, workload.cache)
        picks = selections(workload)
        outs = []
        for queries, selected in zip(q.split(_QUERIES_AT_ONCE), picks.split(_QUERIES_AT_ONCE), strict=True):
            keys = exact[selected]
            outs.append((queries.double() @ keys.mT * workload.width**-0.5).softmax(-1) @ keys[..., :LATENT])
        return tokens, (picks + request * self._span).int(), torch.cat(outs)

    def judge(self, out: Tensor) -> Verdict:
        """`out` may have merged its first two dimensions, and have padded heads."""
        return self._expected.judge(out[..., : self.workload.heads, :])
