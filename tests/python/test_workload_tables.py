import subprocess
import sys
from pathlib import Path

import pytest

from harness.fp8_workloads import read_mixtures, read_products
from harness.prefill_workloads import read_indexings, read_prompts, read_sparse_prompts
from harness.results import Results

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
MIXTURES = "group,weights,routing,tokens,experts,top,hidden,width\n"
PRODUCTS = "group,activations,m,n,k\n"
PROMPTS = "group,heads,q_lens,past,qk_width,v_width\n"
SPARSE_PROMPTS = "group,heads,q_len,past,topk\n"
INDEXINGS = "group,heads,q_len,batch,context,topk,keys\n"


def table(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return tmp_path / "table.csv"


def test_bytes_count_only_the_experts_that_are_taken(tmp_path):
    one, many = read_mixtures(table(tmp_path, MIXTURES + "a,bf16,even,1,9,2,128,256\na,int4,skewed,999,9,2,128,256\n"))
    assert one.bytes == 2 * (3 * 128 * 256) * 2 + 4 * 128
    assert many.bytes == 9 * (3 * 128 * 256) * 9 // 16 + 4 * 999 * 128
    assert (many.ids == 0).sum() > 4 * (many.ids == 8).sum()


def test_flops_count_the_pairs_under_the_causal_mask(tmp_path):
    (prompts,) = read_prompts(table(tmp_path, PROMPTS + "a,2,3 1,10,192,128\n"))
    assert prompts.name == "h2-4in2+10"
    assert prompts.flops == 2 * (11 + 12 + 13 + 11) * 2 * (192 + 128)


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_products, PRODUCTS + "a,fp16,1,128,128\n", "line 2: activations is 'fp16'"),
        (read_products, PRODUCTS + "a,bf16,1,128,100\n", "a multiple of 128"),
        (read_mixtures, MIXTURES + "a,fp8,even,1,4,5,128,128\n", "top must be at most experts"),
        (read_prompts, PROMPTS + "a,8,,0,192,128\n", "line 2: q_lens"),
        (read_sparse_prompts, SPARSE_PROMPTS + "a,8,5,-1,64\n", "line 2: past"),
        (read_indexings, INDEXINGS + "a,64,9,1,8,4,random\n", "fewer than q_len"),
    ],
)
def test_a_bad_table(tmp_path, read, text, message):
    with pytest.raises(ValueError, match=message):
        read(table(tmp_path, text))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gemm_fp8", PRODUCTS + "a,bf16,3,2000,4096\n"),
        ("experts", MIXTURES + "a,mxfp4,skewed,9,16,4,4096,256\n"),
        ("mla_prefill", PROMPTS + "a,8,700 90,500,192,128\n"),
        ("mla_masked", SPARSE_PROMPTS + "a,8,900,100,128\n"),
        ("indexer", INDEXINGS + "a,32,2,8,9000,512,zeros\n"),
    ],
)
def test_a_small_run(tmp_path, name, text):
    options = ["--table", table(tmp_path, text), "--out", tmp_path, "--no-peers"]
    result = subprocess.run(
        [sys.executable, BENCHMARKS / f"{name}.py", *options], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert all(row.outcome("ridgeline").time_us for row in Results.load(tmp_path / f"{name}.json").rows)
