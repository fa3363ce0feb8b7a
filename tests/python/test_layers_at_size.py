"""What the blocks launch at the models' real sizes on real cards. No kernel runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ridgeline

DRIVER = (Path(ridgeline.__file__).parent / "lib").resolve().parent / "idle/libcuda.so.1"
SMS = {"H100 80GB HBM3": 132, "H200": 132, "H20": 78}


@pytest.fixture(scope="module", params=SMS)
def card(request):
    return request.param


@pytest.fixture(scope="module")
def rows(card, tmp_path_factory):
    nothing = str(tmp_path_factory.mktemp("nothing"))
    driver = {"LD_PRELOAD": str(DRIVER), "IDLE_CARD_NAME": card, "IDLE_CARD_SMS": str(SMS[card]), "RIDGELINE_PTX": ""}
    environment = os.environ | driver | {"CUDA_HOME": nothing, "RIDGELINE_CACHE": nothing}
    program = Path(__file__).with_name("idle_layers.py")
    return json.loads(subprocess.check_output([sys.executable, program], env=environment))


def test_no_block_needs_a_compiler(rows):
    assert rows
    for row in rows:
        assert all(isinstance(row[block], int) and row[block] > 0 for block in ("attention", "experts", "mlp")), row


@pytest.mark.parametrize("card", ["H100 80GB HBM3", "H200"], indirect=True)
@pytest.mark.parametrize(
    ("model", "few", "many"), [("V3", 10, 13), ("V3.2", 12, 16), ("K2", 10, 13), ("GLM-5", 12, 16)]
)
def test_the_launches_of_a_step_of_decodes(rows, model, few, many):
    most = {}
    for row in rows:
        if (
            (row["model"], row["ranks"], row["format"]) == (model, 8, "fp8")
            and len(set(row["q_lens"])) == 1
            and max(row["q_lens"]) <= 4
        ):
            tokens = sum(row["q_lens"])
            most[tokens] = max(most.get(tokens, 0), row["attention"] + row["experts"])
    assert max(most[tokens] for tokens in most if tokens <= 24) == few
    assert most[32] == few + (model == "K2")
    assert max(most[tokens] for tokens in most if tokens <= 256) == many
