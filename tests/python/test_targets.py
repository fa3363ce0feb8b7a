"""A .py file as a target. Without a GPU, the commands that time it run on the emulator."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ridgeline
from device import ON_GPU
from ridgeline import workbench

PROGRAMS = Path(ridgeline.__file__).parents[2] / "bin"
MLA = Path(__file__).parents[2] / "examples/mla"
MODULES = {"triton": "triton", "cute": "cutlass", "cutile": "cuda.tile"}
KERNEL = """import torch, triton, triton.language as tl

@triton.jit
def double(x, y, rows, x_row, x_column, y_row, y_column, width, block: tl.constexpr, masks: tl.constexpr = True):
    row, columns = tl.program_id(0), tl.arange(0, block)
    inside = columns < (width if masks else block)
    tl.store(y + row * y_row + columns * y_column, 2 * tl.load(x + row * x_row + columns * x_column, inside), inside)

def into(x, y, block=32, rows=None, masks=True, kernel=double):
    sizes = {} if block is None else {"block": block}
    kernel[(rows or len(x),)](x, y, len(x), *x.stride(), *y.stride(), x.shape[1], masks=masks, **sizes)
    return y

PROBLEM = {"rows": 3}
def inputs(rows): return torch.randn(rows, 20, device="cuda")
def reference(x): return 2 * x
def launch(x, block=32): return into(x, torch.empty_like(x), block)
"""


def require(language):
    pytest.importorskip(MODULES[language])


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RIDGELINE_PYTHON", sys.executable)
    monkeypatch.delenv("RIDGELINE_PTX", raising=False)
    monkeypatch.chdir(tmp_path)

    def run(verb, more=None, *flags, target="k.py", status=0):
        if more is not None:
            Path(target).write_text(KERNEL + more)
        emulate = [] if ON_GPU or verb in ("plan", "check", "new") else [PROGRAMS / "emulate"]
        words = [*emulate, PROGRAMS / "ridgeline", verb, target, *flags, "--json"]
        done = subprocess.run(words, capture_output=True, text=True, timeout=600, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) | {"stderr": done.stderr}

    return run


# The tileiras that goes with PyTorch's CUDA has no sm_90.
@pytest.mark.parametrize(("language", "card"), [("triton", "h100"), ("cute", "h100"), ("cutile", "b200")])
def test_each_language_is_planned_without_a_gpu(command, language, card):
    require(language)
    command("new", None, "--language", language, target="mine")
    planned = command("plan", None, "--device", card, "--set", "n=5000", target="mine.py")
    assert (planned["flops"], planned["bytes"]) == (10_000, 60_000)
    assert planned["tiling"]["threads"] == 128
    assert 8 <= planned["tiling"]["registers"] <= 64


@pytest.mark.gpu
@pytest.mark.parametrize("language", MODULES)
def test_each_language_runs_and_is_tuned_and_explained(command, language):
    require(language)
    command("new", None, "--language", language, target="mine")
    ran = command("run", target="mine.py")
    assert ran["error"] < 1e-6
    assert ran["reference_us"] > 0
    assert not any(trial["reason"] for trial in command("tune", None, "--budget", "3", target="mine.py")["trials"])
    assert command("explain", target="mine.py")["kernels"][0]["name"] == "scale_add"


def test_cute_gives_its_dynamic_shared_memory_and_the_feature_that_it_needs(command):
    cute_start(command)
    start = Path("mine.py").read_text()
    Path("mine.py").write_text(start.replace("stream=stream", "smem=100 * 1024, stream=stream"))
    assert command("plan", None, "--device", "h100", target="mine.py")["tiling"]["blocks_per_sm"] == 2

    atom = """tcgen05 = cute.nvgpu.tcgen05
    major = tcgen05.OperandMajorMode.K
    tcgen05.MmaF16BF16Op(
        cutlass.Float16, cutlass.Float32, (128, 128, 16), tcgen05.CtaGroup.ONE, tcgen05.OperandSource.SMEM, major, major
    )
    blocks ="""
    Path("mine.py").write_text(start.replace("blocks =", atom))
    assert "needs tcgen05" in command("run", None, "--log", "log.md", target="mine.py", status=3)["reason"]
    assert "needs tcgen05" in Path("log.md").read_text()


def cute_start(command, *edits):
    require("cute")
    command("new", None, "--language", "cute", target="mine")
    source = Path("mine.py").read_text()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    Path("mine.py").write_text(source)


THROUGH_TVM_FFI = [
    ("from_dlpack(tensor)", "from_dlpack(tensor, enable_tvm_ffi=True)"),
    ("*arguments, threads, items)", '*arguments, threads, items, options="--enable-tvm-ffi")'),
    ("(*arguments)", "(x, y, out, *arguments[3:])"),
]


@pytest.mark.parametrize("edits", [[], THROUGH_TVM_FFI], ids=["plain", "through TVM FFI"])
def test_cute_is_checked(command, edits):
    cute_start(command, *edits)
    assert command("check", None, "--set", "n=1001", "--schedules", "1", target="mine.py")["error"] < 1e-6


def test_a_fault_in_cute_has_its_python_line(command):
    cute_start(command, ("i < cute.size(x)", "i <= cute.size(x)"))
    assert "mine.py:21" in command("check", None, "--set", "n=1001", target="mine.py", status=1)["reason"]


def check_mla(command, version, problem, status=0):
    flags = [word for name, value in problem.items() for word in ("--set", f"{name}={value}")]
    return command("check", None, *flags, "--schedules", "1", target=version, status=status)


# Two blocks of rows and a ring that wraps; then splits with no tile, and with no token that the first rows may see.
@pytest.mark.parametrize(
    "problem",
    [{"batch": 2, "tokens": 400, "q_len": 5, "splits": 1}, {"batch": 1, "tokens": 66, "q_len": 4, "splits": 4}],
    ids=["long", "short"],
)
@pytest.mark.parametrize("version", ["v1_triton", "v2_cute", "v3_pipelined"])
def test_the_worked_example_is_right(command, version, problem):
    require("cute")
    assert check_mla(command, str(MLA / f"{version}.py"), problem)["error"] < 3e-3


def test_the_worked_example_needs_its_wait(command):
    require("cute")
    shutil.copytree(MLA, "mla")
    mutant = Path("mla/v3_pipelined.py")
    mutant.write_text(mutant.read_text().replace("if tile > 0:", "if False:"))
    reason = check_mla(command, str(mutant), {"batch": 1, "tokens": 400, "splits": 1}, status=1)["reason"]
    assert "steps.py" in reason


@pytest.mark.gpu
@pytest.mark.parametrize("q_len", [1, 16])
@pytest.mark.parametrize("version", ["v1_triton", "v2_cute", "v3_pipelined"])
def test_the_worked_example_runs(command, version, q_len):
    require("cute")
    assert command("run", None, "--set", f"q_len={q_len}", target=str(MLA / f"{version}.py"))["error"] < 3e-3


def test_a_tiling_may_be_refused_fail_to_compile_or_crash(command):
    planned = command(
        "plan",
        """
import os
TILINGS = {"block": [16, 32, 48, 64, 128]}
def validate(tiling, problem, card):
    assert problem == {"rows": 3} and "wgmma" in card.features
    return tiling["block"] >= 20 or "a row does not fit"
def launch(x, block):
    print("noise")
    return os.abort() if block == 64 else into(x, torch.empty_like(x), block)
""",
        *("--all", "--device", "h100"),
    )
    fits_not, default, odd, crashing, last = planned["tilings"]
    assert fits_not["reason"] == "a row does not fit"
    assert "power of 2" in odd["reason"]
    assert "ended with status -6" in crashing["reason"]
    assert default["valid"]
    assert last["registers"] > 0
    assert planned["tiling"]["params"] == {"block": 32}


def test_an_autotuners_list_is_taken_and_pruned(command):
    planned = command(
        "plan",
        """
configs = [triton.Config({"block": 32}, num_warps=warps) for warps in (1, 2, 8)]
prune = lambda configs, named, **_: [one for one in configs if one.num_warps < named["rows"]]
tuned = triton.autotune(configs, key=[], prune_configs_by={"early_config_prune": prune})(double)
def launch(x): return into(x, torch.empty_like(x), None, kernel=tuned)
""",
        *("--all", "--device", "h100"),
    )
    assert [tiling.get("threads") for tiling in planned["tilings"]] == [32, 64, None]
    assert "early_config_prune" in planned["tilings"][2]["reason"]


def test_other_autotuners_take_their_first_config_and_store_nothing(command, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    more = """
configs = [triton.Config({"block": 32}, num_warps=warps) for warps in (2, 1)]
first, second = (triton.autotune(configs, key=["rows"], cache_results=True)(double) for _ in range(2))
def reference(x): return 4 * x
def launch(x): return into(into(x, torch.empty_like(x), None, kernel=first), torch.empty_like(x), None, kernel=second)
"""
    assert command("plan", more, "--device", "h100")["tilings"][0]["threads"] == 64
    assert command("check", None, "--schedules", "1")["error"] == 0
    assert list((tmp_path / "triton").rglob("*.cubin"))
    assert not list((tmp_path / "triton").rglob("*.autotune.json"))


def test_a_launch_that_needs_a_real_gpu_gets_no_verdict(command):
    checked = command("check", "def launch(x): return torch.cuda.get_rng_state() and 2 * x", status=3)
    assert "takes a real GPU" in checked["stderr"]


RIGHT = {
    "descriptors that the kernel makes": """
triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
@triton.jit
def by_tma(x, y, rows):
    tile = tl.make_tensor_descriptor(x, [rows, 20], [20, 1], [8, 32]).load([0, 0])
    tl.make_tensor_descriptor(y, [rows, 20], [20, 1], [8, 32]).store([0, 0], 2 * tile)
def launch(x):
    by_tma[(1,)](x, y := torch.empty_like(x), len(x))
    return y
""",
    "strided input": "def inputs(rows): return torch.randn(45, rows + 1).T[1:, 5::2]",
    "a slice is returned": "def launch(x): return into(x, x.new_empty(len(x), 32)[:, :20])",
    "strided output": "def outputs(rows): return torch.empty(20, rows).T\nlaunch = into",
    "inout with gaps": """
inputs, inouts = None, lambda rows: torch.randn(rows, 32)[:, 3:23]
def launch(x): into(x, x)""",
    "two kernels": """
def reference(x): return 4 * x
def launch(x): return into(into(x, torch.empty_like(x)), torch.empty_like(x))""",
    "a backward pass": """
class Function(torch.autograd.Function):
    forward = staticmethod(lambda _, x: 2 * x)
    backward = staticmethod(lambda _, dy: into(dy, torch.empty(dy.shape, device=dy.device)))
@torch.enable_grad()
def launch(x): return torch.autograd.grad(Function.apply(y := x.detach().requires_grad_()), y, x)""",
    "KernelBench": """
del launch, inputs, reference, PROBLEM
batch = 5
class Model(torch.nn.Linear):
    def forward(self, x): return 2 * super().forward(x)
class ModelNew(torch.nn.Linear):
    def forward(self, x): return into(y := super().forward(x), torch.empty_like(y))
def get_inputs(): return [torch.rand(batch, 8)]
def get_init_inputs(): return [8, 20]""",
}


@pytest.mark.parametrize("case", RIGHT)
def test_check_passes(command, case):
    assert command("check", RIGHT[case], "--schedules", "1")["error"] < 1e-6


def test_a_tensor_descriptor_is_emulated(command):
    more = """
from triton.tools.tensor_descriptor import TensorDescriptor
@triton.jit
def tiles(x, y): y.store([0, 0], 2 * x.load([0, 0]))
def launch(x):
    y = torch.empty_like(x)
    tiles[(1,)](*(TensorDescriptor.from_tensor(tensor, [8, 32]) for tensor in (x, y)))
    return y
"""
    assert command("check", more, "--schedules", "1")["error"] == 0


WRONG = {
    "a row is skipped": ("def launch(x): return into(x, torch.empty_like(x), rows=2)", "the result"),
    "no mask": ("def launch(x): return into(x, torch.empty_like(x), masks=False)", "k.py:7"),
    "the input changes": ("def launch(x): return into(x, x).clone()", "changed its input x"),
    "a gap is written": (
        """
inputs, inouts = None, lambda rows: torch.randn(rows + 1, 32)[:, :20]
def launch(x): into(x, x, rows=len(x) - 1, masks=False), into(x[-1:], x[-1:])""",
        "36 of 116 elements",
    ),
    "a large integer is off by one": (
        """
def inputs(rows): return torch.full((rows, 20), 2**60)
def reference(x): return 2 * x + 1""",
        "the result",
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_check_fails(command, case):
    more, cause = WRONG[case]
    assert cause in command("check", more, status=1)["reason"]


def test_cute_runs_from_a_graph(command):
    require("cute")
    command("new", None, "--language", "cute", target="mine")
    assert command("run", None, "--set", "n=256", target="mine.py")["error"] < 1e-6


def test_a_reason_has_no_colours(command):
    refused = command("check", "def launch(x): raise ValueError('\\x1b[91merror:\\x1b[0m no')", status=1)
    assert "ValueError: error: no" in json.dumps(refused)
    assert "[91m" not in json.dumps(refused)


def test_a_file_states_its_tolerance_and_its_needs(command):
    rough = "def reference(x): return 2.01 * x\n"
    command("check", rough, status=1)
    assert command("check", rough + "TOLERANCE = {'relative': 0.02}", "--schedules", "1")["error"] > 1e-3
    assert "needs tcgen05" in command("check", "NEEDS = ['tcgen05']", status=3)["reason"]


def test_rounding_in_larger_rows_is_told_from_a_mistake(command):
    product = """
def inputs(rows):
    p = torch.randn(1024, 16)
    p[:4] *= 30
    return p, torch.randn(16, 64)
def reference(p, v): return p @ v
def launch(p, v):
    into(torch.ones(1, 20), torch.ones(1, 20))  # `check` needs a kernel.
    out = (p.half().float() @ v).half()
    out[-1, 0] += MISTAKE
    return out
"""
    stated = 'TOLERANCE = {"row_l2": 0.001}'
    assert stated in command("check", f"{product}MISTAKE = 0", status=1)["reason"]
    command("check", f"{product}MISTAKE = 0\n{stated}", "--schedules", "1")
    assert "TOLERANCE" not in command("check", f"{product}MISTAKE = 0.1", status=1)["reason"]
    command("check", f"{product}MISTAKE = 0.1\n{stated}", status=1)


PRECISE = "def reference(x): return 2 * x.double()\n"


def test_the_outputs_have_the_dtypes_of_the_first_tiling_that_launches(command):
    tuned = command("tune", PRECISE + "TILINGS = {'block': [48, 32]}")
    assert [trial["reason"] is None for trial in tuned["trials"]] == [False, True]


def test_a_launch_that_fails_off_the_gpu_is_not_held_to_the_references_dtype(command):
    more = f"""{PRECISE}import os
def launch(x):
    y = into(x, torch.empty_like(x))
    assert os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    return y
"""
    command("run", PRECISE)  # The emulator gets the kernel's PTX only from a launch that succeeds off the GPU.
    ran = command("run", more)
    assert (ran["error"], ran["bytes"]) == (0, 480)


def test_a_graph_must_write_what_a_launch_returns(command):
    # The memory holds the right values from the first launch.
    more = """
def launch(x, kept=[]):
    if not kept: kept.append(into(x, torch.empty_like(x)))
    return kept[0]
"""
    assert "from a graph" in command("run", more, status=1)["reason"]


def test_the_reference_is_timed_too(command):
    assert command("run", "reference = launch")["reference_us"] > 0


def test_tune_outlives_failures_resumes_and_heeds_edits(command):
    Path("helper.py").write_text("unused = 1")
    more = """
import helper
TILINGS = [{"block": 16}, {"block": 32}, {"block": 48}, {"block": 128}]
def launch(x, block): return into(x, torch.empty_like(x), block, rows=2**26 if block > 100 else None)
"""
    first = command("tune", more)
    assert first["best"]["params"] == {"block": 32}
    assert sum(bool(trial["reason"]) for trial in first["trials"]) == 3
    assert command("tune")["resumed"] == 4
    assert command("explain")["tiling"]["origin"] == "tuned"
    assert command("run", None, "--set", "block=16", status=1)["tiling"]["params"] == {"block": 16}
    Path("helper.py").write_text("unused = 2")
    assert command("run", status=1)["tiling"]["origin"] == "default"


@pytest.mark.parametrize(
    ("verb", "more", "flags", "cause"),
    [
        ("plan", "def inputs(rows):\n    return 1 / 0", [], 'k.py", line 19, in inputs'),
        ("plan", "def broken(:", [], "SyntaxError"),
        ("plan", "import sys\nsys.modules['cutlass'] = None\nimport cutlass", [], "nvidia-cutlass-dsl"),
        ("plan", "del launch", [], "must define the functions"),
        ("plan", "def launch(x): into(x, x)", [], "nothing to check"),
        ("plan", "TOLERANCE = {'relative': 'x'}", [], "each bound is a number"),
        ("plan", "", ["--set", "rows=2.5"], "of type int"),
        ("plan", "", ["--set", "columns=2"], "names are: rows"),
        ("check", "def reference(x): return x.T", [], "shapes [20, 3], not [3, 20]"),
        ("check", "def inputs(rows): return torch.randn(rows + torch.initial_seed(), 20)", [], "change with the seed"),
    ],
)
def test_a_mistake_in_the_file_is_named(command, verb, more, flags, cause):
    result = command(verb, more, *flags, status=2)
    assert cause in result["stderr"]
    assert "_target" not in result["stderr"]


def test_a_sweep_stores_a_winner_for_each_problem(command, monkeypatch):
    if not ON_GPU:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(PROGRAMS.parent / "emulator"))
        monkeypatch.setenv("RIDGELINE_PTX", "ptx")
    Path("k.py").write_text(f"""{KERNEL}
PROBLEM = {{"rows": 1, "width": 20}}
TILINGS = {{"block": [32, 64]}}
def inputs(rows, width): return torch.randn(rows, width)
def validate(tiling, problem, card): return tiling["block"] == triton.next_power_of_2(problem["width"])
""")
    Path("problems.csv").write_text("rows;width\r\n2;\r\nmany;20\r\n;40\r\n", encoding="utf-8-sig")
    assert [result["status"] for result in workbench.sweep("k.py", "problems.csv")] == ["ok", "error", "ok"]

    Path("moved").mkdir()
    file = Path("k.py").rename("moved/k.py")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("k", file))
    module.__loader__.exec_module(module)
    winners = ridgeline.Winners(module)
    assert winners.find(torch.empty(2, 20)) == {"block": 32}
    assert winners.find(torch.empty(1, 40)) == {"block": 64}
    for other in (torch.empty(3, 20), torch.empty(20, 2).T, torch.empty(2, 20).half(), [torch.empty(2, 20)]):
        assert winners.find(other) is None

    file.write_text(file.read_text().replace("2 * tl.load", "3 * tl.load"))
    with pytest.warns(UserWarning, match="other sources"):
        assert ridgeline.Winners(module).find(torch.empty(2, 20)) is None


def test_the_verbs_are_functions(command):
    Path("-k.py").write_bytes(b"\xef\xbb\xbf" + KERNEL.replace("\n", "\r\n").encode())
    assert workbench.plan("-k.py", device="a100", set={"rows": 5}, all=True)["bytes"] == 800
    assert workbench.plan("mla-decode", heads=64, no_causal=False)["problem"].startswith("64 heads")
    with pytest.raises(ridgeline.InputError, match="not a file"):
        workbench.run("absent.py")
    Path("k.py").write_text(KERNEL + "def reference(x): return x")
    with pytest.raises(ridgeline.Error, match="the result"):
        workbench.check(Path("k.py"), schedules=1)


@pytest.mark.gpu
def test_an_extension_may_launch_on_the_default_stream(command):
    more = '''
from torch.utils.cpp_extension import load_inline
source = """
__global__ void twice(float* x) { x[blockIdx.x] *= 2; }
void in_place(long address, int count) { twice<<<count, 1>>>((float*)address); }"""
binding = """#include <pybind11/pybind11.h>
void in_place(long address, int count);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("in_place", in_place); }"""
extension = load_inline("twice", binding, source, no_implicit_headers=True)  # PyTorch's take a minute to compile.
def launch(x):
    y = -x
    extension.in_place(y.data_ptr(), y.numel())
    return -y
'''
    assert command("run", more)["error"] == 0
