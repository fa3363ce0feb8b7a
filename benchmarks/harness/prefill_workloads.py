"""Tables of prefill, dense and masked, and of the indexer."""

from dataclasses import dataclass
from pathlib import Path

from .workloads import LATENT, ROPE, parse_choice, parse_count, read_rows, spread_lengths

KEY_WIDTH = 128
KEY_BYTES = KEY_WIDTH + 4


def _past(row: dict[str, str]) -> int:
    return 0 if row["past"] == "0" else parse_count("past", row["past"])


@dataclass(frozen=True)
class Prompts:
    """Causal attention of each request's `q_lens` new tokens, after `past` earlier ones."""

    group: str
    heads: int
    q_lens: tuple[int, ...]
    past: int
    qk_width: int
    v_width: int
    recorded_read_us: None = None

    @property
    def name(self) -> str:
        requests, longest = len(self.q_lens), max(self.q_lens)
        lengths = f"{requests}x{longest}" if min(self.q_lens) == longest else f"{sum(self.q_lens)}in{requests}"
        return f"h{self.heads}-{lengths}" + (f"+{self.past}" if self.past else "")

    @property
    def flops(self) -> int:
        return (
            sum(each * (2 * self.past + each + 1) for each in self.q_lens) * self.heads * (self.qk_width + self.v_width)
        )

    @property
    def bytes(self) -> int:
        tokens, row = sum(self.q_lens), self.heads * (self.qk_width + self.v_width)
        return 2 * (tokens * row + (tokens + self.past * len(self.q_lens)) * (row - (self.heads - 1) * ROPE))


def read_prompts(path: Path) -> list[Prompts]:
    def parse(row: dict[str, str]) -> Prompts:
        heads, qk_width, v_width = (parse_count(column, row[column]) for column in ("heads", "qk_width", "v_width"))
        q_lens = tuple(parse_count("q_lens", each) for each in row["q_lens"].split() or [""])
        return Prompts(row["group"], heads, q_lens, _past(row), qk_width, v_width)

    return read_rows(path, ("group", "heads", "q_lens", "past", "qk_width", "v_width"), parse)


@dataclass(frozen=True)
class SparsePrompt:
    """One request of DeepSeek V3.2. Its work is that of the masked form."""

    group: str
    heads: int
    q_len: int
    past: int
    topk: int
    recorded_read_us: None = None

    @property
    def dense(self) -> Prompts:
        return Prompts(self.group, self.heads, (self.q_len,), self.past, 192, 128)

    @property
    def name(self) -> str:
        return self.dense.name

    @property
    def flops(self) -> int:
        return self.dense.flops + 2 * (self.q_len + self.past) * LATENT * self.heads * 256

    @property
    def bytes(self) -> int:
        return self.dense.bytes + 4 * self.q_len * self.topk


def read_sparse_prompts(path: Path) -> list[SparsePrompt]:
    def parse(row: dict[str, str]) -> SparsePrompt:
        heads, q_len, topk = (parse_count(column, row[column]) for column in ("heads", "q_len", "topk"))
        return SparsePrompt(row["group"], heads, q_len, _past(row), topk)

    return read_rows(path, ("group", "heads", "q_len", "past", "topk"), parse)


@dataclass(frozen=True)
class Indexing:
    """`contexts` include the query tokens. With `zeros`, all but one key in 64 are zero, so most scores tie."""

    group: str
    heads: int
    q_len: int
    contexts: tuple[int, ...]
    topk: int
    keys: str
    recorded_read_us: None = None

    @property
    def name(self) -> str:
        batch = len(self.contexts)
        return f"h{self.heads}-q{self.q_len}-{batch}x{round(sum(self.contexts) / batch)}-top{self.topk}"

    @property
    def lengths(self) -> list[list[int]]:
        return [list(range(context - self.q_len + 1, context + 1)) for context in self.contexts]

    @property
    def flops(self) -> int:
        """For the floor. The tensor cores take two fp8 values in the time of one 16-bit value."""
        return self.heads * KEY_WIDTH * sum(each for request in self.lengths for each in request if each > self.topk)

    @property
    def bytes(self) -> int:
        return KEY_BYTES * sum(self.contexts) + len(self.contexts) * self.q_len * (
            self.heads * KEY_BYTES + 4 * self.topk
        )


def read_indexings(path: Path) -> list[Indexing]:
    counts = ("heads", "q_len", "batch", "context", "topk")

    def parse(row: dict[str, str]) -> Indexing:
        heads, q_len, batch, context, topk = (parse_count(column, row[column]) for column in counts)
        contexts = spread_lengths("ragged", batch, context)
        if min(contexts) < q_len:
            raise ValueError(f"a request has {min(contexts)} tokens, which is fewer than q_len")
        return Indexing(row["group"], heads, q_len, contexts, topk, parse_choice(row, "keys", ("random", "zeros")))

    return read_rows(path, ("group", *counts, "keys"), parse)
