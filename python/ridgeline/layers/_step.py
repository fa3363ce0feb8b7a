"""What all layers of one step share: which tokens there are, and where their contexts lie."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import InputError

# Earlier tokens are expanded so many at a time, which takes 270 MB at 16 heads.
CHUNK_TOKENS = 32768
# Past about 170 new tokens per request, expanding the cache takes fewer FLOPs than absorbing.
MAX_DECODE_Q_LEN = 128


def _starts(lengths: Sequence[int], like: Tensor) -> Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).to(like.device, non_blocking=True)


def _locate(table: Tensor, page_size: int, firsts: Sequence[int], counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The positions and slots of `counts` tokens of each request, from its position `firsts` on."""
    repeats = torch.tensor(counts, dtype=torch.int64)
    requests = torch.repeat_interleave(repeats)
    positions = (
        torch.arange(len(requests)) + (torch.tensor(firsts, dtype=torch.int64) + repeats - repeats.cumsum(0))[requests]
    )
    requests, positions = torch.stack([requests, positions]).to(table.device, non_blocking=True)
    return positions, table[requests, positions // page_size].long() * page_size + positions % page_size


class Decodes(NamedTuple):
    """Requests with few new tokens. Only the GPU reads these tensors, so a graph follows their changes.

    Attributes:
        block_table: int32 `[batch, pages]`.
        lengths: int32 `[batch]`: each one's tokens, with the new ones. A graph's padding has 0.
        tokens: The new tokens of them all.
        q_starts: int32 `[batch + 1]`: where each one's new tokens start. Without it, all have equally many.
        max_q_len: With `q_starts`, a bound on any one's new tokens.
    """

    block_table: Tensor
    lengths: Tensor
    tokens: int
    q_starts: Tensor | None = None
    max_q_len: int | None = None


class Keys(NamedTuple):
    """Cached tokens of several requests, one request after another."""

    slots: Tensor
    starts: Tensor


@dataclass(frozen=True)
class Prompts:
    """Requests with many new tokens. Their lengths decide on the launches, so a graph serves only the same ones.

    Attributes:
        block_table: int32 `[batch, pages]`.
        page_size: The tokens of a page.
        q_lens: Each one's new tokens.
        contexts: Each one's tokens, with the new ones.
    """

    block_table: Tensor
    page_size: int
    q_lens: Sequence[int]
    contexts: Sequence[int]
    _runs: dict[tuple[bool, ...], list[tuple[bool, "Prompts"]]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not len(self.block_table) == len(self.q_lens) == len(self.contexts):
            raise InputError("block_table, q_lens and contexts must each have one entry for each request.")
        room = self.block_table.shape[-1] * self.page_size
        for q_len, context in zip(self.q_lens, self.contexts, strict=True):
            if not 0 <= q_len <= context <= room:
                raise InputError(f"a request has {q_len} new tokens of {context}, and block_table has room for {room}.")

    @cached_property
    def _tokens(self) -> int:
        return sum(self.q_lens)

    @cached_property
    def _q_starts(self) -> Tensor:
        return _starts(self.q_lens, self.block_table)

    @cached_property
    def _pasts(self) -> list[int]:
        return [context - q_len for q_len, context in zip(self.q_lens, self.contexts, strict=True)]

    @cached_property
    def _narrow_table(self) -> Tensor:
        return self.block_table[:, : -(-max(self.contexts) // self.page_size)]

    def _first_keys(self, counts: Sequence[int]) -> Keys:
        return Keys(
            _locate(self.block_table, self.page_size, [0] * len(counts), counts)[1], _starts(counts, self.block_table)
        )

    @cached_property
    def _all_keys(self) -> Keys:
        return self._first_keys(self.contexts)

    @cached_property
    def _earlier_chunks(self) -> list[Keys]:
        if not any(self._pasts):
            return []
        slots, starts = self._first_keys(self._pasts)
        chunks = enumerate(slots.split(CHUNK_TOKENS))
        return [Keys(chunk, (starts - index * CHUNK_TOKENS).clamp(0, len(chunk))) for index, chunk in chunks]

    def _split(self, expands: tuple[bool, ...]) -> list[tuple[bool, "Prompts"]]:
        """Runs of neighbouring requests that all expand their keys, at most a chunk together, or that all do not."""
        if expands not in self._runs:
            starts: list[int] = []
            keys = 0
            for index, context in enumerate(self.contexts):
                keys += context
                if index == 0 or expands[index] != expands[index - 1] or (expands[index] and keys > CHUNK_TOKENS):
                    starts.append(index)
                    keys = context
            self._runs[expands] = [
                (
                    expands[own.start],
                    Prompts(self.block_table[own], self.page_size, self.q_lens[own], self.contexts[own]),
                )
                for own in map(slice, starts, [*starts[1:], None])
            ]
        return self._runs[expands]


@dataclass(frozen=True)
class Step:
    """The tokens of one step: those of `decodes`, then those of `prompts`, then any padding. Make one for all layers.

    Attributes:
        positions: int32 or int64 `[tokens]`: each one's place in its request.
        slots: int32 or int64 `[tokens]`: where it is cached, as `page * page_size + offset`. Padding has -1.
    """

    positions: Tensor
    slots: Tensor
    decodes: Decodes | None = None
    prompts: Prompts | None = None

    @staticmethod
    def of(block_table: Tensor, page_size: int, q_lens: Sequence[int], contexts: Sequence[int]) -> "Step":
        """The step of these requests, whose arguments are those of `Prompts`.

        Those before the first that has over 128 new tokens are decodes, so put the short ones first.
        """
        positions, slots = _locate(
            block_table, page_size, Prompts(block_table, page_size, q_lens, contexts)._pasts, q_lens
        )
        count = next((index for index, q_len in enumerate(q_lens) if q_len > MAX_DECODE_Q_LEN), len(q_lens))
        decodes = prompts = None
        if tokens := sum(short := q_lens[:count]):
            lengths = torch.tensor(contexts[:count], dtype=torch.int32).to(block_table.device, non_blocking=True)
            ragged = (_starts(short, block_table), max(short)) if min(short) < max(short) else (None, None)
            decodes = Decodes(block_table[:count], lengths, tokens, *ragged)
        if count < len(q_lens):
            prompts = Prompts(block_table[count:], page_size, q_lens[count:], contexts[count:])
        return Step(positions, slots, decodes, prompts)
