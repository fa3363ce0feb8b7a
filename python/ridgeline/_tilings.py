"""Names for the tilings that a Python user gives. Needs no PyTorch."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from ._errors import InputError

Tiling = dict[str, Any]
Tilings = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]

MAX_TILINGS = 2**20
_MAX_INTEGER = 2**62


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
