"""The oldest and the newest releases of what Ridgeline works with, each installed from PyPI into a folder."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.releases

HERE = Path(__file__).parent
NEWEST_TRANSFORMERS = "5.27.1"  # The other tests have the oldest.
# NVRTC's version, and the packages.
TOOLKITS = {
    "oldest": ("13.0", "cuda-toolkit[nvrtc,cudart,cccl,crt]==13.0.0"),
    "of PyTorch 2.16": ("13.2", "cuda-toolkit[nvrtc,cudart]==13.2.2 nvidia-cuda-cccl==13.3.5.0.6"),
    "newest": ("13.5", "cuda-toolkit[nvrtc,cudart,cccl,crt]==13.5.1"),
}
TARGETS = {
    "narrow decode": ["mla-decode"],
    "wide decode in fp8": ["mla-decode", "--heads", "128", "--cache", "fp8"],
    "sparse": ["mla-sparse"],
    "gemm": ["gemm"],
    "4-bit gemm": ["gemm", "--m", "8", "--dtype", "int4"],
    "a user's kernel in CuTe": [HERE / "specs" / "cute_transpose.toml"],
}


def python(*arguments, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, *requirements):
    python("-m", "pip", "install", "--no-compile", "--target", folder, *requirements)


@pytest.fixture(scope="module", params=TOOLKITS)
def toolkit(request, tmp_path_factory):
    version, requirements = TOOLKITS[request.param]
    folder = tmp_path_factory.mktemp("toolkit")
    install(folder, *requirements.split())
    return version, folder / "nvidia" / "cu13"


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_compile_without_a_flaw(toolkit, target, tmp_path):
    version, home = toolkit
    # Shipped kernels have no PTX, so asking for it has them compiled again. It also names the compiler.
    command = ("-m", "ridgeline", "plan", *TARGETS[target], "--device", "h100", "--json")
    tiling = json.loads(python(*command, CUDA_HOME=home, RIDGELINE_PTX=tmp_path))["tiling"]
    assert (tiling["valid"], tiling["flaws"]) == (True, [])
    assert {re.search(r"release (\d+\.\d+)", file.read_text())[1] for file in tmp_path.glob("*.ptx")} == {version}


def test_absorb_with_the_newest_transformers(tmp_path):
    install(tmp_path, f"transformers=={NEWEST_TRANSFORMERS}")
    path = f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"
    assert NEWEST_TRANSFORMERS in python("-c", "import transformers; print(transformers.__version__)", PYTHONPATH=path)
    python("-m", "pytest", HERE / "test_hf.py", PYTHONPATH=path)
