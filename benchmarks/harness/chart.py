"""Results as an SVG chart of Ridgeline's speed-up over the better peer."""

import math
from xml.sax.saxutils import escape

from .report import groups, mean, ratio, speedup
from .results import OURS, Results, Row

_WIDTH, _MARGIN, _TOP, _LINE, _BAR = 760, 20, 84, 19, 13
_BARS_LEFT, _BARS_WIDTH = 160, 400
_TIME_RIGHT, _FLOOR_RIGHT = 670, _WIDTH - _MARGIN
_TICK = 0.5
_STYLE = (
    "text{font:12px Helvetica,Arial,sans-serif;fill:#24292f}.title{font-size:16px;font-weight:bold}"
    ".group{font-weight:bold}.note{fill:#656d76}.win{fill:#1f6feb}.loss{fill:#d1711f}"
    "line{stroke:#d8dee4}.parity{stroke:#24292f}"
)


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def _row(row: Row, gain: float | None, y: float, unit: float) -> list[str]:
    ours = row.outcome(OURS)
    shapes = [_text(_BARS_LEFT - 8, y, row.name, anchor="end")]
    if gain is not None:
        box = f'x="{_BARS_LEFT}" y="{y - _BAR + 2}" width="{gain * unit:.1f}" height="{_BAR}"'
        shapes.append(f'<rect {box} class="{"win" if gain >= 1 else "loss"}"/>')
        shapes.append(_text(_BARS_LEFT + max(gain, 1) * unit + 5, y, f"{gain:.2f}x"))
    shapes.append(_text(_TIME_RIGHT, y, f"{ours.time_us:.1f}" if ours.time_us else ours.status, "note", "end"))
    if (over_floor := ratio(ours.time_us, row.floor_us)) is not None:
        shapes.append(_text(_FLOOR_RIGHT, y, f"{over_floor:.2f}x", "note", "end"))
    return shapes


def svg(results: Results, title: str) -> str:
    ticks = math.ceil(max([1, *(speedup(results, row) or 0 for row in results.rows)]) / _TICK)
    unit = _BARS_WIDTH / (ticks * _TICK)
    y, body = _TOP, []
    for group, rows in groups(results).items():
        gains = [speedup(results, row) for row in rows]
        average = mean(gains)
        body.append(_text(_MARGIN, y, group if average is None else f"{group}: {average:.2f}x", "group"))
        for row, gain in zip(rows, gains, strict=True):
            y += _LINE
            body += _row(row, gain, y, unit)
        y += _LINE + _LINE // 2

    def rule(value: float, style: str = "") -> str:
        x = _BARS_LEFT + value * unit
        return f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{_TOP - 10}" y2="{y - _LINE}" class="{style}"/>'

    values = [tick * _TICK for tick in range(ticks + 1)]
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {y + _MARGIN}">',
        f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="#fff"/>',
        _text(_MARGIN, 30, f"{title}: speed-up over the better peer ({', '.join(results.peers) or 'none'})", "title"),
        _text(_MARGIN, 50, f"{results.card}, cold L2. A group's figure is its geometric mean.", "note"),
        _text(_TIME_RIGHT, _TOP, "time, us", "note", "end"),
        _text(_FLOOR_RIGHT, _TOP, "vs floor", "note", "end"),
        *(rule(value) + _text(_BARS_LEFT + value * unit, y - 4, f"{value:g}x", "note", "middle") for value in values),
        *body,
        rule(1, "parity"),
        "</svg>",
    ]
    return "\n".join(shapes) + "\n"
