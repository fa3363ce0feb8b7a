"""A table as data and as Markdown. Needs no PyTorch."""

import argparse
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

Cells = list[str]


def add_out_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="the folder for the results")


def markdown_line(cells: Cells, emphasis: str = "") -> str:
    escaped = (re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(cell.split())) for cell in cells)
    return "| " + " | ".join(cell and f"{emphasis}{cell}{emphasis}" for cell in escaped) + " |"


def markdown_table(header: Cells, lines: list[str], caption: str) -> str:
    rule = markdown_line(["---"] + ["---:"] * (len(header) - 1))
    return "\n".join([markdown_line(header), rule, *lines, "", caption, ""])


@dataclass
class Table:
    """The results of a benchmark that is no contest."""

    caption: str
    header: Cells
    rows: list[Cells]

    def markdown(self) -> str:
        return markdown_table(self.header, list(map(markdown_line, self.rows)), self.caption)

    def show_and_save(self, path: Path) -> None:
        print(self.markdown())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")
