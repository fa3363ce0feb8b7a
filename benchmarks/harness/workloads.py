"""Tables of problems, and those of dense MLA decode."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from ridgeline._workbench import ask

LATENT = 512
ROPE = 64
WIDTH = LATENT + ROPE

_BF16_BYTES = 2
_GOLDEN_FRACTION = 0.6180339887498949
_MAX_TABLE_MEBIBYTES = 1
_MAX_COUNT = 1 << 24
_COLUMNS = ("name", "group", "heads", "q_len", "batch", "context", "lengths")
_SPREADS: dict[str, Callable[[float], float]] = {
    "equal": lambda u: 1.0,
    "ragged": lambda u: 0.25 + 1.5 * u,
    "skewed": lambda u: math.exp(5 * u),
}


Parsed = TypeVar("Parsed")


class Work(Protocol):
    """A row of any benchmark's table."""

    @property
    def name(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def flops(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def recorded_read_us(self) -> float | None: ...


@dataclass(frozen=True)
class Workload:
    """One causal decode step."""

    name: str
    group: str
    heads: int
    q_len: int
    lengths: tuple[int, ...]
    recorded_read_us: float | None = None

    @property
    def batch(self) -> int:
        return len(self.lengths)

    @property
    def flops(self) -> int:
        pairs = sum(length - hidden for length in self.lengths for hidden in range(self.q_len))
        return 2 * pairs * self.heads * (WIDTH + LATENT)

    @property
    def bytes(self) -> int:
        """Of the cache and q read once and the output written once, in bf16."""
        return _BF16_BYTES * (sum(self.lengths) * WIDTH + self.batch * self.q_len * self.heads * (WIDTH + LATENT))


def spread_lengths(spread: str, batch: int, mean: int) -> tuple[int, ...]:
    weights = [_SPREADS[spread]((request + 1) * _GOLDEN_FRACTION % 1) for request in range(batch)]
    total = sum(weights)
    return tuple(round(weight * mean * batch / total) for weight in weights)


def parse_count(column: str, text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_COUNT:
        raise ValueError(f"{column} is {text!r}; it must be a whole number from 1 to {_MAX_COUNT:,}")
    return int(text)


def parse_choice(row: dict[str, str], column: str, choices: tuple[str, ...]) -> str:
    if (value := row[column].lower()) not in choices:
        raise ValueError(f"{column} is {row[column]!r}; it must be one of {', '.join(choices)}")
    return value


def parse_read_us(row: dict[str, str]) -> float | None:
    read_us = row.get("read_us")
    if read_us and not re.fullmatch(r"[0-9]+(\.[0-9]+)?", read_us):
        raise ValueError(f"read_us is {read_us!r}; it must be a number such as 3.1, or empty")
    return float(read_us) if read_us else None


def _parse(row: dict[str, str]) -> Workload:
    heads, q_len, batch, context = (
        parse_count(column, row[column]) for column in ("heads", "q_len", "batch", "context")
    )
    if row["lengths"] in _SPREADS:
        lengths = spread_lengths(row["lengths"], batch, context)
    else:
        lengths = tuple(parse_count(f"lengths, unless {', '.join(_SPREADS)},", word) for word in row["lengths"].split())
    if len(lengths) != batch or min(lengths) < q_len:
        raise ValueError(f"lengths must give {batch} requests at least {q_len} tokens each")
    return Workload(row["name"], row["group"], heads, q_len, lengths, parse_read_us(row))


def read_rows(
    path: Path, columns: Sequence[str], parse: Callable[[dict[str, str]], Parsed], mebibytes: int = _MAX_TABLE_MEBIBYTES
) -> list[Parsed]:
    """Parse each row of a table that has at least `columns`. Raises a ValueError that names the line at fault."""
    (line, titles), *rows = ask("read_table", {"path": str(path), "max_mebibytes": mebibytes}) or [(1, [])]
    header = [title.lower() for title in titles]
    if missing := [column for column in columns if column not in header]:
        raise ValueError(f"{path}, line {line}: the header lacks {', '.join(missing)}")

    def parse_line(line: int, cells: list[str]) -> Parsed:
        try:
            return parse(dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from error

    return [parse_line(*row) for row in rows]


def read_table(path: Path) -> list[Workload]:
    return read_rows(path, _COLUMNS, _parse)
