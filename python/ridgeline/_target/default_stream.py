"""C++ extensions often launch on the default stream. No graph can hold the legacy one, but it can a per-thread one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PER_THREAD = 2  # cudaStreamPerThread
_FLAG = "--default-stream=per-thread"


def redirect_extensions() -> None:
    """For this process and its children. Ninja would not see the flag, so the builds get a folder of their own."""
    flags = os.environ.get("NVCC_APPEND_FLAGS", "")
    if _FLAG not in flags:
        usual = os.environ.get("TORCH_EXTENSIONS_DIR", "~/.cache/torch_extensions")
        folder = Path(usual).expanduser() / f"per-thread-{sys.implementation.cache_tag}"
        os.environ.update(NVCC_APPEND_FLAGS=f"{flags} {_FLAG}", TORCH_EXTENSIONS_DIR=str(folder))


@contextmanager
def current(handle: int, is_emulated: bool) -> Iterator[None]:
    """Work inside is ordered as if it were on that stream, whether it uses PyTorch's current one or the default."""
    import torch

    given = torch.cuda.ExternalStream(handle)
    if is_emulated or "torch.utils.cpp_extension" not in sys.modules:
        with torch.cuda.stream(given):
            yield
        return
    default = torch.cuda.ExternalStream(_PER_THREAD)
    # PyTorch's events ask whether its current stream is being captured. That is an error for the legacy stream once the
    # per-thread one has joined a capture, so the waits belong inside.
    with torch.cuda.stream(default):
        default.wait_stream(given)
        try:
            yield
        finally:
            given.wait_stream(default)
