"""Triton, through a driver of our own."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import triton
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler.errors import CompilationError
from triton.errors import TritonError
from triton.runtime.autotuner import Autotuner

from ..._errors import Error
from ..._workbench import Message, ask, reason_of
from . import kernel

_WARP_THREADS = 32
_MAX_THREADS = 1024
_BYTES_PER_SPILL = 4
_ENOUGH_STAGES = 4
_TWO_WARPGROUPS = 8


def _no_autotuning(*_: object, **__: object) -> NoReturn:
    raise Error("only a GPU can tell which config Triton's autotuner takes")


def _take_first_configs(driver: CudaDriver) -> None:
    """All configs then tie. Triton must not store those times, or a GPU's autotuner would believe them."""
    run = Autotuner.run

    def run_unstored(tuner: Autotuner, *arguments: object, **keywords: object) -> Any:  # noqa: ANN401
        tuner.cache_results = False
        return run(tuner, *arguments, **keywords)

    Autotuner.run = run_unstored
    driver.get_benchmarker = lambda: lambda *_, **__: [1.0] * 3


def _hints(metadata: Any, ptx: str, shared_bytes: int) -> dict[str, str]:  # noqa: ANN401
    stages, has_roles = max(metadata.num_stages, 1), "setmaxnreg" in ptx
    hints = {}
    if metadata.shared // stages * (stages + 1) <= shared_bytes and stages < _ENOUGH_STAGES:
        hints["num_stages"] = f"num_stages={stages + 1}, which should fit"
    if metadata.num_warps < _TWO_WARPGROUPS and not has_roles:
        hints["num_warps"] = f"num_warps={_TWO_WARPGROUPS}, for a second warpgroup"
    if "cp.async.bulk.tensor" not in ptx:
        hints["descriptors"] = "tensor descriptors in place of pointers, so that TMA loads the tiles"
    if not has_roles:
        hints["warp_specialize"] = "tl.range(..., warp_specialize=True); on Hopper, with tl.make_tensor_descriptor"
    return hints


def record(card: Message, emulator: str, launches: list[Message]) -> None:
    limits = card["limits"]
    ptx_by_hash: dict[str, str] = {}

    def note_ptx(module: object, function: object, name: str, files: Mapping[str, str], digest: str) -> None:
        ptx_by_hash[digest] = next(Path(path).read_text() for file, path in files.items() if file.endswith(".ptx"))

    def load_binary(name: str, cubin: bytes, *_: object) -> tuple[object, bytes, int, int, int]:
        """The cubin stands for the function."""
        used = ask("read_cubin", {"symbol": name, "cubin": cubin.hex(), "sm": limits["sm"]})
        return name, cubin, used["registers"], used["stack_bytes"] // _BYTES_PER_SPILL, _MAX_THREADS

    def make_launcher(source: object, metadata: Any) -> Callable[..., None]:  # noqa: ANN401
        def launch(x: int, y: int, z: int, stream: int, cubin: bytes, *_: object) -> None:
            grid, block = (x * metadata.num_ctas, y, z), (metadata.num_warps * _WARP_THREADS, 1, 1)
            if x * y * z > 0:
                name, ptx = metadata.name, ptx_by_hash[metadata.hash]
                hints = _hints(metadata, ptx, limits["shared_bytes_per_block"])
                launches.append(kernel(name, name, cubin, grid, block, metadata.shared, ptx, hints))

        return launch

    properties = {
        "max_shared_mem": limits["shared_bytes_per_block"],
        "max_num_regs": limits["registers_per_sm"],
        "multiprocessor_count": card["sm_count"],
        "warpSize": _WARP_THREADS,
    }
    driver = CudaDriver.__new__(CudaDriver)
    super(CudaDriver, driver).__init__()
    driver.launcher_cls = make_launcher
    driver.get_benchmarker = lambda: _no_autotuning
    if not card.get("is_measured"):
        _take_first_configs(driver)
    driver.utils = SimpleNamespace(
        load_binary=load_binary, unload_module=lambda _: None, get_device_properties=lambda _: properties
    )
    triton.knobs.runtime.kernel_load_end_hook.add(note_ptx)
    triton.runtime.driver.set_active(driver)


def emulate(card: Message, driver_folder: str) -> None:
    triton.knobs.nvidia.libcuda_path = driver_folder
    driver = CudaDriver()
    _take_first_configs(driver)
    triton.runtime.driver.set_active(driver)


def summary(error: BaseException) -> str | None:
    if not isinstance(error, TritonError):
        return None
    # The innermost error has the cause. Each of the others repeats the source around a call.
    while error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, CompilationError):
        return f"Triton: {' '.join(str(error.error_message).split())}"
    return f"Triton: {reason_of(error)}"


def needs(error: BaseException) -> list[str]:
    """Triton chooses the instructions that a card has."""
    return []
