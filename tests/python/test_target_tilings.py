"""A .py target's tilings and tensors, in the forms that the workbench takes."""

import dataclasses
import json
import random

import pytest
import torch
import triton

from ridgeline import InputError
from ridgeline._target.layout import span_of, within
from ridgeline._target.tilings import Tilings


@dataclasses.dataclass(frozen=True)
class Tile:
    shape: tuple
    stages: int = 2


def test_tuples_keep_their_sizes_and_other_values_get_words():
    tilings = Tilings(
        {"tile": [(128, 256)], "dtype": [torch.float16], "act": [None, abs, object(), "it's"], "p": [True]}
    )
    assert tilings.listed[0] == {"tile_0": 128, "tile_1": 256, "dtype": "torch.float16", "act": "None", "p": True}
    assert [flat["act"] for flat in tilings.listed[1:]] == ["abs", "object", "it_s"]


def test_every_tiling_comes_back_as_it_was_given():
    rng = random.Random(0)
    values = [
        0,
        1,
        True,
        1.0,
        0.5,
        2**70,
        float("inf"),
        "1",
        "",
        "a b",
        "a_b",
        None,
        (1, 2),
        (1, (2, "x")),
        (),
        object(),
    ]
    for _ in range(200):
        given = [{name: rng.choice(values) for name in rng.sample("abc", rng.randint(0, 3))} for _ in range(8)]
        tilings = Tilings(given)
        decoded = [tilings.decode(json.loads(json.dumps(flat, allow_nan=False))) for flat in tilings.listed]
        assert {repr(sorted(one.items())) for one in decoded} == {repr(sorted(one.items())) for one in given}


def test_a_tiling_that_is_not_listed_has_the_same_type():
    assert Tilings([Tile((64, 64))]).decode({"shape_0": 32, "shape_1": 64, "stages": 5}) == Tile((32, 64), 5)
    usual = triton.Config({"B": 64}, num_warps=4, pre_hook=print)
    tilings = Tilings([usual])
    changed = tilings.decode(tilings.listed[0] | {"B": 32, "num_warps": 8})
    assert (changed.kwargs, changed.num_warps, changed.pre_hook) == ({"B": 32}, 8, print)
    assert (usual.kwargs, usual.num_warps) == ({"B": 64}, 4)


def test_a_dataclass_is_one_argument_and_a_dict_is_keywords():
    def launch(*arguments, **keywords):
        return arguments, keywords

    for given, expected in [(Tile((1,)), (("x", Tile((1,))), {})), ({"a": 1}, (("x",), {"a": 1}))]:
        tilings = Tilings([given])
        assert tilings.call(launch, ["x"], tilings.listed[0]) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"a": 4}, "give a list"),
        ({"a": []}, "1 to 100,000"),
        (dict.fromkeys("abcdefghij", range(10)), "1 to 100,000"),
        ([3], "a tiling is a dict"),
        ([{"a b": 1}], "plain names"),
        ([{"a": (1, 2), "a_0": 1}], "rename it"),
        (7, "give a dict of lists"),
    ],
)
def test_bad_tilings_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Tilings(given)


def test_a_copy_of_a_span_has_the_same_values_and_alignment():
    rng = random.Random(0)
    for _ in range(200):
        tensor = torch.arange(7 * 9 * 11, dtype=rng.choice([torch.int16, torch.float64])).view(7, 9, 11)
        tensor = tensor[tuple(slice(rng.randrange(4), None, rng.randint(1, 3)) for _ in range(3))]
        tensor = tensor.permute(rng.sample(range(3), 3)).expand(rng.randint(1, 2), -1, -1, -1)
        copy = within(span_of(tensor).clone(), tensor)
        assert torch.equal(copy, tensor)
        assert copy.stride() == tensor.stride()
        assert (copy.storage_offset() - tensor.storage_offset()) * tensor.itemsize % 128 == 0
