"""Tables of seeded random workloads, which nothing has been fitted to. Needs no PyTorch."""

import csv
import math
import random
from collections.abc import Callable
from pathlib import Path

Cells = dict[str, str | int]

_HEADS = (8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128)


def log_uniform(draw: random.Random, least: int, most: int, step: int = 1) -> int:
    return step * round(math.exp(draw.uniform(math.log(least), math.log(most))) / step)


def _decode(draw: random.Random) -> Cells | None:
    heads, q_len = draw.choice(_HEADS), draw.choice([1, 1, 1, 2, 3, 4])
    batch, context = log_uniform(draw, 1, 256), log_uniform(draw, 512, 131072)
    tokens, rows = batch * context, heads * q_len
    if not 2**12 <= tokens <= 2**20 or tokens * rows > 2**28:
        return None
    if tokens <= 2**15:
        group = "latency"
    elif tokens <= 2**18:
        group = "serving" if q_len == 1 else "speculative"
    else:
        group = "bandwidth" if rows <= 64 else "compute"
    shape: Cells = {"heads": heads, "q_len": q_len, "batch": batch, "context": context}
    return {"name": f"h{heads}-q{q_len}-b{batch}-{context}", "group": group, **shape, "lengths": "ragged"}


def _sparse(draw: random.Random) -> Cells | None:
    heads, prefill = draw.choice([8, 16, 32, 64, 128]), draw.random() < 0.3
    q_len, batch = (log_uniform(draw, 256, 4096), 1) if prefill else (draw.choice([1, 1, 2]), log_uniform(draw, 1, 128))
    phase = "prefill" if prefill else "decode"
    return {
        "name": f"h{heads}-q{q_len}-b{batch}",
        "group": f"{phase} {'8-16' if heads <= 16 else '32+'}",
        "phase": phase,
        "cache": "bf16" if prefill else "v3.2",
        **{"heads": heads, "q_len": q_len, "batch": batch, "topk": 2048, "context": log_uniform(draw, 4096, 32768)},
    }


def _gemm(draw: random.Random) -> Cells | None:
    group, least, most = draw.choice([("large", 1024, 8192), ("96-768", 96, 768), ("skinny", 1, 95), ("int4", 1, 16)])
    m, n, k = log_uniform(draw, least, most), log_uniform(draw, 768, 32768, 64), log_uniform(draw, 768, 16384, 128)
    dtype = "int4" if group == "int4" else "bf16"
    return {"group": group, "dtype": dtype, "m": m, "n": n, "k": k} if m * n * k <= 2**39 else None


# By benchmark. Each gives a row of its table, or None for one that is too small or too large.
DRAW_ROW: dict[str, Callable[[random.Random], Cells | None]] = {
    "mla_decode": _decode,
    "mla_sparse": _sparse,
    "gemm": _gemm,
}


def write_table(benchmark: str, count: int, seed: int, path: Path) -> None:
    """The rows of a group lie together."""
    draw = random.Random(f"{benchmark} {seed}")
    rows: list[Cells] = []
    while len(rows) < count:
        if row := DRAW_ROW[benchmark](draw):
            rows.append(row)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: str(row["group"])))
