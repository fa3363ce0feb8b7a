"""Installs the working tree as a user would: from a git URL, into a clean environment, with the toolkit hidden."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.wheel

ROOT = Path(__file__).parents[2]
MAX_WHEEL_BYTES = 30_000_000
PLAN = ("ridgeline", "plan", "mla-decode", "--device", "h100", "--json")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    git = ("git", "--git-dir", folder / "ridgeline.git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    run(*git, "init", "--bare")
    run(*git, "--work-tree", ROOT, "add", "--all", cwd=ROOT)
    run(*git, "--work-tree", ROOT, "commit", "--no-gpg-sign", "--no-verify", "--message", "Working tree", cwd=ROOT)
    # A shell that is set up for the emulator must build the same wheel.
    variables = {**os.environ, "RIDGELINE_PTX": str(folder / "ptx")}
    url = f"git+{(folder / 'ridgeline.git').as_uri()}"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", url, cwd=folder, env=variables)
    (built,) = folder.glob("*.whl")
    return built


class Environment:
    def __init__(self, folder, *requirements):
        self.folder = folder
        run(sys.executable, "-m", "venv", folder / "a venv")
        run(folder / "a venv/bin/python", "-I", "-m", "pip", "install", *requirements)
        (self.package,) = folder.glob("a venv/lib/*/site-packages/ridgeline")
        self.variables = {"PATH": f"{folder}/a venv/bin", "HOME": str(folder), "CUDA_HOME": f"{folder}/no-toolkit"}

    def run(self, *command):
        return run(*command, cwd=self.folder, env=self.variables)

    def compiled_tilings(self):
        return [tiling for tiling in json.loads(self.run(*PLAN))["tilings"] if tiling.get("registers")]


def test_one_small_wheel_fits_every_python_and_pytorch(wheel, tmp_path):
    assert "-py3-none-linux_" in wheel.name
    assert wheel.stat().st_size < MAX_WHEEL_BYTES
    with zipfile.ZipFile(wheel) as archive:
        binding = archive.extract("ridgeline/lib/libridgeline_binding.so", tmp_path)
        assert "ridgeline/py.typed" in archive.namelist()
    linked = run("readelf", "--dynamic", binding)
    assert "libc.so" in linked
    assert not [name for name in ("libtorch", "libc10", "libpython", "libcuda") if name in linked]


def test_it_needs_no_toolkit_gpu_or_pytorch(wheel, tmp_path):
    environment = Environment(tmp_path, wheel)
    assert environment.compiled_tilings()
    environment.run("python", "-c", "import ridgeline")
    plugins = "from importlib.metadata import entry_points; print(*entry_points(group='vllm.general_plugins').names)"
    assert environment.run("python", "-c", f"{plugins}; import ridgeline.vllm") == "ridgeline\n"

    environment.run("ridgeline", "new", str(tmp_path / "mine"), "--language", "triton")
    command = ["ridgeline", "plan", str(tmp_path / "mine.py")]
    result = subprocess.run(command, env=environment.variables, capture_output=True, text=True, check=False)
    assert "pip install torch" in result.stderr


def test_the_jit_extra_compiles_what_is_not_shipped(wheel, tmp_path):
    environment = Environment(tmp_path, f"{wheel}[jit]")
    shutil.rmtree(environment.package / "share/ridgeline/cubins")
    assert environment.compiled_tilings()
    assert "no race" in environment.run("ridgeline", "check", "merge-states")

    shutil.rmtree(environment.package.parent / "nvidia")
    result = subprocess.run(PLAN, env=environment.variables, capture_output=True, text=True, check=False)
    assert "ridgeline[jit]" in result.stdout + result.stderr
