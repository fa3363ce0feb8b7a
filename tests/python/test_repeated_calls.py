"""A call takes its binding from an earlier one with the same signature. A new thread has no earlier calls."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ridgeline
from cases import BF16, Case, normal
from device import DEVICE
from ridgeline import flash_mla


def outcome(call):
    try:
        results = call()
    except ridgeline.InputError as error:
        return str(error)
    return [(each.dtype, each.requires_grad, each.tolist()) for each in results]


def in_a_new_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(outcome, call).result()


def view(draw, *shape, dtype=BF16):
    """Mostly packed and aligned."""
    offset, padding = draw.choice([0, 0, 0, 8, 1]), draw.choice([0, 0, 0, 8, 3])
    whole = torch.randn(offset + torch.Size(shape[:-1]).numel() * (shape[-1] + padding), device=DEVICE).to(dtype)
    return whole[offset:].view(*shape[:-1], shape[-1] + padding)[..., : shape[-1]]


def a_merge(draw):
    dtype, tokens = draw.choice([BF16, BF16, torch.float16, torch.float32]), draw.choice([1, 1, 2, 0])
    outs, lses = view(draw, 2, tokens, 2, 8, dtype=dtype), torch.randn(2, tokens, 2, device=DEVICE)
    out = draw.choice([None, view(draw, tokens, 2, 8, dtype=dtype)])
    return lambda: ridgeline.merge_states(outs, lses, out=out)


def a_product(draw):
    a, b = view(draw, 2, 64), normal(16, 64)
    a.requires_grad_(draw.random() < 0.2)
    options = {
        "scale": draw.choice([1, 1.0, 0.5]),
        "activation": draw.choice([None, "relu", "gelu", "relu "]),
        "bias": draw.choice([None, normal(16)]),
    }
    return lambda: [ridgeline.gemm(a, b, **options)]


@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("make", [a_merge, a_product])
def test_a_call_does_not_depend_on_those_before_it(make):
    draw, kinds = random.Random(0), set()
    for _ in range(150):
        call = make(draw)
        result = outcome(call)
        assert result == in_a_new_thread(call)
        kinds.add(type(result))
    assert kinds == {str, list}


def test_a_string_outlives_the_call_that_gave_it():
    a, b = normal(2, 64), normal(16, 64)
    for _ in range(3):
        out = ridgeline.gemm(a, b, epilogue="float epilogue(float x, Place) { return -x; }" + " " * len(a))
        litter = ["?" * length for length in range(40, 60)]  # It takes the place of the freed string.
        torch.testing.assert_close(out, -ridgeline.gemm(a, b))
        del litter


def test_a_column_slice_is_as_wide_as_its_own_storage():
    case = Case([100])
    q, cache, table, lengths = case.arguments
    narrow = table[0, :1].clone().as_strided((1, 1), table.stride())
    short, _ = flash_mla.flash_mla_with_kvcache(q, cache, narrow, lengths, 512, None)
    sliced, _ = flash_mla.flash_mla_with_kvcache(q, cache, table[:, :1], lengths, 512, None)
    whole, _ = flash_mla.flash_mla_with_kvcache(q, cache, table, lengths, 512, None)
    torch.testing.assert_close(sliced, whole)
    assert not torch.allclose(short, whole)


def test_more_signatures_than_are_kept():
    outs, lses = normal(2, 0, 2, 8), torch.zeros(2, 0, 2, device=DEVICE)
    for heads in [*range(1, 600), 1]:
        out, _ = ridgeline.merge_states(outs.view(2, 0, heads, 8), lses.view(2, 0, heads))
        assert out.shape == (0, heads, 8)
