"""PyTorch's tensors as the workbench's buffers."""

import math
from collections.abc import Mapping
from types import SimpleNamespace

import torch

from ._errors import InputError

TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "u8",
}
_BOUNDS = ("absolute", "relative", "rms", "l2", "row_l2")


def view(address: int, like: torch.Tensor) -> torch.Tensor:
    """The workbench's memory as a packed tensor with the shape and dtype of `like`."""
    interface = {"shape": (like.nbytes,), "typestr": "|u1", "data": (address, False), "version": 2}
    memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=like.device)
    return memory.view(like.dtype).view(like.shape)


def halves(tensor: torch.Tensor) -> torch.Tensor:
    """The check works in float64, which cannot tell all 64-bit integers apart, so it is shown their halves."""
    return tensor.to(torch.int64).reshape(-1, 1).contiguous().view(torch.int32)


def decoy(tensor: torch.Tensor) -> torch.Tensor:
    """Other values that are as valid: halving keeps signs, order and range. Integers may be indices, so they stay."""
    return tensor / 2 if tensor.is_floating_point() and tensor.itemsize > 1 else tensor


def bounds(tolerance: float | Mapping[str, float] | None) -> list[float]:
    if isinstance(tolerance, Mapping) and not set(tolerance) <= set(_BOUNDS):
        raise InputError(f"tolerance has the keys {list(tolerance)}; it may have {', '.join(_BOUNDS)}.")
    given = list(tolerance.values()) if isinstance(tolerance, Mapping) else [tolerance or 0]
    if not all(isinstance(bound, int | float) and 0 <= bound < math.inf for bound in given):
        raise InputError(
            f"tolerance is {tolerance}; each bound is a number that must be finite, and cannot be negative."
        )
    return given
