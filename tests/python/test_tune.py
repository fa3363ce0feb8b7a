import pytest

import ridgeline
from ridgeline._search import name_tilings, search


def test_values_that_are_not_integers_are_numbered():
    named = name_tilings({"rows": [64, 32], "order": ["mn", (1, 2)]})
    assert list(named) == ["rows=64,order=0", "rows=64,order=1", "rows=32,order=0", "rows=32,order=1"]
    assert named["rows=32,order=1"] == {"rows": 32, "order": (1, 2)}
    assert list(name_tilings([{"a": 1, "b": 2}, {"b": 3, "a": 4}])) == ["a=1,b=2", "a=4,b=3"]


@pytest.mark.parametrize("tilings", [[], {"a": []}, [{"a": 1}, {"b": 1}], dict.fromkeys("abc", range(1000))])
def test_bad_tilings_are_refused(tilings):
    with pytest.raises(ridgeline.InputError, match="tilings"):
        name_tilings(tilings)


def test_the_librarys_errors_keep_their_class():
    with pytest.raises(ridgeline.InputError, match="NAME=VALUE"):
        search({"name": "f", "has_reference": True, "tilings": ["a b=1"]}, print)


@pytest.mark.gpu
def test_failures_are_recorded_and_the_callers_tensors_are_left_alone():
    import torch

    def accumulate(x, total, doubled, way):
        if way == "raises":
            raise ValueError("on purpose")
        total.add_(x, alpha=2 if way == "wrong" else 1)
        count = len(x) - (way == "partial")
        torch.mul(x[:count], 2, out=doubled[:count])

    x = torch.randn(1 << 22, device="cuda", dtype=torch.bfloat16)
    total = torch.ones_like(x, dtype=torch.float32)
    result = ridgeline.tune(
        accumulate,
        {"way": ["wrong", "raises", "partial", "right"]},
        lambda x, total: (total.add_(x), 2 * x),
        inputs=[x],
        inouts=[total],
        outputs=[torch.empty_like(x)],
    )
    assert result.best.params == {"way": "right"}
    for trial, reason in zip(result.trials, ["inouts[0]", "ValueError: on purpose", "never written"], strict=False):
        assert reason in trial.reason
    assert (total == 1).all()


@pytest.mark.gpu
def test_an_interrupt_ends_the_search():
    import torch

    def interrupted(y, n):
        raise KeyboardInterrupt

    y = torch.zeros(8, device="cuda")
    with pytest.raises(KeyboardInterrupt):
        ridgeline.tune(interrupted, {"n": [1, 2]}, lambda: y, outputs=[y])
