"""Hopper kernels for multi-head latent attention and matrix products, on PyTorch tensors."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import Error, InputError, NoDeviceError

if TYPE_CHECKING:
    from ._gemm import bit_gemm, gemm, l2_window, pack_bits
    from ._mla import ContextShard, merge_states, mla_append, mla_decode
    from ._sparse import mla_sparse
    from ._tune import tune
    from ._winners import Winners

__version__ = "0.1.0"  # CMake and the wheel read it here.
__all__ = [
    "ContextShard",
    "Error",
    "InputError",
    "NoDeviceError",
    "Winners",
    "bit_gemm",
    "gemm",
    "l2_window",
    "merge_states",
    "mla_append",
    "mla_decode",
    "mla_sparse",
    "pack_bits",
    "tune",
]
_MODULES = {"mla_sparse": "._sparse", "tune": "._tune", "Winners": "._winners"}
_MODULES |= dict.fromkeys(["bit_gemm", "gemm", "l2_window", "pack_bits"], "._gemm")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import PyTorch on first use, so that the command neither needs it nor waits for it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_MODULES.get(name, "._mla"), __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
