import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from device import DEVICE

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_quick_start(capsys):
    source = (EXAMPLES / "quick_start.py").read_text()
    exec(source.replace(".cuda()", '.to("cuda")').replace('"cuda"', repr(DEVICE)), {})
    assert "[2, 1, 16, 512]" in capsys.readouterr().out


@pytest.mark.parametrize("page", ["prefill", "indexer", "experts", "layers"])
def test_the_examples_in_the_docs(page):
    examples = re.findall(r"```python\n(.*?)```", (EXAMPLES.parent / "docs" / f"{page}.md").read_text(), re.DOTALL)
    assert examples
    for source in examples:
        names = {}
        with torch.device(DEVICE):
            exec(source.replace('torch.set_default_device("cuda")', ""), names)
        assert names["slots"].min() >= 0 if page == "indexer" else names["out"].isfinite().all()


@pytest.mark.gpu
def test_tuning_a_triton_kernel():
    pytest.importorskip("triton")
    assert "best: {'block': 2048" in output_of(EXAMPLES / "tune_triton.py")


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [[], ["--lengths", "1", "0"]], ids=["mixed lengths", "a rank with no tokens"])
def test_two_ranks(flags):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert output_of(*launcher, EXAMPLES / "context_parallel.py", *flags).count("relative error") == 2


@pytest.mark.gpu
def test_searching_binary_embeddings():
    assert "found 16 of 16" in output_of(EXAMPLES / "binary_search.py")
