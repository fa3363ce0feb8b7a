"""Checks and times the contestants on one workload."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType

from torch import Tensor

from .check import Verdict
from .results import Outcome, Row
from .timing import Call, Rotation, median_times
from .workloads import Work


@dataclass(frozen=True)
class Entrant:
    """A contestant on one workload. Its time is that of the best of its settings; with none, it is absent."""

    name: str
    settings: Mapping[str, Callable[[], Sequence[Call]]]
    """Each gives the calls to rotate over."""
    judge: Callable[[Tensor], Verdict]


def optional_module(name: str) -> ModuleType | None:
    """The module, or None and a note if it cannot be imported."""
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        print(f"Leaving out {name}: {error}", file=sys.stderr)
        return None


@cache
def read_floor() -> ModuleType | None:
    return optional_module("harness.read_floor")


def _enter(entrant: Entrant, setting: str) -> tuple[Outcome, Rotation | None]:
    """Capture and check one setting. Only a correct one gets a rotation to time."""
    outcome = Outcome(entrant.name, setting)
    try:
        rotation = Rotation(entrant.settings[setting]())
        outcome.error, outcome.reason = entrant.judge(rotation.result())
    except Exception as failure:  # Peers raise all kinds, and one must not end the run.
        outcome.reason = f"{type(failure).__name__}: {failure}".splitlines()[0]
        return outcome, None
    outcome.status = "wrong" if outcome.reason else "ok"
    return outcome, None if outcome.reason else rotation


def hold_contest(workload: Work, entrants: Sequence[Entrant], peak_tflops: float) -> Row:
    entries = [_enter(entrant, setting) for entrant in entrants for setting in entrant.settings]
    for outcome, rotation in entries:
        if rotation is None:
            print(
                f"{workload.name}: {outcome.contestant} {outcome.setting} {outcome.status}: {outcome.reason}",
                file=sys.stderr,
            )
    timed = [(outcome, rotation) for outcome, rotation in entries if rotation is not None]
    reader = read_floor()
    reads = [Rotation(calls) for calls in reader.read_calls(workload.bytes)] if reader else []
    times = median_times([rotation for _, rotation in timed] + reads)
    for (outcome, _), time in zip(timed, times, strict=False):
        outcome.time_us = time

    def best(name: str) -> Outcome:
        outcomes = (outcome for outcome, _ in entries if outcome.contestant == name)
        return min(outcomes, key=lambda each: each.time_us or math.inf, default=Outcome(name, status="absent"))

    read_us = min(times[len(timed) :], default=workload.recorded_read_us)
    floor_us = None if read_us is None else max(read_us, workload.flops / peak_tflops / 1e6)
    outcomes = [best(entrant.name) for entrant in entrants]
    return Row(workload.name, workload.group, workload.flops, workload.bytes, read_us, floor_us, outcomes)
