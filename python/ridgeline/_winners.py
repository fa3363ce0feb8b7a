"""The stored winners of a .py target, for a program that launches its kernels."""

import json
import warnings
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ._errors import InputError
from ._target.manifest import digest, problem_class
from ._target.tilings import Tilings
from ._workbench import ask

_NAMES = {dtype: str(dtype) for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}


def _key_of(value: object) -> Hashable:
    if isinstance(value, list | tuple):
        return key_of(value)
    if isinstance(value, Mapping):
        return key_of([*value.items()])
    return repr(value).partition(" at 0x")[0]  # An address differs between processes.


def key_of(values: Sequence[object]) -> Hashable:
    """Tensors count by their shapes, dtypes and strides. It survives JSON, but for tuples becoming lists."""
    return tuple(
        [
            (one.shape, _NAMES[one.dtype], one.stride()) if isinstance(one, torch.Tensor) else _key_of(one)
            for one in values
        ]
    )


def _frozen(value: Hashable | list[Any]) -> Hashable:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


class Winners:
    """The tilings that `ridgeline tune` has stored for a .py target on this card. See docs/python-kernels.md."""

    def __init__(self, module: ModuleType, device: int = 0) -> None:
        file = getattr(module, "__file__", None)
        if file is None:
            raise InputError(f"module is {module!r}; give the imported module of the file that was tuned.")
        path, tilings = Path(file).absolute(), Tilings.of(vars(module))
        listed = digest(tilings.listed)
        stored = ask("winners", {"op": path.stem, "device": device})
        self._tilings: dict[Hashable, Any] = {}
        for winner in stored:
            manifest = json.loads(winner["manifest"])
            if manifest["tilings"] == listed and winner["class"] == problem_class(manifest, path.parent):
                self._tilings[_frozen(manifest["arguments"])] = tilings.decode(winner["tiling"])
        if not self._tilings:
            cause = "was tuned with other sources, tilings or packages" if stored else "has not been tuned on this card"
            warnings.warn(f"{path.name} {cause}, so it has no winners.", stacklevel=2)

    def find(self, *arguments: object) -> Any:  # noqa: ANN401
        """The winner for `launch`'s arguments, in the form that TILINGS has, or None. It never tunes."""
        return self._tilings.get(key_of(arguments))
