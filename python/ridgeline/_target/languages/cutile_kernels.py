"""cuTile, through its export of cubins."""

import contextlib
import ctypes
import inspect
import io
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from cuda import tile
from cuda.tile.compilation import CallingConvention, KernelSignature, export_kernel
from torch.utils._pytree import tree_map_only

from ..._workbench import Message, reason_of
from . import kernel

_NOT_SUPPORTED = 801
_HINTS = {
    "occupancy": "occupancy=2, for a second block",
    "num_ctas": "num_ctas=2, to share tiles in a cluster",
    "num_worker_warps": "num_worker_warps=8, for a second warpgroup",
}


class _Array:
    """cuTile asks a tensor for its device in C++, where it cannot pose."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: object) -> object:
        return self._tensor.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()


def _hints(function: Any) -> dict[str, str]:  # noqa: ANN401
    hints = {name: advice for name, advice in _HINTS.items() if getattr(function._compiler_options, name, 0) is None}
    if "latency" not in inspect.getsource(function._pyfunc):
        hints["latency"] = "latency=10 on the loads, so that they start earlier"
    return hints


def _signature(function: Any, arguments: Sequence[Any]) -> KernelSignature:  # noqa: ANN401
    """A launch takes the oldest calling convention that can pass its arguments, and the kernel's symbol names it."""
    *older, newest = (getattr(CallingConvention, name)() for name in dir(CallingConvention) if "python_v" in name)
    signature = KernelSignature.from_kernel_args(function, tree_map_only(torch.Tensor, _Array, arguments), newest)
    for convention in older:
        with contextlib.suppress(ValueError):
            return KernelSignature(signature.parameters, convention).with_mangled_symbol(function._pyfunc.__name__)
    return signature


def _use_as_driver(emulator: str) -> None:
    """cuTile starts a driver to read a launch's arguments. It would find NVIDIA's, from which the GPUs are hidden."""
    library = ctypes.CDLL(emulator)
    unsupported = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: _NOT_SUPPORTED)

    # The emulator's own cuGetProcAddress looks in the first library that was loaded under the driver's name.
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
    def find(symbol: bytes, address: Any) -> int:  # noqa: ANN401
        function = getattr(library, f"{symbol.decode()}_v2", None) or getattr(library, symbol.decode(), unsupported)
        address[0] = ctypes.cast(function, ctypes.c_void_p)
        return 0

    loader = ModuleType("cuda.tile._load_libcuda")
    vars(loader).update(find=find, cuGetProcAddress_v2_ptrptr=ctypes.addressof(find))
    sys.modules[loader.__name__] = loader


def record(card: Message, emulator: str, launches: list[Message]) -> None:
    _use_as_driver(emulator)

    def launch(stream: object, grid: Sequence[int], function: Any, arguments: Sequence[Any], /, **_: object) -> None:  # noqa: ANN401
        signature, cubin = _signature(function, arguments), io.BytesIO()
        export_kernel(function, [signature], cubin, gpu_code=f"sm_{card['limits']['sm']}", output_format="cubin")
        name, symbol = function._pyfunc.__name__, str(signature.symbol)
        launches.append(kernel(name, symbol, cubin.getvalue(), grid, hints=_hints(function)))

    vars(tile)["launch"] = launch


def summary(error: BaseException) -> str | None:
    if not isinstance(error, tile.TileError):
        return None
    if "--gpu-name option" in str(error):
        return (
            "cuTile: this release of tileiras does not know the card; Hopper needs nvidia-cuda-tileiras 13.3 or later"
        )
    return f"cuTile: {reason_of(error)}"


def needs(error: BaseException) -> list[str]:
    """cuTile chooses the instructions that a card has."""
    return []
