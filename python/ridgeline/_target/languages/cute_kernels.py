"""CuTe DSL. Its compiled host code runs as it is, on stand-ins for the CUDA calls that it makes."""

import ctypes
import os
import re
import shutil
import struct
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cutlass.utils
from cutlass.base_dsl.common import DSLBaseError, DSLCudaRuntimeError
from cutlass.base_dsl.compiler import Compiler
from cutlass.cutlass_dsl import CuTeDSL
from cutlass.cutlass_dsl.cuda_jit_executor import CudaDialectJitCompiledFunction, CudaDialectJitModule

from ..._workbench import Message, plain
from . import kernel

_Address = ctypes.c_void_p
_Integer = ctypes.POINTER(ctypes.c_int)
_LoadToDevice = ctypes.CFUNCTYPE(ctypes.c_int, _Address, ctypes.c_int)
_MAX_SHARED_PER_BLOCK = 97  # cudaDevAttrMaxSharedMemoryPerBlockOptin
_FEATURES = {"tcgen05": "tcgen05", "warpgroup": "wgmma"}
_alive: list[object] = []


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


def _function(*parameters: type) -> Callable[[Callable[..., int | None]], Any]:
    """Makes a C function that returns a status, which is success unless one is given."""

    def make(function: Callable[..., int | None]) -> object:
        _alive.append(ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(lambda *arguments: function(*arguments) or 0))
        return _alive[-1]

    return make


def _answering(answer: int) -> object:
    return _function(_Integer)(lambda value: value.__setitem__(0, answer))


_ignore = _function()(lambda: None)


@_function(ctypes.POINTER(_Address), ctypes.CFUNCTYPE(ctypes.c_int, _Address), _LoadToDevice)
def _load_once(library: Any, load: Callable[..., int], load_to_device: Callable[..., int]) -> int:  # noqa: ANN401
    """Code that is called through TVM FFI loads its own kernels."""
    return 0 if library[0] else load(library) or load_to_device(library, 0)


def _tvm_ffi_function(compiled: Any) -> object:  # noqa: ANN401
    if compiled.engine is None:
        return None
    # An engine's function takes the addresses of its arguments and of its result.
    packed = ctypes.CFUNCTYPE(None, _Address)(compiled.engine.raw_lookup(f"__tvm_ffi_{compiled.function_name}"))

    @_function(_Address, _Address, ctypes.c_int, _Address)
    def call(*arguments: int | None) -> int:
        status = ctypes.c_int()
        values = [*map(_Address, arguments), status]
        packed((_Address * len(values))(*map(ctypes.addressof, values)))
        return status.value

    address = ctypes.cast(call, _Address).value
    return sys.modules["tvm_ffi"].Function.__from_extern_c__(address, keep_alive_object=compiled.engine)


def _install(card: Message, stand_ins: Callable[[], dict[str, Any]]) -> None:
    """`stand_ins` is called after each compilation, for the C functions that its host code is to call."""
    jit = Compiler.jit

    @_function(_Integer, ctypes.c_int)
    def device_attribute(value: Any, attribute: int) -> None:  # noqa: ANN401
        value[0] = card["limits"]["shared_bytes_per_block"] if attribute == _MAX_SHARED_PER_BLOCK else 0

    common = {
        "_cudaGetDevice": _answering(0),
        "_cudaDeviceGetAttribute": device_attribute,
        "cuda_dialect_init_library_once": _load_once,
        "cuda_dialect_unload_library_once": _ignore,
    }

    def jit_on_stand_ins(compiler: Any, *arguments: object, **keywords: object) -> Any:  # noqa: ANN401
        # For TVM FFI the language would make another kind of engine, which takes no stand-ins.
        compiler._jit_engine_factory = None
        if provider := sys.modules.get("cutlass.cutlass_dsl.tvm_ffi_provider"):
            provider.TVMFFIJitCompiledFunctionBase._create_tvm_ffi_function = _tvm_ffi_function
        engine = jit(compiler, *arguments, **keywords)
        for name, function in (common | stand_ins()).items():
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


def _recording(ptx: str, launches: list[Message]) -> dict[str, Any]:
    kernels: list[tuple[str, bytes]] = []

    @_function(ctypes.POINTER(_Address), _Address)
    def load(library: Any, fatbin: int) -> None:  # noqa: ANN401
        library[0] = fatbin

    @_function(ctypes.POINTER(_Address), _Address, ctypes.c_char_p)
    def find(handle: Any, library: int, name: bytes) -> None:  # noqa: ANN401
        kernels.append((name.decode(), _cubin_in(library)))
        handle[0] = len(kernels)

    @_function(ctypes.POINTER(_LaunchConfig), _Address)
    def launch(pointer: Any, handle: int) -> None:  # noqa: ANN401
        (symbol, cubin), config = kernels[handle - 1], pointer[0]
        # The symbol goes on to spell out every argument.
        name = re.split(r"_(?:[a-z_0-9]*[A-Z]|tensor|ptr|\d+$)", symbol.removeprefix("kernel_cutlass_"))[0]
        launches.append(kernel(name, symbol, cubin, config.grid, config.block, config.shared_bytes, ptx))

    return {
        "_cudaLibraryLoadData": load,
        "_cudaLibraryGetKernel": find,
        "_cudaLaunchKernelEx": launch,
        "_cuKernelGetAttribute": _answering(0),
        "_cudaOccupancyMaxActiveBlocksPerMultiprocessor": _answering(1),
        "_cudaFuncSetAttribute": _ignore,
        "_cudaKernelSetAttributeForDevice": _ignore,
    }


def _keep_ptx(folder: Path, kept: list[str]) -> None:
    """Adds each compilation's PTX to `kept`. `folder` exists only during one."""
    dsl, compile_module = CuTeDSL._get_dsl(), Compiler.compile
    dsl.envar.keep_ptx, dsl.envar.dump_dir = True, str(folder)

    def compile_and_keep(*arguments: object, **keywords: object) -> object:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            module = compile_module(*arguments, **keywords)
            dump = Path(dsl.compile_options.full_ptx_path)
            kept.append(dump.read_text().rstrip("\0") if dump.is_file() else "")
            return module
        finally:
            shutil.rmtree(folder)

    Compiler.compile = compile_and_keep


def record(card: Message, emulator: str, launches: list[Message]) -> None:
    ptx = [""]
    if folder := os.environ.get("RIDGELINE_PTX"):  # Only the emulator needs PTX, which turns the language's cache off.
        _keep_ptx(Path(folder, f"cute-{os.getpid()}"), ptx)
    _install(card, lambda: _recording(ptx[-1], launches))


def emulate(card: Message, driver_folder: str) -> None:
    """The runtime's launch config, attributes and error codes are the driver's too."""
    driver = ctypes.CDLL("libcuda.so.1")  # By a path, it could be a second emulator, which has none of the buffers.

    @_function(_Address, _Address)
    def load(library: int, fatbin: int) -> int:
        return int(driver.cuModuleLoadData(_Address(library), _cubin_in(fatbin)))

    @_function(_Address, ctypes.c_int, ctypes.c_int)
    def set_attribute(function: int, attribute: int, value: int) -> int:
        return int(driver.cuFuncSetAttribute(_Address(function), attribute, value))

    stand_ins = {
        "_cudaLibraryLoadData": load,
        "_cudaLibraryGetKernel": driver.cuLibraryGetKernel,
        "_cudaLaunchKernelEx": driver.cuLaunchKernelEx,
        "_cuKernelGetAttribute": driver.cuKernelGetAttribute,
        "_cudaOccupancyMaxActiveBlocksPerMultiprocessor": driver.cuOccupancyMaxActiveBlocksPerMultiprocessor,
        "_cudaFuncSetAttribute": set_attribute,
        "_cudaKernelSetAttributeForDevice": set_attribute,
    }
    _install(card, lambda: stand_ins)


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
