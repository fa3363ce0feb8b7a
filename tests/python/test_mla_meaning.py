"""What the tensors cannot tell must be said: scales, the mask, and the layout of 528 or 288 bytes."""

import pytest
import torch

import ridgeline
from cases import E4M3, LATENT, WIDTH, Case, ints, normal, to_e4m3
from device import DEVICE
from ridgeline import InputError, flash_mla


def test_softmax_scale_is_required():
    case = Case(q_len=1)
    with pytest.raises(InputError, match="softmax_scale is missing"):
        ridgeline.mla_decode(*case.arguments)
    with pytest.raises(InputError, match="softmax_scale is missing"):
        ridgeline.mla_sparse(case.q, case.cache, ints([[[0]]] * 4))


def test_causal_is_required_with_several_query_tokens():
    case = Case(q_len=2)
    with pytest.raises(InputError, match="causal is missing"):
        ridgeline.mla_decode(*case.arguments, softmax_scale=0.1)
    with pytest.raises(InputError, match="causal is missing"):
        ridgeline.mla_decode(
            case.q.flatten(0, 1), *case.arguments[1:], softmax_scale=0.1, q_starts=ints([0, 2, 4, 6, 8]), max_q_len=2
        )


def test_fp8_scales_are_required_except_by_the_drop_in():
    case, one = Case(q_len=1), torch.ones(1, device=DEVICE)
    q, cache, rest = case.q.to(E4M3), to_e4m3(case.cache, 1), case.arguments[2:]
    with pytest.raises(InputError, match="cache_scale is missing"):
        ridgeline.mla_decode(case.q, cache, *rest, softmax_scale=0.1)
    with pytest.raises(InputError, match="cache_scale is missing"):
        ridgeline.mla_append(cache, ints([0]), normal(1, WIDTH))
    with pytest.raises(InputError, match="q_scale is missing"):
        ridgeline.mla_decode(q, cache, *rest, softmax_scale=0.1, cache_scale=one)
    own = ridgeline.mla_decode(q, cache, *rest, softmax_scale=0.125, cache_scale=one, q_scale=one)
    assert torch.equal(flash_mla.flash_mla_with_kvcache(q, cache, *rest, LATENT, None, softmax_scale=0.125)[0], own)


@pytest.mark.parametrize(
    ("token_bytes", "names"),
    [(528, "'v4.1' .*'v3.2-no-rope' .*'v4.1-page-scales'"), (288, "'v4.1-fp4' .*'v4.1-fp4-page-scales'")],
)
def test_a_size_that_several_layouts_have_is_refused_with_their_names(token_bytes, names):
    cache = torch.zeros(1, 4, 1, token_bytes, dtype=torch.uint8, device=DEVICE)
    q, indices = normal(1, 1, 8, LATENT), ints([[[0]]])
    with pytest.raises(InputError, match=f"Set layout to {names}"):
        ridgeline.mla_sparse(q, cache, indices, softmax_scale=0.1)
    with pytest.raises(InputError, match=f"Set layout to {names}"):
        ridgeline.mla_append(cache, ints([0]), normal(1, LATENT))
    with pytest.raises(InputError, match=f"^layout is 'v4'; cache can only be {names}"):
        ridgeline.mla_sparse(q, cache, indices, softmax_scale=0.1, layout="v4")
    for options in ({}, {"use_legacy": True}):
        with pytest.raises(InputError, match=f"Set kv_format to {names}"):
            flash_mla.flash_mla_with_kvcache(q, cache, None, None, LATENT, None, indices=indices, **options)
    with pytest.raises(InputError, match=r"^kv_format is 'V41', whose scales lie"):
        flash_mla.flash_mla_with_kvcache(q, cache, None, None, LATENT, None, indices=indices, kv_format="V41")
