"""The compiled binding, and what it is lent of PyTorch, which it does not link."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._errors import Error, InputError, NoDeviceError


class Op(NamedTuple):
    """An op of src/ops. Its calls take the arguments of the schema, and return a tuple of the outputs.

    An output that is None is allocated, unless it is optional: then True allocates it.
    """

    schema: str
    short_cut: Callable[..., Any]
    """Returns None for tensors that PyTorch's dispatcher must see: subclasses, meta tensors, and gradients."""
    direct: Callable[..., Any]


def _to_dlpack(tensor: Any) -> object:  # noqa: ANN401
    return torch._C._to_dlpack(tensor.detach()) if isinstance(tensor, Tensor) else tensor.__dlpack__()


def _whole_rows(table: Tensor) -> Tensor:
    """Widen a column slice as far as its row stride and its storage go."""
    batch, (row_stride, column_stride) = len(table), table.stride()
    if column_stride != 1 or batch == 0:
        return table
    last_row = table.storage_offset() + (batch - 1) * row_stride
    room = table.untyped_storage().nbytes() // table.element_size() - last_row
    return table.as_strided((batch, min(row_stride, room)), (row_stride, 1))


def _new_empty(like: object, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if not isinstance(like, Tensor):
        raise InputError("The call's first argument must be a PyTorch tensor.")
    return like.new_empty(shape, dtype=dtype)


_hooks = SimpleNamespace(
    none=None,
    yes=True,
    no=False,
    error=Error,
    input_error=InputError,
    no_device_error=NoDeviceError,
    torch=torch,
    tensor_type=Tensor,
    parameter_type=torch.nn.Parameter,
    int_type=int,
    float_type=float,
    str_type=str,
    to_dlpack=_to_dlpack,
    whole_rows=_whole_rows,
    new_empty=_new_empty,
    current_stream=lambda like: torch.cuda.current_stream(like.device).cuda_stream,
    is_grad_enabled=torch.is_grad_enabled,
    # The attribute would go through any torch function mode, as `torch.set_default_device` installs.
    any_requires_grad=torch._C._any_requires_grad,
    increment_version=torch._C._increment_version,
    # These three only save time, and not every PyTorch has them. The first is what compiled code allocates with.
    empty_strided=getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", None),
    current_gpu=getattr(torch._C, "_cuda_getDevice", None),
    exchange=getattr(Tensor, "__dlpack_c_exchange_api__", None),
)

_bind = ctypes.PyDLL(str(Path(__file__).parent / "lib" / "libridgeline_binding.so")).ridgeline_bind
_bind.argtypes, _bind.restype = (ctypes.py_object,), ctypes.py_object
_ops, _functions = _bind(_hooks)

ops: dict[str, Op] = {name: Op(*parts) for name, parts in _ops.items()}
functions: dict[str, Callable[..., int]] = _functions
