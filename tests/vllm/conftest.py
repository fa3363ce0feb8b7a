"""Tests against the installed vLLM: on a Hopper GPU, and otherwise on the CPU and the emulator."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import environment

# Asking in this process would start CUDA before vLLM forks, and before the environment is prepared.
PROBE = "import torch; assert torch.cuda.get_device_capability() == (9, 0); print(torch.cuda.device_count())"


def pytest_configure(config):
    config.gpus = int(subprocess.run([sys.executable, "-c", PROBE], capture_output=True, check=False).stdout or 0)
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    environment.prepare(Path(folder.name), on_cpu=not config.gpus)


def pytest_runtest_setup(item):
    if (marker := item.get_closest_marker("gpu")) and item.config.gpus < marker.kwargs.get("count", 1):
        pytest.skip(f"needs {marker.kwargs.get('count', 1)} Hopper GPU(s)")
