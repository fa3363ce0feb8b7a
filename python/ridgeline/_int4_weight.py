"""Packed 4-bit weights in PyTorch's own operations, on any device. The layout is that of kernels/gemm/int4.hpp."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ._errors import InputError
from ._gemm import Int4Weight

LAYOUT_VERSION = 1
DTYPES = (torch.bfloat16, torch.float16)

_BAND_ROWS = 8
_BLOCK_VALUES = 32
# The bits of 128 and of 1,024, which a zero point is added to.
_ZERO_BIAS = {torch.bfloat16: 0x4300, torch.float16: 0x6400}


def stored_group_size(group_size: int) -> int:
    return group_size if group_size in (32, 64) else 128


def _parts(weight: Int4Weight) -> tuple[Tensor, Tensor, Tensor]:
    """The codes `[bands, blocks, 8 features, 4 lanes]`, scale words `[bands, groups, 8 features]` and order `[k]`."""
    bands, blocks = -(-weight.n // _BAND_ROWS), -(-weight.k // _BLOCK_VALUES)
    groups = -(-weight.k // stored_group_size(weight.group_size))
    codes, words, order = weight.data.split([bands * blocks * 32, bands * groups * _BAND_ROWS, weight.k])
    return codes.view(bands, blocks, _BAND_ROWS, 4), words.view(bands, groups, _BAND_ROWS), order


def _scales_and_zeros(words: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return words.to(torch.int16).view(dtype), words >> 16 & 15


def dequantise(weight: Int4Weight) -> Tensor:
    """The `[n, k]` weights, with the bits that the kernels widen them to."""
    codes, words, order = _parts(weight)
    (bands, blocks, _, _), rows = codes.shape, len(codes) * _BAND_ROWS
    place = torch.arange(8, dtype=torch.int32, device=codes.device).view(4, 1, 2)
    codes = codes.transpose(1, 2).reshape(rows, blocks, 1, 4, 1) >> (place // 2 * 4 + place % 2 * 16)
    codes = (codes.to(torch.int8) & 15).reshape(rows, blocks, _BLOCK_VALUES)
    words = words.repeat_interleave(stored_group_size(weight.group_size) // _BLOCK_VALUES, 1)[:, :blocks]
    scales, zeros = _scales_and_zeros(words.transpose(1, 2).reshape(bands * _BAND_ROWS, blocks, 1), weight.dtype)
    dense = ((codes - zeros.to(torch.int8)) * scales).flatten(1)[: weight.n, : weight.k]
    return dense[:, order.argsort()] if weight.permuted else dense.contiguous()


def expect_fp16_holds(scales: Tensor) -> None:
    """The limits of src/ops/gemm/int4.cpp, for scales that are rounded here."""
    largest = 0.0 if scales.is_meta or scales.numel() == 0 else float(scales.detach().abs().max())
    if largest != 0 and not 2**-17 <= largest <= torch.finfo(torch.float16).max / 15:
        raise InputError(f"The largest scale is {largest:.3g}, which is out of float16's range. Use bfloat16.")


def cast(weight: Int4Weight, dtype: torch.dtype, *, check: bool = True) -> Int4Weight:
    """The same codes for activations of `dtype`, with the scales rounded to it. The check waits for the device."""
    if dtype is weight.dtype:
        return weight
    codes, words, order = _parts(weight)
    scales, zeros = _scales_and_zeros(words, weight.dtype)
    if check and dtype is torch.float16:
        expect_fp16_holds(scales)
    words = (zeros | _ZERO_BIAS[dtype]) << 16 | scales.to(dtype).view(torch.int16).to(torch.int32) & 0xFFFF
    data = torch.cat([codes.flatten(), words.flatten(), order])
    return Int4Weight(data, weight.n, weight.k, weight.group_size, weight.permuted, dtype)


class ReadOnly(Tensor):
    """A dequantised copy. A write to it or to a view of it would never reach the layer, so it raises an error."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:  # noqa: ANN401
        copies = [each for each in tree_leaves((args, kwargs)) if isinstance(each, cls)]

        def guarded(result: Tensor) -> Tensor:
            is_view = any(torch._C._is_alias_of(result, each) for each in copies)  # type: ignore[attr-defined]
            return result.as_subclass(cls) if is_view else result

        with torch._C.DisableTorchFunctionSubclass():
            versions = [each._version for each in copies]
            result = func(*args, **(kwargs or {}))
            changed = any(
                each._version != old or each.requires_grad for each, old in zip(copies, versions, strict=True)
            )
            if changed or getattr(func, "__name__", "") == "__set__":
                raise InputError(
                    "The weight of an int4.Linear is a dequantised copy, and cannot be changed or trained."
                )
            return tree_map_only(Tensor, guarded, result)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()
