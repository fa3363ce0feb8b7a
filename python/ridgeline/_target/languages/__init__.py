"""An adapter for each language, which is loaded only if the user's file imports that language.

An adapter has `record(card, emulator, launches)`, `summary(error)` and `needs(error)`.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType

from ..._workbench import Message

_ADAPTERS = {"triton": ".triton_kernels", "cuda.tile": ".cutile_kernels", "cutlass": ".cute_kernels"}
_loaded: list[ModuleType] = []


class _AfterImport(importlib.abc.MetaPathFinder):
    """Gives a language's adapter to `then` as soon as the language has been imported."""

    def __init__(self, names: Sequence[str], then: Callable[[ModuleType], None]) -> None:
        self._names, self._then = names, then
        sys.meta_path.insert(0, self)
        for name in filter(sys.modules.get, names):
            self._adapt(name)

    def _adapt(self, name: str) -> None:
        try:
            adapter = importlib.import_module(_ADAPTERS[name], __name__)
            self._then(adapter)
        except (ImportError, AttributeError) as error:
            # Its kernels can still be checked and timed on a GPU.
            print(f"warning: this release of {name} cannot be used without a GPU: {error}", file=sys.stderr)
        else:
            _loaded.append(adapter)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in self._names:
            return None
        found = (finder.find_spec(fullname, path, target) for finder in sys.meta_path if finder is not self)
        specification = next(filter(None, found), None)
        if specification is not None and specification.loader is not None:
            execute = specification.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == fullname:
                    self._adapt(fullname)

            vars(specification.loader)["exec_module"] = execute_and_adapt
        return specification


def kernel(name: str, symbol: str, cubin: bytes, grid: Sequence[int], block: Sequence[int] | None = None,
           shared_bytes: int = 0, ptx: str = "", hints: Mapping[str, str] | None = None) -> Message:  # fmt: skip
    """Without a `block`, the cubin has it, and `grid` counts clusters. With `ptx`, the emulator can run the kernel.

    A tile language gives `hints`: advice on each setting of its compiler that the kernel does not use, by its name.
    """
    shape = {"grid": [*map(int, grid), 1, 1][:3], "block": block and [*block], "shared_bytes": shared_bytes}
    return {"name": name, "symbol": symbol, "cubin": cubin.hex(), "ptx": ptx, "hints": hints} | shape


def record(card: Message, emulator: str) -> list[Message]:
    """From now on a launch compiles its kernel for `card`, and is added to the returned list in place of running.

    If the card `is_measured`, the kernels must be those that it would run.
    """
    launches: list[Message] = []
    _AfterImport(list(_ADAPTERS), lambda adapter: adapter.record(card, emulator, launches))
    return launches


def emulate(card: Message, emulator: str, folder: str) -> None:
    """From now on Triton and CuTe DSL launch on the emulator, through a link in the empty `folder`."""
    (Path(folder) / "libcuda.so.1").symlink_to(emulator)
    _AfterImport(["triton", "cutlass"], lambda adapter: adapter.emulate(card, folder))


def summary(error: BaseException) -> str | None:
    """One line, if a language's compiler raised it."""
    return next(filter(None, (adapter.summary(error) for adapter in _loaded)), None)


def needs(error: BaseException) -> list[str]:
    """The features whose lack caused it."""
    return [feature for adapter in _loaded for feature in adapter.needs(error)]
