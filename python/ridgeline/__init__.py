"""Hopper kernels for multi-head latent attention, matrix products and mixtures of experts, on PyTorch tensors."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import Error, InputError, NoDeviceError

if TYPE_CHECKING:
    from ._experts import ExpertWeights, experts, route
    from ._gemm import RmsNorm, bit_gemm, gemm, l2_window, pack_bits
    from ._indexer import index_append, index_topk, select_topk
    from ._mla import ContextShard, merge_states, mla_append, mla_decode
    from ._prefill import mla_prefill, prefers_prefill
    from ._sparse import mla_sparse
    from ._tune import tune
    from ._winners import Winners

__version__ = "0.1.0"  # CMake and the wheel read it here.
__all__ = [
    "ContextShard",
    "Error",
    "ExpertWeights",
    "InputError",
    "NoDeviceError",
    "RmsNorm",
    "Winners",
    "bit_gemm",
    "experts",
    "gemm",
    "index_append",
    "index_topk",
    "l2_window",
    "merge_states",
    "mla_append",
    "mla_decode",
    "mla_prefill",
    "mla_sparse",
    "pack_bits",
    "prefers_prefill",
    "route",
    "select_topk",
    "tune",
]
_MODULES = {"mla_sparse": "._sparse", "tune": "._tune", "Winners": "._winners"}
_MODULES |= dict.fromkeys(["RmsNorm", "bit_gemm", "gemm", "l2_window", "pack_bits"], "._gemm")
_MODULES |= dict.fromkeys(["ExpertWeights", "experts", "route"], "._experts")
_MODULES |= dict.fromkeys(["index_append", "index_topk", "select_topk"], "._indexer")
_MODULES |= dict.fromkeys(["mla_prefill", "prefers_prefill"], "._prefill")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import PyTorch on first use, so that the command neither needs it nor waits for it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_MODULES.get(name, "._mla"), __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
