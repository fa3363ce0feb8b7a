"""CuTe DSL. Its compiled host code runs as it is, on stand-ins for the CUDA calls that it makes."""

import ctypes
import os
import re
import struct
import traceback
from collections.abc import Callable
from typing import Any

import cutlass.utils
from cutlass.base_dsl.common import DSLBaseError, DSLCudaRuntimeError
from cutlass.base_dsl.compiler import Compiler
from cutlass.cutlass_dsl import CuTeDSL
from cutlass.cutlass_dsl.cuda_jit_executor import CudaDialectJitCompiledFunction, CudaDialectJitModule

from ..._workbench import Message
from ..errors import plain
from . import kernel

_Address = ctypes.c_void_p
_Integer = ctypes.POINTER(ctypes.c_int)
_MAX_SHARED_PER_BLOCK = 97  # cudaDevAttrMaxSharedMemoryPerBlockOptin
_FEATURES = {"tcgen05": "tcgen05", "warpgroup": "wgmma"}
_stand_ins: dict[str, Any] = {}


class _LaunchConfig(ctypes.Structure):
    """The start of a cudaLaunchConfig_t."""

    _fields_ = (("grid", ctypes.c_uint * 3), ("block", ctypes.c_uint * 3), ("shared_bytes", ctypes.c_size_t))


def _cubin_in(fatbin: int) -> bytes:
    """A fatbin has a header of 16 bytes, and each of its entries starts with a kind, a header's size and a size."""
    cubin_kind = 2
    at, end = fatbin + 16, fatbin + 16 + struct.unpack("8xQ", ctypes.string_at(fatbin, 16))[0]
    while at < end:
        kind, header_bytes, size = struct.unpack("H2xIQ", ctypes.string_at(at, 16))
        if kind == cubin_kind:
            return ctypes.string_at(at + header_bytes, size)
        at += header_bytes + size
    return b""


def _stand_in(name: str, *parameters: type) -> Callable[[Callable[..., object]], None]:
    """Registers a function that always succeeds."""

    def register(function: Callable[..., object]) -> None:
        def call(*arguments: object) -> int:
            function(*arguments)
            return 0

        _stand_ins[name] = ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(call)

    return register


def _define_stand_ins(card: Message, launches: list[Message]) -> None:
    kernels: list[tuple[str, bytes]] = []

    @_stand_in("_cudaLibraryLoadData", ctypes.POINTER(_Address), _Address)
    def _(library: Any, fatbin: int) -> None:  # noqa: ANN401
        library[0] = fatbin

    @_stand_in("_cudaLibraryGetKernel", ctypes.POINTER(_Address), _Address, ctypes.c_char_p)
    def _(handle: Any, library: int, name: bytes) -> None:  # noqa: ANN401
        kernels.append((name.decode(), _cubin_in(library)))
        handle[0] = len(kernels)

    @_stand_in("_cudaLaunchKernelEx", ctypes.POINTER(_LaunchConfig), _Address)
    def _(pointer: Any, handle: int) -> None:  # noqa: ANN401
        (symbol, cubin), config = kernels[handle - 1], pointer[0]
        # The symbol goes on to spell out every argument.
        name = re.split(r"_(?:[a-z_0-9]*[A-Z]|tensor|ptr|\d+$)", symbol.removeprefix("kernel_cutlass_"))[0]
        launches.append(kernel(name, symbol, cubin, config.grid, config.block, config.shared_bytes))

    @_stand_in("_cudaDeviceGetAttribute", _Integer, ctypes.c_int)
    def _(value: Any, attribute: int) -> None:  # noqa: ANN401
        value[0] = card["limits"]["shared_bytes_per_block"] if attribute == _MAX_SHARED_PER_BLOCK else 0

    for name, answer in {
        "_cudaGetDevice": 0,
        "_cuKernelGetAttribute": 0,
        "_cudaOccupancyMaxActiveBlocksPerMultiprocessor": 1,
    }.items():
        _stand_in(name, _Integer)(lambda value, answer=answer: value.__setitem__(0, answer))
    for name in ("_cudaFuncSetAttribute", "_cudaKernelSetAttributeForDevice"):
        _stand_in(name)(lambda: None)


def record(card: Message, emulator: str, launches: list[Message]) -> None:
    _define_stand_ins(card, launches)
    jit = Compiler.jit

    def jit_on_stand_ins(*arguments: object, **keywords: object) -> Any:  # noqa: ANN401
        engine = jit(*arguments, **keywords)
        for name, function in _stand_ins.items():
            engine.raw_register_runtime(name, ctypes.cast(function, _Address))
        return engine

    answers = {
        "__init__": lambda *_, **__: None,
        "get_max_active_clusters": lambda _, cluster_size, stream=None: card["sm_count"] // cluster_size,
        "get_l2_cache_size_in_bytes": lambda _: card["l2_bytes"],
        "get_device_multiprocessor_count": lambda _: card["sm_count"],
    }
    for name, answer in answers.items():
        setattr(cutlass.utils.HardwareInfo, name, answer)
    Compiler.jit = jit_on_stand_ins
    CudaDialectJitCompiledFunction.num_devices = 1
    CudaDialectJitModule.unload = lambda _: None
    os.environ["CUTE_DSL_ARCH"] = CuTeDSL._get_dsl().envar.arch = card["limits"]["target"]


def summary(error: BaseException) -> str | None:
    if not isinstance(error, DSLBaseError) or isinstance(error, DSLCudaRuntimeError) or "[INTERNAL]" in str(error):
        return None
    return f"CuTe DSL: {' '.join(plain(str(getattr(error, 'message', error))).split())[:300]}"


def needs(error: BaseException) -> list[str]:
    """An atom refuses a card in its own module, which is named for the feature."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames or "arch" not in str(error).lower():
        return []
    return [feature for folder, feature in _FEATURES.items() if f"/nvgpu/{folder}/" in frames[-1].filename]
