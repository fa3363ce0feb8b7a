"""Rewrite the docs' tables and charts from the runs in benchmarks/results. Needs no GPU.

A page asks for the table of NAME.json with the lines `<!-- results: NAME -->` and `<!-- end of results -->`.
With `means` for the first `results`, it gets only a line for each group.
"""

import json
import re
from pathlib import Path

from harness import chart, report
from harness.results import Results
from harness.table import Table

ROOT = Path(__file__).parents[1]
_TABLE = re.compile(r"(<!-- (results|means): (\w+) -->\n).*?(<!-- end of results -->)", re.DOTALL)


def _path(name: str) -> Path:
    return ROOT / "benchmarks" / "results" / f"{name}.json"


def _markdown(kind: str, name: str) -> str:
    if kind == "means":
        return report.means_markdown(Results.load(_path(name)))
    stored = json.loads(_path(name).read_bytes())
    return Table(**stored).markdown() if "header" in stored else report.markdown(Results.load(_path(name)))


def published() -> dict[Path, str]:
    """What each page and chart should hold."""
    pages = {
        page: _TABLE.sub(lambda at: at[1] + _markdown(at[2], at[3]) + at[4], page.read_text(encoding="utf-8"))
        for page in (ROOT / "docs").glob("*.md")
    }
    charts = {
        "mla_decode": chart.svg(Results.load(_path("mla_decode")), "MLA decode in bf16"),
        "vllm_step": chart.steps_svg(Table(**json.loads(_path("vllm_step").read_bytes()))),
    }
    return pages | {ROOT / "docs" / "figures" / f"{name}.svg": text for name, text in charts.items()}


if __name__ == "__main__":
    for path, text in published().items():
        path.write_text(text, encoding="utf-8")
