"""Matrix products. They allocate outputs here, and leave most checks to the binding."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _native, _ops
from ._errors import Error, InputError

_LARGEST_WINDOW = 1 << 30


def _gemm_operator(*arguments: Any) -> None:  # noqa: ANN401
    """An exported program calls the operator directly, perhaps with inputs that require grad."""
    _native.gemm(*arguments)
    if torch.is_grad_enabled() and (tracked := _requiring_grad(arguments[:6])):
        _without_gradient(arguments[2], tracked)


_gemm = _ops.define(
    "gemm",
    "Tensor a, Tensor b, Tensor(a!) out, Tensor? bias, Tensor? residual, Tensor? epilogue_data, float scale, "
    "str activation, str epilogue, str epilogue_file, SymInt n, int? group_size, bool permuted",
    _gemm_operator,
)
_bit_gemm = _ops.define("bit_gemm", "Tensor a, Tensor b, Tensor(a!) out, str product, SymInt? k", _native.bit_gemm)
_pack_bits = _ops.define("pack_bits", "Tensor values, Tensor(a!) out", _native.pack_bits)


def _refuse_gradient(*arguments: object) -> None:
    raise Error("ridgeline.gemm has no gradient. Detach its inputs, or use torch.nn.Linear or ridgeline.int4.Linear.")


# As an operator it raises when a backward pass runs, and not already when torch.compile traces one.
_no_gradient = _ops.define("no_gradient", "Tensor grad, Tensor(a!) out", _refuse_gradient)


class _WithoutGradient(torch.autograd.Function):
    """Ties an output to its inputs, so that a backward pass fails instead of leaving out their gradients."""

    @staticmethod
    def forward(context: Any, out: Tensor, *inputs: Tensor) -> Tensor:  # noqa: ANN401
        context.shapes = [(each.shape, each.dtype) for each in (out, *inputs)]
        if torch.compiler.is_compiling():
            return out.clone()
        context.mark_dirty(out)
        return out

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, ...]:  # noqa: ANN401
        grads = tuple(grad.new_empty(shape, dtype=dtype) for shape, dtype in context.shapes)
        for each in grads:
            _no_gradient(grad, each)
        return grads


def _requiring_grad(arguments: tuple[Any, ...]) -> list[Tensor]:
    return [each for each in arguments if each is not None and getattr(each, "requires_grad", False)]


def _without_gradient(out: Tensor, inputs: list[Tensor]) -> Tensor:
    tied = _WithoutGradient.apply(out, *(each for each in inputs if each is not out))
    return out if tied is out else out.copy_(tied)


class Int4Weight(NamedTuple):
    """4-bit weights `[n, k]`, packed for activations of `dtype`. `ridgeline.int4` makes them."""

    data: Tensor
    n: int
    k: int
    group_size: int
    permuted: bool
    dtype: torch.dtype


def _needs_operator(name: str, tensor: Tensor) -> bool:
    """make_fx and torch.jit.trace run on real tensors, and would record a call of the binding as doing nothing."""
    return (
        _ops.is_traced(name, tensor)
        or tensor.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._get_tracing_state() is not None
    )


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
    out: Tensor | None = None,
) -> Tensor:
    """`activation(scale * a @ b.T + bias) + residual`, summed in fp32 and rounded once.

    It has no gradient: a backward pass that reaches it raises an error.

    Args:
        a: `[..., k]` in bf16 or fp16, of any alignment.
        b: `[n, k]`, as `torch.nn.Linear` keeps it, or 4-bit weights.
        scale: Multiplies the sums.
        bias: `[n]`.
        activation: `gelu` is the exact form. With `swiglu` the first half of `b` is the gate and the second the value,
            and the output is `[..., n / 2]`.
        residual: Shaped like the output. It may be `out`.
        epilogue: C++ that defines `float epilogue(float x, Place at)`, as text or as the `Path` of a file. It gets the
            activation's result, and takes the place of adding the residual. It is compiled on first use.
        epilogue_data: What `at.data<T>()` points to.
        out: Where to write the output, `[..., n]`.

    Raises:
        InputError: An argument, which the message names, is wrong; or the epilogue does not compile.
        NoDeviceError: The GPU is not a Hopper.
    """
    kernel = _gemm if _needs_operator("a", a) else _native.gemm
    group_size, permuted = None, False
    if isinstance(b, Int4Weight):
        if a.dtype is not b.dtype or a.dim() == 0 or a.shape[-1] != b.k:
            raise InputError(f"a is {a.dtype} {list(a.shape)}; b was packed for {b.dtype} [..., {b.k}].")
        n, group_size, permuted = b.n, b.group_size, b.permuted
        b = b.data
    else:
        n = _row_count("b", b)
    if epilogue is None or isinstance(epilogue, str):
        source, file = epilogue or "", ""
    elif isinstance(epilogue, os.PathLike):
        source, file = "", str(epilogue)
    else:
        raise InputError("epilogue must be C++ text, or the Path of a file.")
    given = out
    if out is None:
        out = a.new_empty((*a.shape[:-1], n // 2 if activation == "swiglu" else n))
    tensors = (a, b, out, bias, residual, epilogue_data)
    settings = (scale, activation or "none", source, file, n, group_size, permuted)
    if forward_ad._current_level >= 0 and any(
        isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in tensors
    ):
        _refuse_gradient()
    if torch.is_grad_enabled() and (tracked := _requiring_grad(tensors)):
        if isinstance(out, Tensor) and out.requires_grad and out.is_leaf:
            raise InputError("out is a leaf that requires grad. Write to it under torch.no_grad().")
        with torch.no_grad():
            kernel(*tensors, *settings)
        return _without_gradient(out, tracked)
    kernel(*tensors, *settings)
    _ops.bump(given)
    return out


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
    kernel = _bit_gemm if _needs_operator("a", a) else _native.bit_gemm
    n = _row_count("b", b)
    if k is None and product == "signs":
        raise InputError("k is missing; the product of signs needs the number of bits in a row, without its padding.")
    given = out
    if out is None:
        out = a.new_empty((*a.shape[:-1], n), dtype=torch.int32)
    kernel(a, b, out, product, k)
    _ops.bump(given)
    return out


def pack_bits(values: Tensor) -> Tensor:
    """`values > 0` as uint8 `[..., ceil(k / 8)]`, highest bit first. It takes bf16, fp16, fp32, int8, uint8 or bool."""
    kernel = _pack_bits if _needs_operator("values", values) else _native.pack_bits
    if values.dim() == 0:
        raise InputError("values has shape []; it must have at least one dimension.")
    out = values.new_empty((*values.shape[:-1], (values.shape[-1] + 7) // 8), dtype=torch.uint8)
    kernel(values.view(torch.uint8) if values.dtype is torch.bool else values, out)
    return out


@contextmanager
def l2_window(buffer: Tensor) -> Iterator[None]:
    """Within this scope, kernels of the current stream prefer to keep `buffer` in L2.

    Leaving it waits for the stream, and restores what was. Kernels that are captured in it keep the window; replay
    their graph within a scope that was opened outside any capture, since only that sets L2 aside.
    """
    if not isinstance(buffer, Tensor) or not buffer.is_contiguous():
        raise InputError("buffer must be a contiguous tensor.")
    window = _native.open_l2_window(buffer.detach().view(-1).view(torch.uint8)[:_LARGEST_WINDOW])
    try:
        yield
    finally:
        _native.close_l2_window(window)
