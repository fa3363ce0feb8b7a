"""The binding's functions as PyTorch operators.

Eager calls skip the dispatcher, which alone would double their cost. Every operator writes into outputs that its
caller allocated, so it has no shapes to infer, and a compiler plans their memory like any other.
"""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.graph import increment_version as mark_written

from . import _native
from ._errors import InputError
from ._ffi import tvm_ffi

Kernel = Callable[..., None]

_library = torch.library.Library("ridgeline", "FRAGMENT")


def _lower_storage_offsets() -> None:
    """Inductor has no lowering for a view's symbolic offset, and takes it for 0: `out=x[1]` would write `x[0]`."""
    from torch._inductor import lowering
    from torch._inductor.virtualized import V

    offset = torch.ops.aten.sym_storage_offset.default
    if offset not in lowering.lowerings or offset in lowering.fallbacks:
        lowering.fallbacks.discard(offset)
        lowering.lowerings[offset] = lambda tensor: V.graph.current_node.meta["val"].node.expr


def define(name: str, parameters: str, kernel: Kernel) -> Kernel:
    """Register `kernel` as `torch.ops.ridgeline.<name>`, which is returned."""
    _library.define(f"{name}({parameters}) -> ()", tags=(torch.Tag.pt2_compliant_tag,))
    operator: Kernel = getattr(torch.ops.ridgeline, name).default
    written = [place for place, argument in enumerate(operator._schema.arguments) if argument.is_write]  # type: ignore[attr-defined]
    defaults = [argument.default_value for argument in operator._schema.arguments]  # type: ignore[attr-defined]

    def run(*arguments: Any) -> None:  # noqa: ANN401
        kernel(*arguments, *defaults[len(arguments) :])
        mark_written([arguments[place] for place in written if arguments[place] is not None])

    def trace(*arguments: Any) -> None:  # noqa: ANN401
        offsets = [each.storage_offset() if isinstance(each, torch.Tensor) else each for each in arguments]
        if any(isinstance(offset, torch.SymInt) for offset in offsets):
            _lower_storage_offsets()

    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, trace, "Meta")
    return operator


def bump(written: torch.Tensor | None) -> None:
    """Tell autograd and other watchers that a caller's tensor has changed. An operator does so itself."""
    if written is not None and not torch.compiler.is_compiling():
        mark_written(written)


def is_traced(name: str, tensor: object) -> bool:
    """Whether a call whose main argument is `tensor` must go through its operator."""
    if type(tensor) is torch.Tensor:
        return torch.compiler.is_compiling()
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"{name} must be a tensor.")
    return True


def _eager_functions() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The short cuts of binding/eager.cpp. They decline every call if this PyTorch lacks one of their private parts."""
    # What the code that torch.compile generates allocates with, at a fraction of the cost of `new_empty`.
    empty_strided = getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", None)
    current_gpu = getattr(torch._C, "_cuda_getDevice", None)
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if empty_strided is None or current_gpu is None or os.environ.get("TVM_FFI_SKIP_DLPACK_C_EXCHANGE_API") == "1":
        exchange = None
    dtypes = (torch.bfloat16, torch.float16, torch.float32)
    objects = (None, True, False, int, float, torch.Tensor, *dtypes, empty_strided, current_gpu)
    make = ctypes.PyDLL(_native.LIBRARY).ridgeline_eager_functions
    make.argtypes, make.restype = (ctypes.py_object, ctypes.py_object), ctypes.py_object
    own, flash_mla = make(objects, exchange)
    return own, flash_mla


eager_mla_decode, eager_flash_mla_decode = _eager_functions()


def _allocate(size: int, device: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device))


tvm_ffi.register_global_func("ridgeline.allocate", _allocate, override=True)

mla_decode = define(
    "mla_decode",
    "Tensor q, Tensor cache, Tensor page_table, Tensor lengths, Tensor(a!) out, Tensor? q_scale, Tensor? cache_scale, "
    "Tensor? q_rope, Tensor? q_starts, Tensor(b!)? lse, Tensor? total_lengths, SymInt rank, SymInt world_size, "
    "SymInt latent, SymInt? max_q_len, float? softmax_scale, bool? causal, bool batch_invariant, bool check",
    _native.mla_decode,
)
mla_append = define(
    "mla_append",
    "Tensor(a!) cache, Tensor slots, Tensor kv, Tensor? kv_rope, Tensor? cache_scale, str? layout=None",
    _native.mla_append,
)
merge_states = define("merge_states", "Tensor outs, Tensor lses, Tensor(a!) out, Tensor(b!) lse", _native.merge_states)
