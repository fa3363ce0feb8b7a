"""cuTile, through its export of cubins."""

import ctypes
import io
from collections.abc import Sequence
from typing import Any

import torch
from cuda import tile
from cuda.tile.compilation import CallingConvention, KernelSignature, export_kernel
from torch.utils._pytree import tree_map_only

from ..._workbench import Message, reason_of
from . import kernel


class _Array:
    """cuTile asks a tensor for its device in C++, where it cannot pose."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: object) -> object:
        return self._tensor.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()


def record(card: Message, emulator: str, launches: list[Message]) -> None:
    newest = max(name for name in dir(CallingConvention) if name.startswith("cutile_python_v"))

    def launch(stream: object, grid: Sequence[int], function: Any, arguments: Sequence[Any], /, **_: object) -> None:  # noqa: ANN401
        ctypes.CDLL(emulator)  # cuTile wants a driver while it reads the arguments.
        arrays = tree_map_only(torch.Tensor, _Array, arguments)
        signature = KernelSignature.from_kernel_args(function, arrays, getattr(CallingConvention, newest)())
        cubin = io.BytesIO()
        export_kernel(function, [signature], cubin, gpu_code=f"sm_{card['limits']['sm']}", output_format="cubin")
        launches.append(kernel(function._pyfunc.__name__, str(signature.symbol), cubin.getvalue(), grid))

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
