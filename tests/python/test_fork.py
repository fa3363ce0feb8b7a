"""Engines import their kernels and then fork their workers, which can use CUDA only if the parent has not."""

import os
import subprocess
import sys

import pytest

from device import ON_GPU

PROGRAM = """
import ctypes, os, sys, torch
{before}
if os.fork() == 0:
    os._exit(ctypes.CDLL("libcuda.so.1").cuInit(0))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
IMPORTS = "from ridgeline import *; from ridgeline import flash_mla, flash_mla_2025, int4, vllm"
NOT_INITIALIZED = 3


@pytest.mark.parametrize(
    ("before", "status"), [(IMPORTS, 0), ("torch.cuda.is_available()", NOT_INITIALIZED)], ids=["imports", "control"]
)
def test_a_child_can_start_cuda(before, status):
    environment = dict(os.environ)
    if not ON_GPU:
        from emulated import FOLDER

        environment["LD_LIBRARY_PATH"] = str(FOLDER)
    command = [sys.executable, "-c", PROGRAM.format(before=before)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
