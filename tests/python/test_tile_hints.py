"""What `explain` learns of a compiled tile kernel. Each case has a process of its own, in which the CPU poses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import ridgeline

POSING = """
import json, sys, torch
from ridgeline._target import languages, posing
limits = dict(sm=int(sys.argv[1]), threads_per_sm=2048, registers_per_sm=65536, shared_bytes_per_block=232448)
card = dict(name="card", sm_count=132, l2_bytes=1, limits=limits | dict(shared_bytes_per_sm=233472))
posing.pose_as(card)
launches = languages.record(card, sys.argv[2])
import kernels
print(json.dumps([[launch["symbol"], sorted(launch["hints"])] for launch in launches]))
"""
TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def by_pointers(a, c, k):
    tile, sums = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in range(k):
        sums += tl.dot(tl.load(a + step * 4096 + tile), tl.load(a + tile).T)
    tl.store(c + tile, sums)

@triton.jit
def by_descriptors(x, k, roles: tl.constexpr):
    a = tl.make_tensor_descriptor(x, [512, 512], [512, 1], [128, 64])
    b = tl.make_tensor_descriptor(x + 512, [511, 512], [512, 1], [128, 64])
    c = tl.make_tensor_descriptor(x, [512, 512], [512, 1], [128, 128])
    sums = tl.zeros((128, 128), tl.float32)
    for step in tl.range(k, warp_specialize=roles):
        sums = tl.dot(a.load([0, 64 * step]), b.load([0, 64 * step]).T, sums)
    c.store([0, 0], sums.to(tl.float16))

x = torch.zeros(512, 512, dtype=torch.half, device="cuda")
by_pointers[(1,)](x, x, 7, num_stages=2)
by_descriptors[(1,)](x, 7, False, num_stages=4, num_warps=8)
by_descriptors[(1,)](x, 7, True, num_stages=4)
"""
CUTILE = """
import torch, cuda.tile as ct

@ct.kernel
def plain(x, y): ct.store(y, (0,), ct.load(x, (0,), (64,)))

@ct.kernel(occupancy=2, num_ctas=1)
def hinted(x, y): ct.store(y, (0,), ct.load(x, (0,), (64,), latency=10))

x = torch.zeros(64, device="cuda")
for kernel in (plain, hinted):
    ct.launch(None, (1,), kernel, (x, x.clone()))
"""
CUTILE_WITH_A_TUPLE = """
@ct.kernel
def paired(pair): ct.store(pair[1], (0,), ct.load(pair[0], (0,), (64,)))

ct.launch(None, (1,), paired, ((x, x.clone()),))
"""


def launches_of(source, sm, folder):
    (folder / "kernels.py").write_text(source)
    emulator = Path(ridgeline.__file__).parents[2] / "emulator/libcuda.so.1"
    prelude = f"import sys; sys.path.insert(0, {str(folder)!r})"
    words = [sys.executable, "-c", prelude + POSING, str(sm), emulator]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def hints_of(source, sm, folder):
    return [hints for _, hints in launches_of(source, sm, folder)]


def test_triton(tmp_path):
    pytest.importorskip("triton")
    everything = ["descriptors", "num_stages", "num_warps", "warp_specialize"]
    assert hints_of(TRITON, 90, tmp_path) == [everything, ["warp_specialize"], []]


def test_cutile(tmp_path):
    pytest.importorskip("cuda.tile")
    everything = ["latency", "num_ctas", "num_worker_warps", "occupancy"]
    assert hints_of(CUTILE, 100, tmp_path) == [everything, ["num_worker_warps"]]


def test_cutile_needs_no_gpu_where_a_driver_is_installed(tmp_path):
    pytest.importorskip("cuda.tile")
    (tmp_path / "driver.c").write_text("""
static int no_device(void) { return 100; }
int cuGetProcAddress_v2(const char* name, void** function) { *function = no_device; return 0; }
""")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "driver.c"], cwd=tmp_path, check=True)
    assert len(launches_of(f"import ctypes; ctypes.CDLL('{tmp_path}/a.out'){CUTILE}", 100, tmp_path)) == 2


def test_cutile_symbols_name_the_calling_convention_of_a_real_launch(tmp_path):
    """Stall samples are matched to a cubin by its symbol."""
    pytest.importorskip("cuda.tile")
    launches = launches_of(CUTILE + CUTILE_WITH_A_TUPLE, 100, tmp_path)
    assert [symbol.split("_")[1] for symbol, _ in launches] == ["Kt1", "Kt1", "Kt2"]
