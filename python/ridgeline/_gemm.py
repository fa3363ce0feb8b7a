"""Matrix products."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from . import _native, _ops
from ._errors import InputError

_LARGEST_WINDOW = 1 << 30
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def _new_product(given: dict[str, Any]) -> Tensor:
    a: Tensor = given["a"]
    shape = (*a.shape[:-1], given["n"] // 2 if given["activation"] == "swiglu" else given["n"])
    return a.new_empty(shape, dtype=a.dtype if given.get("a_scales") is None else _DTYPES[given["dtype"]])


def _new_bit_product(given: dict[str, Any]) -> Tensor:
    a: Tensor = given["a"]
    return a.new_empty((*a.shape[:-1], _row_count("b", given["b"])), dtype=torch.int32)


def _new_bits(given: dict[str, Any]) -> Tensor:
    values: Tensor = given["values"]
    return values.new_empty((*values.shape[:-1], (values.shape[-1] + 7) // 8), dtype=torch.uint8)


def _like_a(given: dict[str, Any]) -> Tensor:
    a: Tensor = given["a"]
    return a.new_empty(a.shape)


_gemm = _ops.load("gemm", out=_new_product)
_gemm_extended = _ops.load("gemm_extended", out=_new_product, residual_out=_like_a, norm_out=_like_a)
_bit_gemm = _ops.load("bit_gemm", out=_new_bit_product)
_pack_bits = _ops.load("pack_bits", out=_new_bits)


class Int4Weight(NamedTuple):
    """4-bit weights `[n, k]`, packed for activations of `dtype`. `ridgeline.int4` makes them."""

    data: Tensor
    n: int
    k: int
    group_size: int
    permuted: bool
    dtype: torch.dtype


class RmsNorm(NamedTuple):
    """A norm that `gemm` applies first: `s * weight / sqrt(mean(s ** 2) + epsilon)`, with `s = a + residual`.

    `residual_out` takes `s`. It may be `residual` or `a`, which costs a launch with a few rows. `out` takes
    the norm's result, for other products to read.
    """

    weight: Tensor
    epsilon: float
    residual: Tensor | None = None
    residual_out: Tensor | None = None
    out: Tensor | None = None


def _epilogue_parts(epilogue: object) -> tuple[str, str]:
    """The text and the file."""
    if epilogue is None or isinstance(epilogue, str):
        return epilogue or "", ""
    if isinstance(epilogue, os.PathLike):
        return "", str(epilogue)
    raise InputError("epilogue must be C++ text, or the Path of a file.")


def _row_count(name: str, matrix: object) -> int:
    if not isinstance(matrix, Tensor):
        raise InputError(f"{name} must be a tensor.")
    if matrix.dim() != 2:
        raise InputError(f"{name} has shape {list(matrix.shape)}; it must have two dimensions, n and then k.")
    return matrix.shape[0]


def gemm(
    a: Tensor,
    b: Tensor | Int4Weight,
    *,
    scale: float = 1.0,
    bias: Tensor | None = None,
    activation: Literal["relu", "gelu", "swiglu"] | None = None,
    residual: Tensor | None = None,
    epilogue: str | os.PathLike[str] | None = None,
    epilogue_data: Tensor | None = None,
    b_scales: Tensor | None = None,
    a_scales: Tensor | None = None,
    quantise: bool | None = None,
    norm: RmsNorm | None = None,
    constant_weights: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(scale * a @ b.T + bias) + residual`, summed in fp32 and rounded once.

    It has no gradient: a backward pass that reaches it raises an error.

    Args:
        a: `[..., k]` in bf16 or fp16, of any alignment; or in e4m3, with `a_scales`.
        b: `[n, k]`, as `torch.nn.Linear` keeps it; in e4m3, with `b_scales`; or 4-bit weights. With `[batch, n, k]`,
            `a` is `[batch, m, k]`, and only `scale`, ReLU, GELU and `b_scales` apply.
        scale: Multiplies the sums.
        bias: `[n]`.
        activation: `gelu` is the exact form. With `swiglu` the first half of `b` is the gate and the second the value,
            and the output is `[..., n / 2]`.
        residual: Shaped like the output. It may be `out`.
        epilogue: C++ that defines `float epilogue(float x, Place at)`, as text or as the `Path` of a file. It gets the
            activation's result, and takes the place of adding the residual. It is compiled on first use.
        epilogue_data: What `at.data<T>()` points to.
        b_scales: fp32 `[ceil(n / 128), ceil(k / 128)]`, a checkpoint's `weight_scale_inv`, with any strides.
        a_scales: fp32 `[..., ceil(k / 128)]`, with any strides. The output is then bf16, unless `out` is fp16.
        quantise: Whether 16-bit activations are quantised to meet fp8 weights, which is quicker for many rows and less
            exact. Left out, they are above 16 rows.
        norm: Normalises `a` first.
        constant_weights: A promise that the kernel just before this call writes none of `b`, its scales and the norm's
            weight. A small product, or one of a few rows, then loads those while that kernel still runs.
        out: Where to write the output, `[..., n]`.

    Raises:
        InputError: An argument, which the message names, is wrong; or the epilogue does not compile.
        NoDeviceError: The GPU is not a Hopper.
    """
    group_size, permuted, batched = None, False, False
    if isinstance(b, Int4Weight):
        if not isinstance(a, Tensor):
            raise InputError("a must be a tensor.")
        if a.dtype is not b.dtype or a.dim() == 0 or a.shape[-1] != b.k:
            raise InputError(f"a is {a.dtype} {list(a.shape)}; b was packed for {b.dtype} [..., {b.k}].")
        n, group_size, permuted = b.n, b.group_size, b.permuted
        b = b.data
    elif batched := isinstance(b, Tensor) and b.dim() == 3:
        n = b.shape[1]
    else:
        n = _row_count("b", b)
    source, file = _epilogue_parts(epilogue)
    common = (
        a,
        b,
        out,
        bias,
        residual,
        epilogue_data,
        scale,
        activation or "none",
        source,
        file,
        n,
        group_size,
        permuted,
    )
    results: tuple[Tensor, ...]
    if b_scales is None and b.dtype is torch.float8_e4m3fn:
        raise InputError("b is fp8, and b_scales is missing. Pass the checkpoint's weight_scale_inv.")
    if (
        b_scales is None
        and a_scales is None
        and quantise is None
        and norm is None
        and not (batched or constant_weights)
    ):
        results = _gemm(*common)
        return results[0]
    if norm is not None and not isinstance(norm, RmsNorm):
        raise InputError("norm must be a ridgeline.RmsNorm.")
    weight, epsilon, norm_residual, residual_out, norm_out = (None, 0.0, None, None, None) if norm is None else norm
    dtype = "fp16" if isinstance(out, Tensor) and out.dtype is torch.float16 else "bf16"
    results = _gemm_extended(
        *common,
        b_scales,
        a_scales,
        weight,
        norm_residual,
        residual_out,
        norm_out,
        epsilon,
        quantise,
        dtype,
        batched,
        constant_weights,
    )
    return results[0]


def bit_gemm(
    a: Tensor,
    b: Tensor,
    *,
    product: Literal["ones", "signs", "hamming"] = "ones",
    k: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The exact product of each row of bits in `a` with each in `b`, as int32 `[..., n]`.

    Args:
        a: uint8 `[..., ceil(k / 8)]`, as `pack_bits` or `numpy.packbits` gives.
        b: uint8 `[n, ceil(k / 8)]`.
        product: `ones` reads the bits as 0 and 1, `signs` as -1 and +1, and `hamming` counts those that differ.
        k: The bits of a row. `signs` requires it, since it would read the padding of a last byte as -1. The others
            take all the bytes without it.
        out: Where to write the output.
    """
    results: tuple[Tensor] = _bit_gemm(a, b, out, product, k)
    return results[0]


def pack_bits(values: Tensor) -> Tensor:
    """`values > 0` as uint8 `[..., ceil(k / 8)]`, highest bit first. It takes bf16, fp16, fp32, int8, uint8 or bool."""
    if isinstance(values, Tensor) and values.dtype is torch.bool:
        values = values.view(torch.uint8)
    results: tuple[Tensor] = _pack_bits(values, None)
    return results[0]


@contextmanager
def l2_window(buffer: Tensor) -> Iterator[None]:
    """Within this scope, kernels of the current stream prefer to keep `buffer` in L2.

    Leaving it waits for the stream, and restores what was. Kernels that are captured in it keep the window; replay
    their graph within a scope that was opened outside any capture, since only that sets L2 aside.
    """
    if not isinstance(buffer, Tensor) or not buffer.is_contiguous():
        raise InputError("buffer must be a contiguous tensor.")
    window = _native.functions["open_l2_window"](buffer.detach().view(-1).view(torch.uint8)[:_LARGEST_WINDOW])
    try:
        yield
    finally:
        _native.functions["close_l2_window"](window)
