"""Before vLLM is imported: makes the build look installed and, without a Hopper GPU, the CPU look like one."""

import ctypes
import os
import sys
from pathlib import Path

import tomllib

import ridgeline

HERE = Path(__file__).parent


def prepare(folder, on_cpu):
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    groups = project["entry-points"]
    os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1")
    if on_cpu:
        groups["vllm.platform_plugins"] = {"hopper_on_cpu": "environment:platform_plugin"}
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", GLOO_SOCKET_IFNAME="lo")

    record = folder / "ridgeline-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: ridgeline\nVersion: 0\n")
    lines = [line for group, points in groups.items() for line in (f"[{group}]", *map(" = ".join, points.items()))]
    (record / "entry_points.txt").write_text("\n".join(lines))
    paths = [str(folder), str(HERE), str(HERE.parent / "python"), str(HERE.parents[1] / "benchmarks")]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")])


def platform_plugin():
    """vLLM's CUDA selector is in a module that links the driver. The emulator lets it load, if lazily."""
    ctypes.CDLL(str(Path(ridgeline.__file__).parent / "lib" / ".." / "emulator" / "libcuda.so.1"))
    sys.setdlopenflags(os.RTLD_LAZY)
    return "hopper_on_cpu.HopperOnCpu"
