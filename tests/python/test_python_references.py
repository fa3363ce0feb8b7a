"""A spec whose reference is NumPy or PyTorch, through `ridgeline check`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import ridgeline

COMMAND = Path(ridgeline.__file__).parents[2] / "bin/ridgeline"
KERNEL = """#include <cuda_bf16.h>
__global__ void k(const __nv_bfloat16* a, const long long* ids, float scale,
                  __nv_bfloat16* b, long long* big, float* sum) {
  const int i = threadIdx.x;
  b[i % 8 * 4 + i / 8] = scale * float(a[i]);
  big[i] = ids[i] + (1LL << 60);
  sum[i] += float(a[i]);
}"""
SPEC = """format = 1
source = "k.cu"
problem = {{ scale = 0.3 }}
launch = [{{ kernel = "k", grid = [1], block = [32], args = ["a", "ids", "f32(scale)", "b", "big", "sum"] }}]
reference.{library} = '''{code}'''
[buffers]
a = {{ type = "bf16", shape = [4, 8], role = "in" }}
ids = {{ type = "i64", shape = [32], role = "in" }}
b = {{ type = "bf16", shape = [8, 4], role = "out" }}
big = {{ type = "i64", shape = [32], role = "{role}" }}
sum = {{ type = "f32", shape = [32], role = "{role_of_sum}" }}
"""
RIGHT = "b = scale * a.T\nbig = ids + 2**60\nsum += a.flatten()"


@pytest.fixture
def check(tmp_path):
    def run(code, library="numpy", lone=False, python=sys.executable):
        roles = {"role": "scratch", "role_of_sum": "scratch"} if lone else {"role": "out", "role_of_sum": "inout"}
        (tmp_path / "k.cu").write_text(KERNEL)
        (tmp_path / "k.toml").write_text(SPEC.format(library=library, code=code, **roles))
        return subprocess.run(
            [COMMAND, "check", "k.toml", "--schedules", "1"],
            cwd=tmp_path,
            env=os.environ | {"RIDGELINE_PYTHON": python},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_statements_give_every_output(check, library):
    result = check(RIGHT, library)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "against the reference" in result.stdout


def test_a_lone_output_may_be_an_expression(check):
    assert check("scale * a.T", lone=True).returncode == 0


@pytest.mark.parametrize(("old", "new"), [("scale *", "2 * scale *"), ("2**60", "2**60 + 1"), ("+=", "-=")])
def test_a_kernel_that_differs_is_wrong(check, old, new):
    result = check(RIGHT.replace(old, new))
    assert result.returncode == 1
    assert "WRONG" in result.stdout


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (RIGHT.replace("ids", "idz"), "NameError: name 'idz' is not defined (in its line 2)"),
        ("b = (", "SyntaxError"),
        ("b = a.T", "it gives no value to big"),
        (RIGHT.replace(".T", ""), "its shape is [4, 8], and that of b is [8, 4]"),
        (RIGHT.replace("2**60", "0.5"), "cannot be converted to i64"),
        (RIGHT.replace("scale", "1j"), "complex128"),
        ("import absent_module", "set RIDGELINE_PYTHON"),
    ],
)
def test_a_mistake_is_the_references(check, code, words):
    result = check(code)
    assert result.returncode == 2
    assert "the reference failed: k.toml:5: " in result.stderr
    assert words in result.stderr


def test_a_missing_python_is_named(check):
    assert "cannot start absent-python" in check(RIGHT, python="absent-python").stderr


def test_an_extension_finds_the_headers_of_pytorch(tmp_path):
    (tmp_path / "k.cu").write_text("""#include <c10/util/Half.h>
__global__ void k(c10::Half* x) { x[threadIdx.x] = float(x[threadIdx.x]) * 2; }""")
    (tmp_path / "k.toml").write_text("""format = 1
source = "k.cu"
buffers.x = { type = "f16", shape = [32], role = "inout" }
launch = [{ kernel = "k", grid = [1], block = [32], args = ["x"] }]
reference.numpy = "2 * x"
""")

    def check(python):
        environment = os.environ | {"RIDGELINE_PYTHON": python}
        return subprocess.run(
            [COMMAND, "check", "k.toml"], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    found = check(sys.executable)
    assert found.returncode == 0, found.stdout + found.stderr
    assert "c10/util/Half.h" in check("false").stdout
