"""What the benchmarks' commands share: choosing rows, running them, and writing the results."""

import argparse
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from . import chart, random_tables, report
from .gpu import require_gpu
from .results import Results, Row
from .table import add_out_flag
from .workloads import Work, parse_count

AnyWork = TypeVar("AnyWork", bound=Work)


class Command:
    """The command of the benchmark whose table and results are named `stem`. `title` heads its chart."""

    def __init__(self, stem: str, title: str, description: str | None) -> None:
        self._stem, self._title = stem, title
        self.parser = argparse.ArgumentParser(description=description)
        add = self.parser.add_argument
        tables = self.parser.add_mutually_exclusive_group()
        table = Path(__file__).parents[1] / "workloads" / f"{stem}.csv"
        tables.add_argument("--table", type=Path, default=table, help="the workloads")
        self.parser.set_defaults(random=None)
        if stem in random_tables.DRAW_ROW:
            tables.add_argument(
                "--random", metavar="N", help="draw so many workloads, and keep them beside the results"
            )
            add("--seed", type=int, default=0, metavar="N", help="of those (default: 0)")
        add("--only", nargs="+", default=["*"], metavar="NAME", help="rows or groups to run; * matches anything")
        add("--no-peers", action="store_true", help="run Ridgeline alone")
        add("--peak-tflops", type=float, default=800, metavar="N", help="the floor's arithmetic rate (default: 800)")
        add_out_flag(self.parser)
        add("--name", default=stem, help=f"of the .json, .md and .svg files there (default: {stem})")
        add("--report", type=Path, metavar="JSON", help="only write an earlier run's table and chart; needs no GPU")
        self._arguments = argparse.Namespace()

    def select(self, workloads: Sequence[AnyWork]) -> list[AnyWork]:
        def matches(workload: Work, pattern: str) -> bool:
            return fnmatchcase(workload.name, pattern) or fnmatchcase(workload.group, pattern)

        for pattern in self._arguments.only:
            if not any(matches(workload, pattern) for workload in workloads):
                raise ValueError(f"--only {pattern} matches no row or group of the table")
        return [each for each in workloads if any(matches(each, pattern) for pattern in self._arguments.only)]

    def start(self) -> Results:
        """Take the GPU, or exit if there is none. The results have no contestants yet."""
        if not self._arguments.peak_tflops > 0:
            raise ValueError("--peak-tflops must be positive")
        card, versions = require_gpu()

        import torch

        from .contest import read_floor

        torch.set_default_device("cuda")
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        return Results(card, versions, "measured in the same run" if read_floor() else "the table's", 0, [], [])

    def record(self, results: Results, row: Row) -> None:
        import torch

        if not results.rows:
            print(report.text_line(results, report.header_cells(results)))
        results.rows.append(row)
        print(report.text_line(results, report.row_cells(results, row)), flush=True)
        results.save(
            self._arguments.out / f"{self._arguments.name}.json"
        )  # A kernel that faults takes the process with it.
        torch.cuda.empty_cache()

    def run(self, measure: Callable[["Command", argparse.Namespace], Results]) -> int:
        """Returns the exit status."""
        self._arguments = arguments = self.parser.parse_args()
        try:
            arguments.out.mkdir(parents=True, exist_ok=True)
            if arguments.random is not None:
                arguments.table = arguments.out / f"{arguments.name}-{arguments.seed}.csv"
                count = parse_count("--random", arguments.random)
                random_tables.write_table(self._stem, count, arguments.seed, arguments.table)
            results = Results.load(arguments.report) if arguments.report else measure(self, arguments)
        except (ValueError, OSError) as error:
            self.parser.exit(2, f"{self.parser.prog}: {error}\n")
        for group in report.groups(results):
            print(report.text_line(results, report.mean_cells(results, group)))
        print(report.caption(results), *report.worst_row(results))
        (arguments.out / f"{self._arguments.name}.md").write_text(report.markdown(results), encoding="utf-8")
        (arguments.out / f"{self._arguments.name}.svg").write_text(chart.svg(results, self._title), encoding="utf-8")
        ours = (each for row in results.rows for each in row.outcomes if each.contestant not in results.peers)
        return int(any(outcome.status not in ("ok", "absent") for outcome in ours))
