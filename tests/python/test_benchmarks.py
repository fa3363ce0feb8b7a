import json
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import ridgeline
from harness import gemm_workloads, random_tables, random_weights, sparse_workloads
from harness.inputs import Format, Problem
from harness.results import Outcome, Results, Row
from harness.sparse_inputs import selections
from harness.workloads import read_table, spread_lengths

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
BUILD = (Path(ridgeline.__file__).parent / "bin").resolve().parent
TABLE = BENCHMARKS / "workloads" / "mla_decode.csv"
HEADER = "name,group,heads,q_len,batch,context,lengths\n"


def benchmark(*arguments, script="mla_decode.py"):
    command = [sys.executable, BENCHMARKS / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_lengths_and_work():
    rows = {row.name: row for row in read_table(TABLE)}
    assert rows["h16-q4-b4-13k"].lengths == (4641, 45118, 1730, 1696)
    assert spread_lengths("ragged", 2, 1000) == (1322, 678)
    assert rows["h16-b1-4k"].bytes == 4096 * 1152 + 16 * (1152 + 1024)
    assert rows["h128-q16-b32-4k"].flops == 2 * 32 * (16 * 4096 - 120) * 128 * 1088


def test_sparse_work():
    rows = {row.name: row for row in sparse_workloads.read_table(BENCHMARKS / "workloads" / "mla_sparse.csv")}
    assert rows["h16-b32"].bytes == 32 * (2048 * 660 + 16 * (1152 + 1024))
    assert rows["h64-prefill"].bytes == 16384 * 1152 + 4096 * (2048 * 4 + 64 * (1152 + 1024))
    assert rows["h64-prefill"].flops == 2 * 4096 * 2048 * 64 * 1088


@pytest.mark.parametrize(
    ("percent", "context", "shared"), [(90, 1000, 90), (0, 1000, 0), (100, 100, 100), (50, 120, 80)]
)
def test_neighbouring_lists_share_what_the_table_says(percent, context, shared):
    workload = sparse_workloads.SparseWorkload("", "", True, "bf16", 1, 5, 1, 100, context, None, percent)
    lists = [set(each.tolist()) for each in selections(workload)]
    assert [len(each) for each in lists] == [100] * 5
    assert [len(one & other) for one, other in pairwise(lists)] == [shared] * 4
    assert set.union(*lists) <= set(range(context))
    assert workload.bytes == min(100 + 4 * (100 - shared), context) * 1152 + 5 * (1152 + 1024 + 400)


@pytest.mark.parametrize(
    ("name", "read", "groups"),
    [
        ("mla_decode", read_table, 5),
        ("mla_sparse", sparse_workloads.read_table, 4),
        ("gemm", gemm_workloads.read_table, 4),
    ],
)
def test_random_tables_follow_their_seed_and_fill_every_group(tmp_path, name, read, groups):
    def table(seed):
        random_tables.write_table(name, 100, seed, tmp_path / "table.csv")
        return read(tmp_path / "table.csv")

    assert table(1) == table(1) != table(2)
    assert (len(table(1)), len({row.group for row in table(1)})) == (100, groups)
    refused = benchmark("--random", "3", "--seed", "7", "--only", "none", "--out", tmp_path, script=f"{name}.py")
    assert "matches no row" in refused.stderr
    assert len(read(tmp_path / f"{name}-7.csv")) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("decode,v5,1,1,1,8,8", "cache is 'v5'"),
        ("prefill,v4,1,1,1,9,8", "topk is 9"),
        ("prefill,v4,1,1,1,8,8,101", "shared_percent is '101'"),
    ],
)
def test_a_bad_sparse_table_is_refused(tmp_path, line, message):
    (tmp_path / "table.csv").write_text(f"phase,cache,heads,q_len,batch,topk,context,shared_percent\n{line}\n")
    result = benchmark("--table", tmp_path / "table.csv", "--out", tmp_path, script="mla_sparse.py")
    assert (result.returncode, f"line 2: {message}" in result.stderr) == (2, True)


@pytest.mark.parametrize(("encoding", "separator"), [("utf-8-sig", ", "), ("utf-8", ";"), ("utf-16", "\t")])
def test_a_table_as_spreadsheets_save_it(tmp_path, encoding, separator):
    saved = tmp_path / "table.csv"
    text = TABLE.read_text().replace("name", "Name") + ",,,\n\n"
    saved.write_bytes(text.replace(",", separator).replace("\n", "\r\n").encode(encoding))
    assert read_table(saved) == read_table(TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,group\n", "line 1: the header lacks heads"),
        (HEADER + "a,b,x,1,1,8,equal\n", "line 2: heads is 'x'"),
        (HEADER + "a,b,1,1\n", "line 2: batch is ''"),
        (HEADER + "a,b,1,1,2,8,8\n", "line 2: lengths must give 2 requests"),
        (HEADER + "a,b,1,1,2,8,odd\n", "line 2: lengths, unless equal, ragged, skewed, is 'odd'"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    result = benchmark("--table", tmp_path / "table.csv", "--out", tmp_path)
    assert result.returncode == 2
    assert message in result.stderr


def row(name, group, *times):
    outcomes = zip(["ridgeline", "one", "two", "page1"], times, strict=True)
    return Row(name, group, 1, 1, 5, 5, [Outcome(who, "", "ok" if us else "wrong", time_us=us) for who, us in outcomes])


def test_a_report_needs_no_gpu_and_hides_no_failure(tmp_path):
    rows = [row("a<b|", "fast", 10, 40, 50, 11), row("c", "fast", 10, None, 10, 11), row("d", "bad", None, 9, 9, 9)]
    Results("H100", "", "measured", 0, ["one", "two"], ["page1"], rows).save(tmp_path / "run.json")
    result = benchmark("--report", tmp_path / "run.json", "--out", tmp_path)
    assert result.returncode == 1
    assert "The least speed-up is 1.00x, on c." in result.stdout
    table = (tmp_path / "mla_decode.md").read_text()
    assert r"| a\<b\| | 10.0 | 40.0 | 50.0 | 5.0 | - | 4.00x | 2.00x | 1.10x |" in table
    assert "| **fast** |  |  |  |  |  | **2.00x** | **2.00x** | **1.10x** |" in table
    assert "| d | wrong | 9.0 | 9.0 | 5.0 | - | - | - | - |" in table
    assert {"a<b|", "fast: 2.00x", "bad", "wrong"} <= set(
        ElementTree.parse(tmp_path / "mla_decode.svg").getroot().itertext()
    )


def test_results_of_another_format_are_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 2}')
    assert "its format is 2" in benchmark("--report", tmp_path / "run.json", "--out", tmp_path).stderr


def test_the_check_sees_one_wrong_row():
    problem = Problem(next(each for each in read_table(TABLE) if each.name == "h16-b16-1k"), Format())
    out = problem.expected.values.bfloat16()
    assert not problem.expected.judge(out).failure
    for wrong in (out[3, 0, 5] * 1.02, torch.nan):
        out[3, 0, 5] = wrong
        assert "out[3, 0, 5, " in problem.expected.judge(out).failure


@pytest.mark.parametrize("model", ["gemm", "mla"])
def test_a_cost_model_scores_as_the_docs_say(model):
    result = benchmark("score", model, "--build", BUILD, script="cost_models.py")
    mean, worst = re.findall(r"\d\.\d+x", result.stdout)
    assert f"| `{model}` | {mean} | {worst} |" in (BENCHMARKS.parent / "docs/performance.md").read_text()


def test_a_deep_model_repeats_the_experts_of_eight_layers_and_nothing_else():
    shapes = (256, 512, 7168), (256, 7168, 256), (16, 128, 512)
    with torch.device("meta"), random_weights.RepeatingExperts():
        layers = [[torch.empty(*shape, dtype=torch.float8_e4m3fn) for shape in shapes] for _ in range(20)]
    assert [len(set(map(id, each))) for each in zip(*layers, strict=True)] == [8, 8, 20]
    assert layers[17][0] is layers[1][0]
    assert layers[0][0].is_meta


@pytest.mark.gpu
def test_a_run(tmp_path):
    result = benchmark("--only", "h16-b4-8k", "--also", "page16", "--no-peers", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    (stored,) = json.loads((tmp_path / "mla_decode.json").read_text())["rows"]
    assert [outcome["status"] for outcome in stored["outcomes"]] == ["ok", "ok"]


@pytest.mark.gpu
def test_a_sparse_run(tmp_path):
    arguments = ("--only", "h16-b8", "--also", "v4", "v4.1-fp4", "own", "--no-peers", "--out", tmp_path)
    result = benchmark(*arguments, script="mla_sparse.py")
    assert result.returncode == 0, result.stderr
    (stored,) = json.loads((tmp_path / "mla_sparse.json").read_text())["rows"]
    assert [outcome["status"] for outcome in stored["outcomes"]] == ["ok"] * 4
