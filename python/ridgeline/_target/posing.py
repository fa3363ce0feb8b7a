"""Has the CPU pose as a card, so that code written for a GPU runs without one. It lasts until the process ends."""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from .._workbench import Message

NEEDS_A_GPU = "it starts CUDA in PyTorch, which takes a real GPU"

_DLPACK_CUDA = 2
_DLPACK_DEVICE_OFFSET = 8
_UNINITIALISED = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_emulator: list[ctypes.CDLL] = []
_streams = [0]


def _to_cpu(value: object) -> object:
    is_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return torch.device("cpu") if is_cuda else value


def _dlpack(tensor: torch.Tensor, **_: object) -> object:
    capsule = torch._C._to_dlpack(tensor)
    ctypes.c_int32.from_address(_address_in(capsule, b"dltensor") + _DLPACK_DEVICE_OFFSET).value = _DLPACK_CUDA
    return capsule


_ANSWERS: dict[object, Callable[..., object]] = {
    torch.Tensor.device.__get__: lambda _: torch.device("cuda", 0),  # type: ignore[attr-defined]
    torch.Tensor.is_cuda.__get__: lambda _: True,  # type: ignore[attr-defined]
    torch.Tensor.get_device: lambda _: 0,
    torch.Tensor.cuda: lambda tensor, *_, **__: tensor,
    torch.Tensor.pin_memory: lambda tensor, *_, **__: tensor,
    torch.Tensor.__dlpack__: _dlpack,
    torch.Tensor.__dlpack_device__: lambda _: (_DLPACK_CUDA, 0),
}


def _lend(tensor: torch.Tensor) -> None:
    """Lets emulated kernels use the tensor while it lives. It does nothing for memory that they may use already."""
    storage, driver = tensor.untyped_storage(), _emulator[0]
    address = ctypes.c_void_p(storage.data_ptr())
    if address.value and driver.cuMemHostRegister_v2(address, ctypes.c_size_t(storage.nbytes()), 0) == 0:
        weakref.finalize(storage, driver.cuMemHostUnregister, address)


class _OnTheCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:  # noqa: ANN401
        if _emulator and func in (torch.Tensor.data_ptr, torch.Tensor.__dlpack__):
            _lend(args[0])
        if func in _ANSWERS:
            return _ANSWERS[func](*args, **kwargs or {})
        if func is torch.device:
            return func(*args, **kwargs or {})
        if func is torch.as_tensor and isinstance(args[0], SimpleNamespace):
            interface = args[0].__cuda_array_interface__
            memory = (ctypes.c_char * interface["shape"][0]).from_address(interface["data"][0])
            return torch.frombuffer(memory, dtype=torch.uint8)
        keywords = {name: _to_cpu(value) for name, value in (kwargs or {}).items()}
        if isinstance(keywords.get("device"), int):
            keywords["device"] = "cpu"
        result = func(*tree_map(_to_cpu, args), **keywords)
        if _emulator and func in _UNINITIALISED:
            # An output that a kernel skips cannot then be right by luck.
            torch.empty(0, dtype=torch.uint8).set_(result.untyped_storage()).fill_(0xFF)
        return result


def _stream_of(handle: int, *_: object, **__: object) -> SimpleNamespace:
    return SimpleNamespace(cuda_stream=handle, synchronize=lambda: None, __cuda_stream__=lambda: (0, handle))


@contextlib.contextmanager
def _on_stream(stream: SimpleNamespace) -> Iterator[None]:
    _streams.append(stream.cuda_stream)
    try:
        yield
    finally:
        _streams.pop()


def _start_cuda() -> NoReturn:
    raise RuntimeError(NEEDS_A_GPU)


def has_faulted() -> bool:
    """Whether the emulator has found a fault, which says more than the exception that it caused."""
    return bool(_emulator) and _emulator[0].cuStreamSynchronize(None) != 0


def pose_as(card: Message, emulates: bool = False) -> None:
    """With `emulates`, the driver is the emulator, and its kernels may use any tensor whose address is taken."""
    limits = card["limits"]
    major, minor = divmod(limits["sm"], 10)
    properties = SimpleNamespace(
        name=f"NVIDIA {card['name']}",
        major=major,
        minor=minor,
        warp_size=32,
        multi_processor_count=card["sm_count"],
        L2_cache_size=card["l2_bytes"],
        max_threads_per_multi_processor=limits["threads_per_sm"],
        regs_per_multiprocessor=limits["registers_per_sm"],
        shared_memory_per_block_optin=limits["shared_bytes_per_block"],
        shared_memory_per_multiprocessor=limits["shared_bytes_per_sm"],
    )
    facts = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": properties.name,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "device": contextlib.nullcontext(),
        **dict.fromkeys(("init", "set_device", "synchronize", "empty_cache", "manual_seed", "manual_seed_all")),
    }
    for name, fact in facts.items():
        setattr(torch.cuda, name, lambda *_, fact=fact, **__: fact)
    vars(torch.cuda).update(
        ExternalStream=_stream_of,
        stream=_on_stream,
        current_stream=lambda *_, **__: _stream_of(_streams[-1]),
        default_stream=lambda *_, **__: _stream_of(0),
    )
    vars(torch._C).update(_cuda_getCurrentRawStream=lambda _: _streams[-1], _cuda_init=_start_cuda)
    # TVM FFI, which CuTe DSL calls kernels through, would ask for a tensor's device in C++.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    with contextlib.suppress(AttributeError):
        del torch.Tensor.__dlpack_c_exchange_api__
    vars(torch.utils.dlpack).update(to_dlpack=torch.Tensor.__dlpack__)
    vars(torch).update(set_default_device=lambda _: None)
    if emulates:
        _emulator.append(ctypes.CDLL("libcuda.so.1"))
    torch._C._push_on_torch_function_stack(_OnTheCpu())
    # The mode is off while it handles a call, and a backward pass runs inside one.
    backward: Callable[..., Any] = torch.autograd.function.BackwardCFunction.apply

    def posing_backward(*arguments: Any) -> Any:  # noqa: ANN401
        with _OnTheCpu():
            return backward(*arguments)

    torch.autograd.function.BackwardCFunction.apply = posing_backward  # type: ignore[method-assign]
