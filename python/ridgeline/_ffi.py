"""tvm-ffi, imported without starting CUDA. The other modules take it from here.

Its import calls `torch.cuda.is_available()`, which initialises the driver, and a process forked after that cannot use
CUDA. It needs to know only whether PyTorch was built with CUDA, so that is the answer it gets.
"""

from contextlib import ExitStack
from importlib.util import find_spec
from unittest.mock import patch

with ExitStack() as _stack:
    if find_spec("torch"):
        import torch

        _stack.enter_context(patch.object(torch.cuda, "is_available", torch.backends.cuda.is_built))
    import tvm_ffi

__all__ = ["tvm_ffi"]
