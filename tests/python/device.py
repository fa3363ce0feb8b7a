"""Where the tests' tensors go: on a Hopper GPU if there is one, and otherwise on the CPU, for the emulator."""

import os
import subprocess
import sys

# A process that has asked keeps NVIDIA's driver loaded, and the emulator could then not take its place.
_PROBE = "import ctypes; ctypes.CDLL('libcuda.so.1'); import torch; assert torch.cuda.get_device_capability() == (9, 0)"

ON_GPU = (
    "RIDGELINE_PTX" not in os.environ
    and subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, check=False).returncode == 0
)
DEVICE = "cuda" if ON_GPU else "cpu"

if not ON_GPU:
    import emulated

    emulated.install()
