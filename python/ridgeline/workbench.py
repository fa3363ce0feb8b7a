"""The `ridgeline` command's verbs as functions. Each runs the command in another process, and returns its JSON.

A target is a .py file, a spec or a built-in name. A keyword is a flag: `budget=20` is `--budget 20`, `all=True` is
`--all`, and `set={"n": 1000}` is `--set n=1000`. A wrong kernel raises `Error`, bad input `InputError`, and a command
that was skipped `NoDeviceError`.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._errors import Error, InputError, NoDeviceError
from ._workbench import ask

__all__ = ["check", "explain", "plan", "run", "sweep", "tune"]

_ERRORS = {2: InputError, 3: NoDeviceError}


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_text(part)}" for name, part in value.items())
    return str(value).lower() if isinstance(value, bool) else str(value)


def _call(verb: str, target: str | os.PathLike[str], flags: Mapping[str, object]) -> dict[str, Any]:
    name = os.fspath(target)
    words = [str(Path(__file__).parent / "bin" / "ridgeline"), verb, f"./{name}" if name.startswith("-") else name]
    for keyword, value in flags.items():
        if value is not None and value is not False and value != {}:
            words.append(f"--{keyword.replace('_', '-')}" + ("" if value is True else f"={_text(value)}"))
    variables = {"RIDGELINE_PYTHON": sys.executable, **os.environ}
    done = subprocess.run([*words, "--json"], env=variables, stdout=subprocess.PIPE, check=False)
    if done.returncode < 0 or not done.stdout:
        raise Error(f"ridgeline {verb} ended with status {done.returncode}, and no result.")
    result: dict[str, Any] = json.loads(done.stdout)
    if done.returncode != 0:
        reason = result.get("reason") or (result.get("tiling") or {}).get("reason") or result["status"]
        raise _ERRORS.get(done.returncode, Error)(reason)
    return result


def plan(target: str | os.PathLike[str], **flags: object) -> dict[str, Any]:
    """The problem's floor, and each tiling's resources. Needs no GPU."""
    return _call("plan", target, flags)


def check(target: str | os.PathLike[str], **flags: object) -> dict[str, Any]:
    """Look for races, bad addresses and wrong results on the emulator. Needs no GPU."""
    return _call("check", target, flags)


def run(target: str | os.PathLike[str], **flags: object) -> dict[str, Any]:
    """Check and time one tiling."""
    return _call("run", target, flags)


def tune(target: str | os.PathLike[str], **flags: object) -> dict[str, Any]:
    """Find the fastest correct tiling, and store it."""
    return _call("tune", target, flags)


def _read_problems(path: str) -> list[dict[str, object]]:
    (_, names), *rows = ask("read_table", {"path": path, "max_mebibytes": 1}) or [(1, [])]
    if not rows or len(set(names)) < len(names):
        raise InputError(f"{path} must have a header of different names, and then a row for each problem.")
    for line, cells in rows:
        if any(cells[len(names) :]) or len(cells) < len(names):
            raise InputError(f"{path}, line {line}: there are {len(cells)} values for {len(names)} names.")
    return [{name: cell for name, cell in zip(names, cells, strict=False) if cell} for _, cells in rows]


def sweep(
    target: str | os.PathLike[str], problems: Iterable[Mapping[str, object]] | str | os.PathLike[str], **flags: object
) -> list[dict[str, Any]]:
    """Tune a .py file or a spec on each problem, and store each winner.

    `problems` are values for `--set`, or a CSV file of up to 1 MiB with a column for each name; an empty cell keeps the
    usual value. A problem that fails does not end the sweep: its result is the `status` "error" and a `reason`.
    """
    if "set" in flags:
        raise InputError("sweep takes no set; put those values in each problem.")
    results = []
    for problem in _read_problems(os.fspath(problems)) if isinstance(problems, str | os.PathLike) else problems:
        try:
            results.append(tune(target, set=problem, **flags))
        except NoDeviceError:
            raise
        except Error as error:
            print(f"warning: {_text(problem)} is not tuned: {error}", file=sys.stderr)
            results.append({"status": "error", "reason": str(error)})
    return results


def explain(target: str | os.PathLike[str], **flags: object) -> dict[str, Any]:
    """Name each kernel's bottleneck, and the change worth making. The target may also be a profile or a trace."""
    return _call("explain", target, flags)
