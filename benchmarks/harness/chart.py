"""Results as an SVG chart of Ridgeline's speed-up."""

import math
from itertools import groupby
from typing import NamedTuple
from xml.sax.saxutils import escape

from .report import groups, mean, ratio, speedup
from .results import OURS, Results, Row
from .table import Table

_WIDTH, _MARGIN, _TOP, _LINE, _BAR = 760, 20, 84, 19, 13
_BARS_LEFT, _BARS_WIDTH = 160, 400
_FIGURES_RIGHT = 670, _WIDTH - _MARGIN
_TICK = 0.5
_STYLE = (
    "text{font:12px Helvetica,Arial,sans-serif;fill:#24292f}.title{font-size:16px;font-weight:bold}"
    ".group{font-weight:bold}.note{fill:#656d76}.win{fill:#1f6feb}.loss{fill:#d1711f}"
    "line{stroke:#d8dee4}.parity{stroke:#24292f}"
)


class _Bar(NamedTuple):
    name: str
    gain: float | None
    figures: tuple[str, str]


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def _shapes(bar: _Bar, y: float, unit: float) -> list[str]:
    shapes = [_text(_BARS_LEFT - 8, y, bar.name, anchor="end")]
    if (gain := bar.gain) is not None:
        box = f'x="{_BARS_LEFT}" y="{y - _BAR + 2}" width="{gain * unit:.1f}" height="{_BAR}"'
        shapes.append(f'<rect {box} class="{"win" if gain >= 1 else "loss"}"/>')
        shapes.append(_text(_BARS_LEFT + max(gain, 1) * unit + 5, y, f"{gain:.2f}x"))
    return shapes + _figures(bar.figures, y)


def _figures(figures: tuple[str, str], y: float) -> list[str]:
    return [_text(x, y, each, "note", "end") for x, each in zip(_FIGURES_RIGHT, figures, strict=True) if each]


def _svg(title: str, note: str, headings: tuple[str, str], bars: dict[str, list[_Bar]]) -> str:
    ticks = math.ceil(max([1, *(bar.gain or 0 for group in bars.values() for bar in group)]) / _TICK)
    unit = _BARS_WIDTH / (ticks * _TICK)
    y, body = _TOP, []
    for name, group in bars.items():
        body.append(_text(_MARGIN, y, name, "group"))
        for bar in group:
            y += _LINE
            body += _shapes(bar, y, unit)
        y += _LINE + _LINE // 2

    def rule(value: float, style: str = "") -> str:
        x = _BARS_LEFT + value * unit
        return f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{_TOP - 10}" y2="{y - _LINE}" class="{style}"/>'

    values = [tick * _TICK for tick in range(ticks + 1)]
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {y + _MARGIN}">',
        f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="#fff"/>',
        _text(_MARGIN, 30, title, "title"),
        _text(_MARGIN, 50, note, "note"),
        *_figures(headings, _TOP),
        *(rule(value) + _text(_BARS_LEFT + value * unit, y - 4, f"{value:g}x", "note", "middle") for value in values),
        *body,
        rule(1, "parity"),
        "</svg>",
    ]
    return "\n".join(shapes) + "\n"


def svg(results: Results, title: str) -> str:
    def bar(row: Row) -> _Bar:
        ours = row.outcome(OURS)
        over_floor = ratio(ours.time_us, row.floor_us)
        figures = f"{ours.time_us:.1f}" if ours.time_us else ours.status, f"{over_floor:.2f}x" if over_floor else ""
        return _Bar(row.name, speedup(results, row), figures)

    bars = {}
    for group, rows in groups(results).items():
        average = mean([speedup(results, row) for row in rows])
        bars[group if average is None else f"{group}: {average:.2f}x"] = [bar(row) for row in rows]
    return _svg(
        f"{title}: speed-up over the better peer ({', '.join(results.peers) or 'none'})",
        f"{results.card}, cold L2. A group's figure is its geometric mean.",
        ("time, us", "vs floor"),
        bars,
    )


def steps_svg(table: Table) -> str:
    """Of the first table that vllm_step.py writes."""
    rows = [(*step.split(", ", 1), theirs, ours, gain) for step, theirs, ours, gain, *_ in table.rows]
    bars = {
        model: [_Bar(step, float(gain.removesuffix("x")), (theirs, ours)) for _, step, theirs, ours, gain in own]
        for model, own in groupby(rows, key=lambda row: row[0])
    }
    note = f"{table.caption.split(',')[0]}, one of eight ranks, no all-reduce. Times are microseconds per layer."
    return _svg("GPU time of a step in vLLM: speed-up over its default", note, ("vLLM", "Ridgeline"), bars)
