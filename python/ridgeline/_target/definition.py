"""What a user's file defines. docs/python-kernels.md describes the names."""

import ast
import importlib.machinery
import importlib.util
import math
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from .._errors import InputError
from .._workbench import Message
from . import kernelbench
from .errors import users_code
from .tilings import Tilings

Function = Callable[..., Any]


@dataclass(frozen=True)
class Definition:
    name: str
    problem: dict[str, Any]
    tilings: Tilings
    launch: Function
    inputs: Function | None
    inouts: Function | None
    outputs: Function | None
    reference: Function | None
    validate: Function | None
    work: Function | None
    tolerance: float | dict[str, float] | None
    needs: list[str]

    def call(self, values: Sequence[Any], tiling: Message) -> Any:  # noqa: ANN401
        return self.tilings.call(self.launch, values, tiling)

    def expect(self, values: Sequence[Any]) -> Any:  # noqa: ANN401
        assert self.reference is not None
        with users_code("reference"):
            return self.reference(*values)

    def refusal(self, tiling: Message, limits: Message) -> str | None:
        if self.validate is None:
            return None
        decoded = self.tilings.decode(tiling)
        with users_code("validate"):
            answer = self.validate(decoded, dict(self.problem), SimpleNamespace(**limits))
        if isinstance(answer, str):
            return " ".join(answer.split()) or None
        return None if answer is None or answer else "validate refuses it"

    def count_work(self) -> Message:
        with users_code("work"):
            work = self.work(**self.problem) if self.work else {}
        if not isinstance(work, Mapping) or not set(work) <= {"flops", "bytes", "unit"}:
            raise InputError(f"work returns {work!r}; it must return a dict with any of flops, bytes and unit.")
        for key in work.keys() - {"unit"}:
            if not isinstance(work[key], numbers.Real) or not 0 <= work[key] < math.inf:
                raise InputError(f"work gives {work[key]!r} as {key}; it must be a finite number, 0 or more.")
        return {key: str(value) if key == "unit" else float(value) for key, value in work.items()}


def _import(path: Path) -> ModuleType:
    """As `python FILE` would find its neighbours, but with another `__name__`, so that its main part does not run."""
    sys.path.insert(0, str(path.parent))
    # A cached module is told from its source by size and whole seconds, so a quick edit could be missed.
    sys.dont_write_bytecode = True
    sys.argv = [str(path)]
    loader = importlib.machinery.SourceFileLoader("ridgeline_target", str(path))
    specification = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert specification is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(specification)
    with users_code(path.name):
        exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    return module


def _setting(name: str, text: str, usual: object) -> object:
    """`text` as a value of the same type as `usual`."""
    value: object = text
    if isinstance(usual, torch.dtype):
        value = getattr(torch, text.removeprefix("torch."), None)
    elif not isinstance(usual, str):
        try:
            value = ast.literal_eval(text.capitalize() if isinstance(usual, bool) else text)
        except (ValueError, SyntaxError):
            value = None
    if isinstance(usual, float) and type(value) is int:
        return float(value)
    if type(value) is not type(usual):
        raise InputError(f"--set gives {name} the value '{text}'; give one of type {type(usual).__name__}.")
    return value


def _apply(settings: str, problem: dict[str, Any], tilings: Tilings) -> None:
    for item in filter(None, map(str.strip, settings.split(","))):
        name, has_value, text = map(str.strip, item.partition("="))
        if has_value and name in problem:
            problem[name] = _setting(name, text, problem[name])
        elif has_value and name in tilings.names:
            tilings.pin(name, text)
        else:
            names = ", ".join([*problem, *tilings.names]) or "none"
            raise InputError(f"--set has '{item}'; give NAME=VALUE. The file's names are: {names}.")


def _function(names: Mapping[str, Any], name: str) -> Function | None:
    """A script may use these names for other things, such as tensors."""
    return names[name] if callable(names.get(name)) else None


def load(file: str, settings: str) -> Definition:
    path = Path(file).absolute()
    names = vars(_import(path))
    if "launch" not in names and "ModelNew" in names:
        names = names | kernelbench.adapt(names)
    launch = _function(names, "launch")
    if launch is None or not any(_function(names, name) for name in ("inputs", "inouts", "outputs")):
        raise InputError(
            f"{path.name} must define the functions inputs and launch, or KernelBench's Model, ModelNew and get_inputs."
        )
    problem, needs = names.get("PROBLEM", {}), names.get("NEEDS", [])
    if not isinstance(problem, Mapping) or not all(isinstance(name, str) for name in problem):
        raise InputError(f"PROBLEM is {problem!r}; it must be a dict from names to values.")
    if not isinstance(needs, list | tuple) or not all(isinstance(need, str) for need in needs):
        raise InputError(f"NEEDS is {needs!r}; it must list features, such as ['wgmma'].")
    problem, tilings = dict(problem), Tilings.of(names)
    _apply(settings, problem, tilings)
    others = {name: _function(names, name) for name in ("inputs", "inouts", "outputs", "reference", "validate", "work")}
    return Definition(path.stem, problem, tilings, launch, tolerance=names.get("TOLERANCE"), needs=[*needs], **others)
