"""Products with fp8 weights, a norm or a batch, against float64."""

import pytest
import torch

import ridgeline
from cases import normal
from device import DEVICE
from harness.quantised import Stored, dequantise, quantise, random_matrices
from ridgeline import RmsNorm, int4

pytestmark = pytest.mark.usefixtures("seeded")

BF16, FP16, E4M3 = torch.bfloat16, torch.float16, torch.float8_e4m3fn
# Hopper's fp8 tensor cores keep about 14 bits of a sum.
FP8_SUMS = 3e-3


def weights(*shape):
    return random_matrices("fp8", *shape, device=DEVICE)


def product(a, b, **options):
    return ridgeline.gemm(a, b.values, b_scales=b.scales, **options)


def assert_rounded(out, expected, of_rms=1e-4):
    rms = expected.square().mean().sqrt().item()
    torch.testing.assert_close(out.double(), expected, rtol=torch.finfo(out.dtype).eps / 2, atol=of_rms * rms)


def error(out, expected):
    return ((out.double() - expected).norm() / expected.norm()).item()


def normalised(a, weight, residual=None):
    total = a if residual is None else a + residual
    return (total.double() * weight / (total.double().square().mean(-1, keepdim=True) + 1e-6).sqrt()).to(a.dtype), total


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 139, 400), (2, 20, 32), (3, 200, 288), (13, 70, 131), (40, 136, 288)])
def test_16_bit_activations_are_exact(m, n, k, dtype):
    a, b = normal(m, k, dtype=dtype), weights(n, k)
    assert_rounded(product(a, b, quantise=False), a.double() @ b.exact().T)


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("m", [1, 5, 20])
def test_every_code_is_widened_exactly(m, dtype):
    codes = torch.arange(256, dtype=torch.uint8, device=DEVICE)
    codes[[0x7F, 0xFF]] = 0
    b = Stored(
        "fp8", torch.stack([codes.roll(shift) for shift in range(32)], 1).view(E4M3), torch.ones(2, 1, device=DEVICE)
    )
    a = torch.eye(32, dtype=dtype, device=DEVICE)[3 : 3 + m]
    assert torch.equal(product(a, b, quantise=False).double(), b.exact().T[3 : 3 + m])


@pytest.mark.parametrize(("m", "n", "k"), [(3, 200, 288), (70, 77, 131), (260, 136, 160)])
@pytest.mark.parametrize("by_columns", [False, True])
def test_quantised_activations_with_any_strides(m, n, k, by_columns):
    (values, scales), b = quantise(normal(m, k)), weights(n, k)
    values, expected = values.contiguous(), dequantise(values, scales) @ b.exact().T
    if by_columns:
        scales = torch.full((scales.shape[1], m + 3), torch.nan, device=DEVICE).T[:m].copy_(scales)
        b = b._replace(scales=b.scales.T.contiguous().T)
    assert_rounded(product(values, b, a_scales=scales), expected, FP8_SUMS)


def test_quantised_activations_give_the_type_of_out():
    (values, scales), b = quantise(normal(2, 3, 128)), weights(16, 128)
    assert product(values, b, a_scales=scales).dtype is BF16
    out = product(values, b, a_scales=scales, out=normal(2, 3, 16, dtype=FP16))
    assert_rounded(out, dequantise(values, scales) @ b.exact().T, FP8_SUMS)


@pytest.mark.parametrize("m", [1, 16, 33])
@pytest.mark.parametrize("outliers", [1, 1000])
def test_the_error_is_that_of_deepseeks_quantisation_or_less(m, outliers):
    a, b = normal(m, 515), weights(96, 515)
    a[:, 7::150] *= outliers
    expected = a.double() @ b.exact().T
    theirs = (dequantise(*quantise(a)) @ b.exact().T).to(BF16)
    assert error(product(a, b), expected) <= 1.03 * error(theirs, expected)


@pytest.mark.parametrize("m", [1, 3, 20])
def test_blocks_of_zeros_and_extreme_sizes(m):
    a, b = normal(m, 384), weights(136, 384)
    a[:, :128], b.values.view(torch.uint8)[:128, 128:256], b.scales[0, 1] = 0, 0, 0
    for size in (1e-20, 1e20):
        assert error(product(a * size, b), (a * size).double() @ b.exact().T) < (0.04 if m > 16 else 3e-3)
    assert not product(a * 0, b).any()


@pytest.mark.parametrize("m", [4, 20])
def test_nan_stays_in_its_row(m):
    a, b = normal(m, 256), weights(24, 256)
    clean = product(a, b)
    a[1, 5], a[2, 200] = torch.nan, torch.inf
    out = product(a, b)
    assert not out[1:3].isfinite().any()
    assert torch.equal(out[[0, *range(3, m)]], clean[[0, *range(3, m)]])


@pytest.mark.parametrize(("m", "quantised"), [(1, False), (6, False), (6, True), (130, True)])
@pytest.mark.parametrize("n", [2 * 128, 2 * 136])
def test_swiglu_with_every_other_part(m, quantised, n):
    a, b, bias, residual = normal(m, 144), weights(n, 144), normal(n), normal(m, n // 2)
    values, scales = quantise(a)
    gate, value = (0.5 * (dequantise(values, scales) if quantised else a.double()) @ b.exact().T + bias).chunk(2, 1)
    expected = torch.nn.functional.silu(gate) * value + residual
    options = {"scale": 0.5, "bias": bias, "activation": "swiglu", "residual": residual, "out": residual}
    out = product(values.contiguous(), b, a_scales=scales, **options) if quantised else product(a, b, **options)
    assert_rounded(out, expected, 3 * FP8_SUMS if quantised else 1e-4)


@pytest.mark.parametrize("m", [1, 130])
def test_a_users_epilogue(m):
    a, b = normal(m, 128), weights(72, 128)
    source = "float epilogue(float x, Place at) { return x + at.row - 0.25f * at.column; }"
    places = torch.arange(m, device=DEVICE)[:, None] - 0.25 * torch.arange(72, device=DEVICE)
    expected = product(a, b, activation="gelu").double() + places
    assert_rounded(product(a, b, activation="gelu", epilogue=source), expected, 3e-3)


@pytest.mark.parametrize(("m", "n", "is_fp8"), [(3, 72, False), (19, 70, True), (130, 72, True)])
def test_a_users_epilogue_never_sees_what_lies_past_the_last_row(m, n, is_fp8):
    a, b = normal(m, 128), weights(n, 128) if is_fp8 else Stored("bf16", normal(n, 128), None)
    source = "float epilogue(float x, Place) { if (!(fabsf(x) < 1e4f)) __trap(); return x; }"
    assert torch.equal(product(a, b, epilogue=source), product(a, b))


@pytest.mark.parametrize("m", [1, 2, 5, 20])
@pytest.mark.parametrize("sum_in", [None, "own", "residual", "a"])
def test_the_norm(m, sum_in):
    a, b, weight = normal(m, 2 * 272)[:, :272], weights(40, 272), normal(272)
    residual = None if sum_in is None else 3 * normal(m, 272)
    x, total = normalised(a.clone(), weight, residual)
    written = {None: None, "own": torch.empty_like(x), "residual": residual, "a": a}[sum_in]
    out = product(a, b, norm=RmsNorm(weight, 1e-6, residual, written))
    assert error(out, x.double() @ b.exact().T) < (0.04 if m > 16 else 3e-3)
    assert written is None or torch.equal(written, total)


@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize("constant", [False, True])
def test_the_norms_result_is_kept_for_other_products(m, constant):
    a, b, weight, residual = normal(m, 272), weights(40, 272), normal(272), normal(m, 272)
    for quantises in (False, True):
        kept = normal(m, 2 * 272)[:, :272]
        norm, options = RmsNorm(weight, 1e-6, residual), {"quantise": quantises}
        out = product(a, b, norm=norm._replace(out=kept), constant_weights=constant, **options)
        assert error(kept, normalised(a, weight, residual)[0].double()) < 1e-3
        assert torch.equal(out, product(a, b, norm=norm, **options))
    with pytest.raises(ridgeline.InputError, match="the norm's out"):
        product(a, b, norm=RmsNorm(weight, 1e-6, out=a))


@pytest.mark.parametrize("kind", ["bf16", "fp8"])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (9, 71, 4096),
        (70, 200, 256),
        *(pytest.param(*shape, marks=pytest.mark.gpu) for shape in [(9000, 256, 7168), (5000, 4096, 512)]),
    ],
)
def test_weights_that_are_loaded_early_give_the_same_bits(m, n, k, kind):
    a, b = normal(m, k), random_matrices(kind, n, k, device=DEVICE)
    assert torch.equal(product(a, b, constant_weights=True), product(a, b))


STATIONARY = [
    (3, 200, 128),
    (8, 70, 1152),
    (13, 300, 640),
    (32, 600, 2048),
    *(pytest.param(m, *shape, marks=pytest.mark.gpu) for m in (2, 7, 16, 29) for shape in [(2112, 7168), (7168, 2048)]),
]


@pytest.mark.parametrize(("m", "n", "k"), STATIONARY)
def test_constant_weights_meet_rows_and_blocks_of_any_size_exactly(m, n, k):
    """The kernel that holds all its weights takes the activations through fp16."""
    sizes = 2.0 ** torch.randint(-60, 60, (m, 1), device=DEVICE) * 2.0 ** torch.randint(-3, 3, (m, k), device=DEVICE)
    a, b = (normal(m, k) * sizes).to(BF16), weights(n, k)
    a[0, :128], a[-1, 5] = 0, a[-1, 5] * 2.0**24
    b.values.view(torch.uint8)[:, 5] = 0
    out, expected = product(a, b, quantise=False, constant_weights=True), a.double() @ b.exact().T
    for row in range(m):
        assert_rounded(out[row], expected[row])
    a[1, -1] = torch.nan
    spoilt = product(a, b, quantise=False, constant_weights=True)
    assert spoilt[1].isnan().all()
    assert torch.equal(spoilt[::2], out[::2])


@pytest.mark.parametrize("kind", ["bf16", "fp8"])
@pytest.mark.parametrize(("m", "n", "k"), STATIONARY)
def test_the_norm_inside_a_product_of_several_rows(m, n, k, kind):
    a, b, weight, residual = (
        normal(m, 2 * k)[:, :k],
        random_matrices(kind, n, k, device=DEVICE),
        normal(k),
        normal(m, k),
    )
    a *= torch.arange(1, m + 1, device=DEVICE)[:, None]
    total, kept = torch.empty_like(residual), torch.empty_like(residual) if kind == "bf16" else None
    out = product(a, b, quantise=False, norm=RmsNorm(weight, 1e-6, residual, total, kept), constant_weights=True)
    x = torch.nn.functional.rms_norm((a + residual).double(), [k], weight.double(), 1e-6)
    assert torch.equal(total, a + residual)
    assert error(out, x @ b.exact().T) < 2.6e-3
    assert kept is None or error(kept, x) < 1.8e-3


@pytest.mark.parametrize("kind", ["bf16", "fp8"])
@pytest.mark.parametrize(("m", "n", "k"), [(3, 200, 128), (13, 300, 640), (32, 64, 2048)])
def test_a_stationary_product_rounds_its_rows_once_before_the_norms_factor(m, n, k, kind):
    a, b, weight = normal(m, k), random_matrices(kind, n, k, device=DEVICE), normal(k)
    factor = (a.double().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    out = product(a, b, quantise=False, norm=RmsNorm(weight, 1e-6))
    assert_rounded(out, (a * weight).double() @ b.exact().T * factor)


@pytest.mark.parametrize("m", [1, 20])
def test_the_norm_with_other_weights(m):
    a, b, weight = 300 * normal(m, 128, dtype=FP16), normal(24, 128, dtype=FP16), normal(128, dtype=FP16)
    x, norm = normalised(a, weight)[0], RmsNorm(weight, 1e-6)
    assert error(ridgeline.gemm(a, b, norm=norm), x.double() @ b.double().T) < 5e-4
    tensors = {
        "weight_packed": torch.randint(1 << 30, (24, 16)).int(),
        "weight_scale": torch.rand(24, 1).half(),
        "weight_shape": torch.tensor([24, 128]),
    }
    packed = int4.pack(tensors, "compressed-tensors", 128, dtype=FP16, device=DEVICE)
    assert error(ridgeline.gemm(a, packed, norm=norm), ridgeline.gemm(x, packed).double()) < 1e-3


@pytest.mark.parametrize("m", [1, 5, 70])
@pytest.mark.parametrize("kind", ["bf16", "fp8"])
def test_a_batch_of_heads_reads_and_writes_them_where_they_lie(m, kind):
    q, b = normal(m, 3, 192), random_matrices(kind, 3, 136, 128, device=DEVICE)
    whole = torch.zeros(m, 3, 200, dtype=BF16, device=DEVICE)
    a = q[..., :128].transpose(0, 1)
    ridgeline.gemm(a, b.values, b_scales=b.scales, scale=2.0, out=whole[..., :136].transpose(0, 1))
    assert_rounded(whole[..., :136].transpose(0, 1), 2 * a.double() @ b.exact().mT)
    assert not whole[..., 136:].any()


def test_empty_products():
    assert product(normal(0, 128), weights(8, 128)).shape == (0, 8)
    assert ridgeline.gemm(normal(0, 2, 16), normal(0, 8, 16)).shape == (0, 2, 8)
    for m in (1, 20):
        assert not product(normal(m, 0), weights(8, 0)).any()


def refusals():
    a, (_, b, scales), norm = normal(3, 256), weights(16, 256), RmsNorm(normal(256), 1e-6)
    values, a_scales = quantise(a)
    wide = normal(3, 512)
    return {
        "b_scales is missing": ((a, b), {}),
        r"b_scales has shape \[2, 1\]": ((a, b), {"b_scales": scales.T}),
        "b_scales is .*float16": ((a, b), {"b_scales": scales.half()}),
        "b is .*bfloat16": ((a, normal(16, 256)), {"b_scales": scales}),
        "a is .*e4m3": ((values, b), {"b_scales": scales}),
        "a_scales has shape": ((values, b), {"b_scales": scales, "a_scales": a_scales[:2]}),
        "a_scales are given without b_scales": ((values, normal(16, 256)), {"a_scales": a_scales}),
        "quantise is set without": ((a, normal(16, 256)), {"quantise": True}),
        "a norm needs 16-bit": ((values, b), {"b_scales": scales, "a_scales": a_scales, "norm": norm}),
        "epsilon is 0": ((a, b), {"b_scales": scales, "norm": norm._replace(epsilon=0.0)}),
        "norm_weight has shape": ((a, b), {"b_scales": scales, "norm": norm._replace(weight=normal(128))}),
        "norm must be": ((a, b), {"b_scales": scales, "norm": norm.weight}),
        "residual_out overlaps": (
            (a, b),
            {"b_scales": scales, "norm": RmsNorm(*norm[:2], wide[:, :256], wide[:, 8:264])},
        ),
        "SwiGLU needs a multiple of 16": ((a, b[:12]), {"b_scales": scales, "activation": "swiglu"}),
        "cannot have a bias": ((a[None], b[None]), {"b_scales": scales[None], "bias": normal(16)}),
        "each row of a": ((normal(2, 3, 20), normal(2, 8, 24)[..., :20]), {}),
        "a has shape": ((a, normal(2, 8, 256)), {}),
    }


@pytest.mark.parametrize("cause", refusals())
def test_a_wrong_argument_is_named(cause):
    arguments, options = refusals()[cause]
    with pytest.raises(ridgeline.InputError, match=cause):
        ridgeline.gemm(*arguments, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 3, 16, 32, 128, 1088])
@pytest.mark.parametrize(("n", "k"), [(576, 7168), (2112, 288), (2048, 10944), (7168, 2048)])
def test_the_sizes_of_models(m, n, k):
    a, b = normal(m, k), weights(n, k)
    values, scales = quantise(a)
    assert_rounded(product(a, b, quantise=False), a.double() @ b.exact().T)
    assert_rounded(product(values.contiguous(), b, a_scales=scales), dequantise(values, scales) @ b.exact().T, FP8_SUMS)
    first = product(a, b)
    assert error(first, a.double() @ b.exact().T) < 0.03
    assert all(torch.equal(product(a, b), first) for _ in range(20))
