"""Tables of sparse MLA problems."""

from dataclasses import dataclass
from pathlib import Path

from .workloads import LATENT, parse_choice, parse_count, parse_read_us, read_rows

# (the width in values, the bytes of a token)
LAYOUTS = {"bf16": (576, 1152), "v3.2": (576, 656), "v4": (512, 584), "v4.1": (512, 528), "v4.1-fp4": (512, 288)}
LAYOUTS |= {"v3.2-no-rope": (512, 528), "v4.1-page-scales": (512, 528), "v4.1-fp4-page-scales": (512, 288)}

_COUNTS = ("heads", "q_len", "batch", "topk", "context")


@dataclass(frozen=True)
class SparseWorkload:
    """Each query token selects `topk` of its request's `context` tokens."""

    name: str
    group: str
    prefill: bool
    cache: str
    heads: int
    q_len: int
    batch: int
    topk: int
    context: int
    recorded_read_us: float | None
    shared_percent: int | None = None
    """How much of its list a query token has from the one before. Without it, each list is drawn alone."""

    @property
    def fresh(self) -> int:
        """The most tokens of a list that the one before lacks."""
        return min(self.topk * (100 - (self.shared_percent or 0)) // 100, self.context - self.topk)

    @property
    def width(self) -> int:
        return LAYOUTS[self.cache][0]

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.q_len * self.topk * self.heads * (self.width + LATENT)

    @property
    def bytes(self) -> int:
        """Of q, the output, the indices, and the selected tokens, but no more of those than a request has."""
        tokens = min(self.topk + (self.q_len - 1) * self.fresh, self.context) * LAYOUTS[self.cache][1]
        return self.batch * (tokens + self.q_len * (2 * self.heads * (self.width + LATENT) + 4 * self.topk))


def _parse(row: dict[str, str]) -> SparseWorkload:
    phase, cache = parse_choice(row, "phase", ("decode", "prefill")), parse_choice(row, "cache", tuple(LAYOUTS))
    heads, q_len, batch, topk, context = (parse_count(column, row[column]) for column in _COUNTS)
    if topk > context:
        raise ValueError(f"topk is {topk}; it must be at most the context, {context}")
    name = row.get("name") or f"h{heads}-q{q_len}-b{batch}"
    group, prefill = row.get("group") or phase, phase == "prefill"
    shared = row.get("shared_percent")
    if shared and not (shared.isdecimal() and int(shared) <= 100):
        raise ValueError(f"shared_percent is {shared!r}; it must be a whole number from 0 to 100, or empty")
    counts = (heads, q_len, batch, topk, context)
    return SparseWorkload(name, group, prefill, cache, *counts, parse_read_us(row), int(shared) if shared else None)


def read_table(path: Path) -> list[SparseWorkload]:
    """Raises a ValueError that names the line at fault."""
    return read_rows(path, ("phase", "cache", *_COUNTS), _parse)
