"""The tensors of a workload in each cache layout, and their float64 result."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor

from . import layouts
from .check import Expected
from .timing import copies_for
from .workloads import LATENT, WIDTH, Workload

_E4M3_MAX = 448.0


@dataclass(frozen=True)
class Format:
    """How q and the cache are stored."""

    layout: str = "bf16"  # or "fp8", "v32"
    e4m3_q: bool = False

    @property
    def error_limit(self) -> float:
        return 3e-2 if self.e4m3_q else 3e-3


@dataclass(frozen=True)
class Stored:
    """Values as a kernel is given them."""

    data: Tensor
    scale: Tensor | None = None

    def exact(self, rows: slice | int) -> Tensor:
        """What `data[rows]` stands for, in float64."""
        data = self.data[rows]
        if data.dtype != torch.uint8:
            return data.double() if self.scale is None else data.double() * self.scale.double()
        return layouts.decode(data, "v3.2")


def _store(values: Tensor, layout: str) -> Stored:
    if layout == "bf16":
        return Stored(values)
    if layout == "fp8":
        scale = values.abs().max().float().reshape(1) / _E4M3_MAX
        return Stored((values.float() / scale).to(torch.float8_e4m3fn), scale)
    return Stored(layouts.encode(values, "v3.2", any_scale=True))


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call."""

    q: Tensor
    cache: Tensor
    table: Tensor
    lengths: Tensor
    q_scale: Tensor | None
    cache_scale: Tensor | None

    def clone(self) -> "Inputs":
        return replace(self, **{name: tensor.clone() for name, tensor in vars(self).items() if tensor is not None})


class Problem:
    """A workload's N(0, 1) values in one format, on the default device. The values depend on the workload alone."""

    def __init__(self, workload: Workload, stored_as: Format) -> None:
        self.workload = workload
        torch.manual_seed(0)
        q = torch.randn(workload.batch, workload.q_len, workload.heads, WIDTH, dtype=torch.bfloat16)
        self._q = _store(q, "fp8" if stored_as.e4m3_q else "bf16")
        self._tokens = _store(torch.randn(sum(workload.lengths), WIDTH, dtype=torch.bfloat16), stored_as.layout)
        outs = [self._attend(*each) for each in enumerate(accumulate(workload.lengths))]
        self.expected = Expected(torch.stack(outs), stored_as.error_limit)

    def _attend(self, request: int, end: int) -> Tensor:
        length, q_len = self.workload.lengths[request], self.workload.q_len
        keys = self._tokens.exact(slice(end - length, end))
        scores = self._q.exact(request) @ keys.T * WIDTH**-0.5
        for token in range(q_len - 1):
            scores[token, :, length - (q_len - 1 - token) :] = -math.inf
        return scores.softmax(-1) @ keys[:, :LATENT]

    def paged_copies(self, page_size: int, table_tokens: int) -> list[Inputs]:
        """Enough copies to rotate over, in shuffled pages, with room in the table for at least `table_tokens`."""
        longest = max(self.workload.lengths)
        lengths = torch.tensor(self.workload.lengths, dtype=torch.int32)
        used = torch.arange(math.ceil(max(longest, table_tokens) / page_size)) * page_size < lengths[:, None]
        pages = sum(math.ceil(length / page_size) for length in self.workload.lengths)
        table = torch.zeros(used.shape, dtype=torch.int32)
        table[used] = torch.randperm(pages, dtype=torch.int32)

        positions = torch.arange(longest)
        slots = (table[:, positions // page_size] * page_size + positions % page_size)[positions < lengths[:, None]]
        tokens = self._tokens.data.view(torch.int64)  # Not every PyTorch can scatter fp8.
        pool = tokens.new_zeros(pages * page_size, tokens.shape[1])
        pool[slots] = tokens
        cache = pool.view(self._tokens.data.dtype).view(pages, page_size, 1, -1)

        first = Inputs(self._q.data, cache, table, lengths, self._q.scale, self._tokens.scale)
        return [first.clone() for _ in range(copies_for(tokens.nbytes + first.q.nbytes))]
