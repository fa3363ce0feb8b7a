"""Tables of fp8 products and of mixtures of experts."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .workloads import parse_choice, parse_count, parse_read_us, read_rows

SCALE_BLOCK = 128
NIBBLE_GROUP = 32
_WEIGHT_BYTES = {
    "bf16": 2,
    "fp8": 1 + 4 / SCALE_BLOCK**2,
    "int4": 0.5 + 2 / NIBBLE_GROUP,
    "mxfp4": 0.5 + 1 / NIBBLE_GROUP,
}


@dataclass(frozen=True)
class Fp8Product:
    """`[m, k]` times `[n, k]` transposed. `activations` is bf16, or fp8 if they come quantised."""

    group: str
    activations: str
    m: int
    n: int
    k: int
    recorded_read_us: float | None = None

    @property
    def name(self) -> str:
        return f"{self.m}x{self.n}x{self.k}-{self.activations}"

    @property
    def flops(self) -> int:
        """For the floor. The tensor cores take two fp8 values in the time of one 16-bit value."""
        return self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        activations = self.m * self.k * (2 if self.activations == "bf16" else 1 + 4 / SCALE_BLOCK)
        return round(self.n * self.k * _WEIGHT_BYTES["fp8"] + activations + 2 * self.m * self.n)


def read_products(path: Path) -> list[Fp8Product]:
    def parse(row: dict[str, str]) -> Fp8Product:
        m, n, k = (parse_count(column, row[column]) for column in "mnk")
        if k % SCALE_BLOCK:
            raise ValueError(f"k must be a multiple of {SCALE_BLOCK}, as the peers need")
        return Fp8Product(row["group"], parse_choice(row, "activations", ("bf16", "fp8")), m, n, k, parse_read_us(row))

    return read_rows(path, ("group", "activations", "m", "n", "k"), parse)


@dataclass(frozen=True)
class Mixture:
    """With skewed routing, expert e is chosen in proportion to 1 / e."""

    group: str
    weights: str
    routing: str
    tokens: int
    experts: int
    top: int
    hidden: int
    width: int
    recorded_read_us: float | None = None

    @property
    def name(self) -> str:
        skewed = "-skewed" if self.routing == "skewed" else ""
        return f"{self.tokens}-{self.experts}x{self.hidden}x{self.width}-{self.weights}{skewed}"

    @cached_property
    def ids(self) -> NDArray[np.int32]:
        """Each token's experts are the first to win a race of exponential times, so they are distinct."""
        means = np.arange(1, self.experts + 1) if self.routing == "skewed" else np.ones(self.experts)
        times = np.random.default_rng(0).exponential(means, (self.tokens, self.experts))
        return times.argsort(1)[:, : self.top].astype(np.int32)

    @property
    def flops(self) -> int:
        """For the floor, as in `Fp8Product`."""
        return (3 if self.weights == "fp8" else 6) * self.tokens * self.top * self.hidden * self.width

    @property
    def bytes(self) -> int:
        """Of the experts that a token takes, the tokens and the output."""
        values = 3 * len(np.unique(self.ids)) * self.hidden * self.width
        return round(values * _WEIGHT_BYTES[self.weights]) + 4 * self.tokens * self.hidden


def read_mixtures(path: Path) -> list[Mixture]:
    counts = ("tokens", "experts", "top", "hidden", "width")

    def parse(row: dict[str, str]) -> Mixture:
        tokens, experts, top, hidden, width = (parse_count(column, row[column]) for column in counts)
        if top > experts or hidden % SCALE_BLOCK or width % SCALE_BLOCK:
            raise ValueError(f"top must be at most experts, and hidden and width multiples of {SCALE_BLOCK}")
        weights, routing = (
            parse_choice(row, "weights", tuple(_WEIGHT_BYTES)),
            parse_choice(row, "routing", ("even", "skewed")),
        )
        return Mixture(row["group"], weights, routing, tokens, experts, top, hidden, width, parse_read_us(row))

    return read_rows(path, ("group", "weights", "routing", *counts), parse)
