"""Results as tables. Needs no PyTorch."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from .results import OURS, Results, Row
from .table import Cells, markdown_line, markdown_table


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def better_peer_us(results: Results, row: Row) -> float | None:
    return min(filter(None, (row.outcome(peer).time_us for peer in results.peers)), default=None)


def speedup(results: Results, row: Row) -> float | None:
    return ratio(better_peer_us(results, row), row.outcome(OURS).time_us)


def mean(ratios: Sequence[float | None]) -> float | None:
    """None if any is missing, since leaving a failure out would flatter the rest."""
    present = [each for each in ratios if each is not None]
    return geometric_mean(present) if len(present) == len(ratios) else None


def groups(results: Results) -> dict[str, list[Row]]:
    names = dict.fromkeys(row.group for row in results.rows)
    return {name: [row for row in results.rows if row.group == name] for name in names}


def _ratio_columns(results: Results) -> dict[str, Callable[[Row], float | None]]:
    def relative(variant: str) -> Callable[[Row], float | None]:
        return lambda row: ratio(row.outcome(variant).time_us, row.outcome(OURS).time_us)

    return {
        **({"speed-up": lambda row: speedup(results, row)} if results.peers else {}),
        "vs floor": lambda row: ratio(row.outcome(OURS).time_us, row.floor_us),
        **{variant: relative(variant) for variant in results.variants},
    }


def _shown(value: float | None, pattern: str) -> str:
    return "-" if value is None else pattern.format(value)


def header_cells(results: Results) -> Cells:
    return ["workload", OURS, *results.peers, "floor", "error", *_ratio_columns(results)]


def row_cells(results: Results, row: Row) -> Cells:
    outcomes = [row.outcome(name) for name in (OURS, *results.peers)]
    times = [
        f"{outcome.time_us:.1f}" if outcome.time_us else outcome.status.replace("absent", "-") for outcome in outcomes
    ]
    ratios = [_shown(column(row), "{:.2f}x") for column in _ratio_columns(results).values()]
    return [row.name, *times, _shown(row.floor_us, "{:.1f}"), _shown(outcomes[0].error, "{:.1e}"), *ratios]


def mean_cells(results: Results, group: str) -> Cells:
    rows = groups(results)[group]
    means = [_shown(mean([column(row) for row in rows]), "{:.2f}x") for column in _ratio_columns(results).values()]
    return [group, *[""] * (len(header_cells(results)) - len(means) - 1), *means]


def text_line(results: Results, cells: Cells) -> str:
    name, *rest = cells
    widths = [max(7, len(title)) for title in header_cells(results)[1:]]
    return " ".join([name.ljust(17), *(cell.rjust(width) for cell, width in zip(rest, widths, strict=True))])


def caption(results: Results) -> str:
    sentences = {
        f"{results.card}, {results.versions}.": True,
        "Times are in microseconds, all from one run, and a group's figures are geometric means.": True,
        "The speed-up is over the row's fastest peer.": results.peers,
        f"The floor's read time is {results.floor_source}.": True,
        "Later columns are Ridgeline's time with that option, over its time without.": results.variants,
        f"The page table has room for {results.table_tokens:,} tokens per request.": results.table_tokens,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def worst_row(results: Results) -> list[str]:
    """A sentence, if any row has a speed-up."""
    speedups = [(gain, row.name) for row in results.rows if (gain := speedup(results, row))]
    return [f"The least speed-up is {gain:.2f}x, on {name}." for gain, name in sorted(speedups)[:1]]


def markdown(results: Results) -> str:
    lines = []
    for group, rows in groups(results).items():
        lines += [markdown_line(row_cells(results, row)) for row in rows]
        lines.append(markdown_line(mean_cells(results, group), "**"))
    return markdown_table(header_cells(results), lines, caption(results))


def means_markdown(results: Results) -> str:
    """A group that no peer runs is left out. In the others, every row must have a speed-up."""
    lines = []
    for group, rows in groups(results).items():
        gains = sorted((speedup(results, row) or 0, row.name) for row in rows)
        if not any(gain for gain, _ in gains):
            continue
        ratios = [geometric_mean(gain for gain, _ in gains), gains[0][0]]
        lines.append(markdown_line([group, str(len(rows)), *(f"{each:.2f}x" for each in ratios), gains[0][1]]))
    about = f"{results.card}, {results.versions}. Peers: {', '.join(results.peers)}."
    return markdown_table(["group", "rows", "speed-up", "least", "on"], lines, about)
