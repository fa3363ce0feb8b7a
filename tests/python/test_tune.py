import math

import pytest
import torch

import ridgeline
import streams
from device import DEVICE, ON_GPU
from ridgeline._tilings import name_tilings
from ridgeline._workbench import ask
from streams import enqueued, on_default_stream


@pytest.fixture(autouse=True)
def with_streams(monkeypatch):
    torch.manual_seed(0)
    if not ON_GPU:
        streams.emulate(monkeypatch)


def normal(*shape):
    return torch.randn(*shape, device=DEVICE)


def reasons(launch, ways, reference, **arguments):
    result = ridgeline.tune(launch, {"way": ways}, reference, **arguments)
    return [trial.reason for trial in result.trials]


def test_values_that_are_not_integers_are_numbered():
    named = name_tilings({"rows": [64, 32], "order": ["mn", (1, 2)]})
    assert list(named) == ["rows=64,order=0", "rows=64,order=1", "rows=32,order=0", "rows=32,order=1"]
    assert named["rows=32,order=1"] == {"rows": 32, "order": (1, 2)}
    assert list(name_tilings([{"a": 1, "b": 2}, {"b": 3, "a": 4}])) == ["a=1,b=2", "a=4,b=3"]


def test_values_that_print_or_compare_alike_are_told_apart():
    values = [1, True, 1.0, [1], [2], torch.zeros(2), torch.zeros(2)]
    assert len(name_tilings({"a": values})) == len(values)
    assert list(name_tilings({"a": [2**64, -(2**63)]})) == ["a=0", "a=1"]


@pytest.mark.parametrize("tilings", [[], {"a": []}, [{"a": 1}, {"b": 1}], dict.fromkeys("abc", range(1000))])
def test_bad_tilings_are_refused(tilings):
    with pytest.raises(ridgeline.InputError, match="tilings"):
        name_tilings(tilings)


@pytest.mark.parametrize("tolerance", [-1, math.nan, math.inf, {"atol": 1}, {"absolute": -1}])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ridgeline.InputError, match="tolerance"):
        reasons(print, [0], None, outputs=[normal(1)], tolerance=tolerance)


def test_the_librarys_errors_keep_their_class():
    with pytest.raises(ridgeline.InputError, match="NAME=VALUE"):
        ask("tune", {"name": "f", "has_reference": True, "tilings": ["a b=1"]}, print)


def test_names_may_be_in_any_order():
    @enqueued
    def scale(x, y, **tiling):
        torch.mul(x, tiling["times"] * tiling["BLOCK"][0], out=y)

    x = normal(8)
    tilings = {"times": [3, 1], "BLOCK": [(2, 1), (4, 1)], "act": [None]}
    result = ridgeline.tune(scale, tilings, lambda x: 2 * x, inputs=[x], outputs=[x])
    assert list(result.best.params.items()) == [("times", 1), ("BLOCK", (2, 1)), ("act", None)]
    assert result.checked_against == "reference"


def test_failures_are_recorded_and_the_callers_tensors_are_left_alone():
    @enqueued
    def work(x, total, doubled, way):
        total.add_(x, alpha=2 if way == "wrong" else 1)
        count = len(x) - (way == "partial")
        torch.mul(x[:count], 2, out=doubled[:count])

    def accumulate(*tensors, way):
        if way == "raises":
            raise ValueError("on purpose")
        work(*tensors, way)

    x = normal(64).bfloat16()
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


def test_an_interrupt_ends_the_search():
    def interrupted(y, way):
        raise KeyboardInterrupt

    y = normal(8)
    with pytest.raises(KeyboardInterrupt):
        reasons(interrupted, [1, 2], lambda: y, outputs=[y])


def test_work_on_another_stream_never_wins():
    x = normal(64)
    staged, own = torch.empty_like(x), torch.empty_like(x)
    steps = {
        "stage": enqueued(lambda x, y: staged.copy_(x)),
        "middle": enqueued(lambda x, y: torch.neg(staged, out=own)),
        "left": enqueued(lambda x, y: torch.neg(own[:32], out=y[:32])),
        "right": enqueued(lambda x, y: torch.neg(own[32:], out=y[32:])),
    }

    def copy(x, y, way):
        for name, step in steps.items():
            if name in way:
                with on_default_stream():
                    step(x, y)
            else:
                step(x, y)

    ways = [(), tuple(steps), ("right",), ("stage",), ("middle",)]
    sound, *strays = reasons(copy, ways, lambda x: x, inputs=[x], outputs=[x])
    assert sound is None
    assert all("only the work on the stream that is given" in reason for reason in strays)
    with pytest.raises(ridgeline.Error, match=r"no tiling passed.*never written"):
        reasons(copy, ways[1:2], lambda x: x, inputs=[x], outputs=[x])


def test_an_accumulator_must_be_cleared_in_the_graph():
    x = normal(64)
    own = torch.empty_like(x)

    def add(x, total, way):
        if way == "stray":
            with on_default_stream():
                enqueued(own.zero_)()
        else:
            enqueued(own.zero_)()
        enqueued(lambda: total.add_(own.add_(x)))()

    sound, stray = reasons(add, ["sound", "stray"], lambda x, total: x + total, inputs=[x], inouts=[x])
    assert sound is None
    assert "from a graph" in stray


def test_a_callable_must_use_the_tensors_of_each_call():
    first = []

    def negate(x, y, way):
        first.append((x, y))
        x, y = first[0]
        enqueued(torch.neg)(x, out=y)

    x = normal(64)
    with pytest.raises(ridgeline.Error, match="never writes outputs"):
        reasons(negate, [0], torch.neg, inputs=[x], outputs=[x])


@pytest.mark.gpu
def test_a_gather_may_read_little_of_its_input():
    table = torch.zeros(1 << 26, device=DEVICE)
    pick = enqueued(lambda table, y, way: torch.neg(table[:8], out=y))
    assert reasons(pick, [0], lambda table: -table[:8], inputs=[table], outputs=[normal(8)]) == [None]


@pytest.mark.parametrize(("mask", "unmasked"), [(-1e30, 60), (-1e4, 4), (-math.inf, 32), (math.nan, 32)])
def test_masked_scores_hide_nothing(mask, unmasked):
    x, masks = normal(4, 64), torch.zeros(4, 64, device=DEVICE)
    masks[:, unmasked:] = mask
    add = enqueued(lambda x, masks, y, way: torch.add(masks, x, alpha=way, out=y))
    right, wrong = reasons(add, [1, 1.01], lambda x, masks: x.double() + masks, inputs=[x, masks], outputs=[x])
    assert right is None
    assert "expected" in wrong


def test_nan_in_the_reference_excuses_no_unwritten_output():
    x = normal(8)
    x[-1] = math.nan
    negate = enqueued(lambda x, y, way: torch.neg(x[:way], out=y[:way]))
    whole, short = reasons(negate, [8, 7], torch.neg, inputs=[x], outputs=[x])
    assert whole is None
    assert "outputs[0][7] was never written" in short


@pytest.mark.parametrize("has_reference", [True, False])
def test_large_integers_are_compared_exactly(has_reference):
    x = torch.tensor([2**60, -(2**60)], device=DEVICE)
    add = enqueued(lambda x, y, way: torch.add(x, way, out=y))
    right, wrong = reasons(add, [1, 2], (lambda x: x + 1) if has_reference else None, inputs=[x], outputs=[x])
    assert right is None
    assert "expected" in wrong


def test_without_a_reference_tilings_are_held_to_the_default():
    x = normal(8, 64)
    add_up = enqueued(lambda x, y, step: torch.sum(x[:, ::step], 1, out=y))
    result = ridgeline.tune(add_up, {"step": [1, 16]}, None, inputs=[x], outputs=[normal(8)])
    assert (result.best.params, result.checked_against) == ({"step": 1}, "default tiling step=1")
    assert "expected" in result.trials[1].reason


def test_a_tolerance_may_name_its_bounds():
    x = normal(8)
    add = enqueued(lambda x, y, way: torch.add(x, way, out=y))
    near, far = reasons(add, [0.4, 0.6], lambda x: x, inputs=[x], outputs=[x], tolerance={"absolute": 0.5})
    assert near is None
    assert "more than 0.5 " in far
