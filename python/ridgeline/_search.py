"""The workbench's search, in lib/libridgeline_tuner.so. Needs no PyTorch."""

import ctypes
import itertools
import json
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _errors
from ._errors import InputError

Tiling = dict[str, Any]
Tilings = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
Message = dict[str, Any]

MAX_TILINGS = 2**20
_MAX_INTEGER = 2**62

_DONE, _FAILED, _INTERRUPTED = range(3)
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)


def text_of(params: Mapping[str, int]) -> str:
    return ",".join(f"{name}={value}" for name, value in params.items())


def _identity(value: object) -> Hashable:
    """Equality alone takes 1 for True, and text alone takes two objects that print alike for one."""
    try:
        return repr(value), hash(value), value
    except TypeError:
        return id(value)


def name_tilings(tilings: Tilings) -> dict[str, Tiling]:
    """Each tiling by its text. The search knows only integers, so other values are numbered in order of appearance."""
    if isinstance(tilings, Mapping):
        axes = [list(values) for values in tilings.values()]
        if (count := math.prod(map(len, axes))) > MAX_TILINGS:
            raise InputError(f"tilings has {count:,} combinations; the limit is {MAX_TILINGS:,}.")
        listed = [dict(zip(tilings, values, strict=True)) for values in itertools.product(*axes)]
    else:
        listed = [dict(tiling) for tiling in itertools.islice(tilings, MAX_TILINGS + 1)]
    if not 0 < len(listed) <= MAX_TILINGS or any(tiling.keys() != listed[0].keys() for tiling in listed):
        raise InputError(f"tilings must hold 1 to {MAX_TILINGS:,} tilings, all with the same names.")

    columns = {}
    for name in listed[0]:
        values = [tiling[name] for tiling in listed]
        if not all(type(value) is int and abs(value) < _MAX_INTEGER for value in values):
            numbers: dict[Hashable, int] = {}
            values = [numbers.setdefault(_identity(value), len(numbers)) for value in values]
        columns[name] = values
    return {text_of({name: columns[name][row] for name in columns}): tiling for row, tiling in enumerate(listed)}


def search(request: Message, serve: Callable[[Message], None]) -> Message:
    """Returns the report of `tune --json`. An exception from `serve` fails one tiling; an interrupt ends the search."""
    last: Message = {}
    interrupts: list[BaseException] = []

    def answer(text: bytes, failure: int | None, capacity: int) -> int:
        try:
            message = json.loads(text)
            if message["verb"] == "finish":
                last.update(message)
            else:
                serve(message)
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split()).encode(errors="replace")[:capacity]
            ctypes.memmove(failure or 0, reason, len(reason))
            return _FAILED
        except BaseException as interrupt:
            interrupts.append(interrupt)
            return _INTERRUPTED
        return _DONE

    library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "libridgeline_tuner.so"))
    library.ridgeline_tune.restype = None
    library.ridgeline_tune(json.dumps(request).encode(), _Callback(answer))
    if interrupts:
        raise interrupts[0]
    if "error" in last:
        raise getattr(_errors, last["error"])(last["reason"])
    return dict(last["report"])
