"""Time, fit and score the cost models that choose default tilings.

time    times the tilings that a default is chosen from, on seeded random problems, into timings/MODEL.csv. Needs a GPU
fit     fits the constants to three quarters of those problems, and writes them into the model's header
score   says how well the header's constants rank the tilings of the other quarter
"""

import argparse
import csv
import json
import random
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from harness.random_tables import log_uniform
from harness.workloads import read_rows

ROOT = Path(__file__).parents[1]
_COLUMNS = ("card", "problem", "tiling", "time_us")
_CONSTANT = re.compile(r"(?<=double )(\w+) = ([\d.e+-]+);")
_HELD_OUT_EVERY = 4
_MAX_MEBIBYTES = 16
_PULL = 0.2

Array = NDArray[np.float64]
Ask = Callable[..., Any]


def _gemm_problem(draw: random.Random) -> str:
    while True:
        (dtype,) = draw.choices(["bf16", "int4", "b1"], [12, 7, 1])
        k_step = 8 if dtype == "bf16" and draw.random() < 0.15 else 128  # Such rows straddle lines of L2.
        m, n, k = log_uniform(draw, 1, 8192), log_uniform(draw, 768, 32768, 64), log_uniform(draw, 768, 16384, k_step)
        if dtype == "int4" and draw.random() < 0.5:
            m = log_uniform(draw, 1, 16)
        if m * n * k <= 2e11:
            return f"gemm --dtype {dtype} --m {m} --n {n} --k {16 * k if dtype == 'b1' else k}"


def _mla_problem(draw: random.Random) -> str:
    while True:
        heads, batch = draw.choice([8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128]), log_uniform(draw, 1, 256)
        q_len, context = draw.choice([1, 1, 1, 2, 3, 4]), log_uniform(draw, 512, 65536)
        shape = f"--heads {heads} --q-len {q_len} --batch {batch}"
        if draw.random() < 0.25:
            cache, topk = draw.choice(["plain", "v3.2", "v4"]), draw.choice([512, 1024, 2048])
            return f"mla-sparse {shape} --cache {cache} --topk {topk} --context 8192"
        if batch * context <= 2**20 and batch * context * heads * q_len <= 2**27:
            cache = draw.choice(["plain", "plain", "plain", "fp8", "v3.2"])
            return f"mla-decode {shape} --cache {cache} --context {context} --lengths ragged"


def _fp8_problem(draw: random.Random) -> str:
    m = log_uniform(draw, 3, 256) if draw.random() < 0.8 else log_uniform(draw, 256, 8192)
    exact = " --activations exact" if m < 256 and draw.random() < 0.15 else ""
    n, k = log_uniform(draw, 1024, 12288, 64), log_uniform(draw, 512, 10240, 128)
    return f"gemm --dtype fp8 --m {m} --n {n} --k {k}{exact}"


_DRAW_PROBLEM = {"gemm": _gemm_problem, "fp8": _fp8_problem, "mla": _mla_problem}
_HEADERS = {"gemm": "gemm/costs.hpp", "fp8": "gemm/fp8_costs.hpp", "mla": "mla/costs.hpp"}


@contextmanager
def _server(build: Path) -> Iterator[Ask]:
    program = build / "bin" / "ridgeline-cost-server"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(verb: str, **request: object) -> Any:  # noqa: ANN401
            print(json.dumps({"verb": verb, **request}), file=process.stdin, flush=True)
            if not (answer := process.stdout and process.stdout.readline()):
                raise SystemExit(1)  # The server has said why.
            return json.loads(answer)

        yield ask


def _target_and_flags(problem: str) -> dict[str, object]:
    target, *words = problem.split()
    return {"target": target, "flags": dict(zip(words[::2], words[1::2], strict=True))}


def time_problems(ask: Ask, problems: list[str], path: Path) -> None:
    """The file is replaced only once there is a first answer."""
    for index, problem in enumerate(problems):
        answer = ask("time", **_target_and_flags(problem))
        with path.open("a" if index else "w", newline="", encoding="utf-8") as file:
            rows = [(answer["card"], problem, tiling, f"{us:.2f}") for tiling, us in answer["times"].items()]
            csv.writer(file, lineterminator="\n").writerows(rows if index else [_COLUMNS, *rows])


@dataclass(frozen=True)
class Problem:
    rows: slice  # of the model's estimates
    times: Array


class Timings:
    """A file of timings, and the model's estimates of them."""

    def __init__(self, ask: Ask, path: Path) -> None:
        self._ask = ask
        problems: list[Problem] = []
        table = read_rows(path, _COLUMNS, dict, _MAX_MEBIBYTES)
        for (card, problem), group in groupby(table, lambda row: (row["card"], row["problem"])):
            rows, start = list(group), problems[-1].rows.stop if problems else 0
            ask("add", card=card, tilings=[row["tiling"] for row in rows], **_target_and_flags(problem))
            problems.append(Problem(slice(start, start + len(rows)), np.array([float(row["time_us"]) for row in rows])))
        self._held_out = problems[::_HELD_OUT_EVERY]
        self._fitted = [each for index, each in enumerate(problems) if index % _HELD_OUT_EVERY]

    def _estimates(self, constants: Array) -> Array:
        return np.array(self._ask("estimate", constants=constants.tolist()))

    def _residuals(self, logs: Array) -> Array:
        """Only the order of a problem's tilings decides, and most of all that of the fastest. So an error that they
        share counts for little, and so does one of a slow tiling."""
        estimates, residuals = self._estimates(np.exp(logs)), []
        for problem in self._fitted:
            errors, weights = (
                np.log(estimates[problem.rows] / problem.times),
                (problem.times.min() / problem.times) ** 4,
            )
            shared = np.average(errors, weights=weights)
            residuals += [np.sqrt(weights / weights.sum()) * (errors - shared), [0.2 * shared]]
        return np.concatenate(residuals)

    def fit(self, start: Array) -> Array:
        """Each constant is pulled towards its start, so that those which the timings hardly determine stay sensible."""

        def residuals(logs: Array) -> Array:
            return np.concatenate([self._residuals(logs), _PULL * (logs - np.log(start))])

        fitted = least_squares(residuals, np.log(start), ftol=1e-4)
        return np.array([float(f"{value:.3g}") for value in np.exp(fitted.x)])

    def score(self, constants: Array) -> str:
        estimates = self._estimates(constants)
        losses = np.array([each.times[estimates[each.rows].argmin()] / each.times.min() for each in self._held_out])
        return (
            f"On {len(losses)} held-out problems, the model's favourite takes {np.exp(np.log(losses).mean()):.3f}x "
            f"the time of the fastest tiling (geometric mean), and {losses.max():.2f}x at worst."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("verb", choices=["time", "fit", "score"])
    add("model", choices=list(_DRAW_PROBLEM))
    add("--problems", type=int, default=200, metavar="N", help="how many to time (default: 200)")
    add("--seed", type=int, default=0, metavar="N", help="of the problems")
    add("--timings", type=Path, metavar="CSV", help="another file of timings")
    add("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    arguments = parser.parse_args()
    path = arguments.timings or ROOT / "benchmarks" / "timings" / f"{arguments.model}.csv"
    header = ROOT / "src" / "ops" / _HEADERS[arguments.model]

    with _server(arguments.build) as ask:
        if arguments.verb == "time":
            draw = random.Random(arguments.seed)
            time_problems(ask, [_DRAW_PROBLEM[arguments.model](draw) for _ in range(arguments.problems)], path)
            return
        timings, text = Timings(ask, path), header.read_text(encoding="utf-8")
        constants = np.array([float(value) for _, value in _CONSTANT.findall(text)])
        if arguments.verb == "fit":
            constants = timings.fit(constants)
            values = iter(constants)
            header.write_text(_CONSTANT.sub(lambda at: f"{at[1]} = {next(values):g};", text), encoding="utf-8")
        print(timings.score(constants))


if __name__ == "__main__":
    main()
