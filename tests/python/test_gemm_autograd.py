"""What autograd sees of the products: their writes, and that they have no gradient."""

import pytest
import torch
from torch.autograd import forward_ad

import ridgeline
from device import DEVICE


def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def test_a_write_bumps_the_version():
    out, counts, bits = ones(2, 8), ones(2, 2, dtype=torch.int32), ones(2, 16, dtype=torch.uint8)
    factor = ones(2, 8).requires_grad_()
    losses = [(factor * out).sum(), (factor[:, :2] * counts).sum()]
    ridgeline.gemm(ones(2, 16), ones(8, 16), out=out[:])
    ridgeline.bit_gemm(bits, bits, out=counts)
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_an_inference_tensor_can_be_written():
    with torch.inference_mode():
        assert (ridgeline.gemm(ones(2, 16), ones(8, 16), out=ones(2, 8)) == 16).all()


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("tracked", ["a", "b", "bias", "residual"])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_backward_pass_is_refused_and_not_cut_short(tracked, in_place, backend):
    def block(a, b, bias, residual):
        residual = residual * 1
        out = ridgeline.gemm(a, b, bias=bias, residual=residual, out=residual if in_place else None)
        return (residual if in_place else out) + a.sum()

    torch.compiler.reset()
    tensors = {"a": ones(2, 16), "b": ones(8, 16), "bias": ones(8), "residual": ones(2, 8)}
    tensors[tracked].requires_grad_()
    out = (torch.compile(block, backend=backend, fullgraph=True) if backend else block)(**tensors)
    assert (out == 50).all()
    with pytest.raises(ridgeline.Error, match="has no gradient"):
        out.sum().backward()


def test_a_tangent_is_refused():
    with forward_ad.dual_level(), pytest.raises(ridgeline.Error, match="has no gradient"):
        ridgeline.gemm(forward_ad.make_dual(ones(2, 16), ones(2, 16)), ones(8, 16))


def test_the_product_of_signs_needs_k():
    bits = ridgeline.pack_bits(ones(2, 13))
    assert (ridgeline.bit_gemm(bits, bits, product="signs", k=13) == 13).all()
    with pytest.raises(ridgeline.InputError, match="k is missing"):
        ridgeline.bit_gemm(bits, bits, product="signs")
