import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import ridgeline
from cases import BF16, FP16, normal
from device import DEVICE
from int4_cases import layer_on_disk, nibbles
from ridgeline import int4

functional = torch.nn.functional


def assert_rounded(actual, expected):
    relative = 2**-8 if actual.dtype is BF16 else 2**-11
    torch.testing.assert_close(actual.double(), expected, rtol=relative, atol=2e-4 * float(expected.std()))


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_views_of_any_alignment_with_every_built_in_part(dtype):
    a, b = normal(2, 5, 140, dtype=dtype)[..., 3:134], normal(77, 131, dtype=dtype)
    bias, residual = normal(77, dtype=dtype), normal(2, 5, 77, dtype=dtype)
    expected = functional.gelu(0.125 * a.double() @ b.double().T + bias) + residual
    out = ridgeline.gemm(a, b, scale=0.125, bias=bias, activation="gelu", residual=residual, out=residual)
    assert out is residual
    assert_rounded(out, expected)


def test_swiglu_takes_the_gate_first():
    a, b = normal(9, 64), normal(96, 64) / 8
    gate, value = (a.double() @ b.double().T).chunk(2, -1)
    assert_rounded(ridgeline.gemm(a, torch.nn.Parameter(b), activation="swiglu"), functional.silu(gate) * value)


def test_empty_extents():
    assert ridgeline.gemm(normal(0, 8), normal(4, 8)).shape == (0, 4)
    bias = normal(4)
    assert torch.equal(ridgeline.gemm(normal(3, 0), normal(4, 0), bias=bias), bias.expand(3, 4))


def test_an_epilogue_as_text_and_as_a_file(tmp_path):
    source = "float epilogue(float x, Place at) {\n  return 3 * tanhf(x / 3) * at.data<float>()[at.column];\n}"
    (tmp_path / "cap.cuh").write_text(source, encoding="utf-16")
    a, b, factors = normal(4, 64), normal(24, 64) / 4, normal(24, dtype=torch.float32)
    expected = 3 * torch.tanh(a.double() @ b.double().T / 3) * factors
    for epilogue in (source, tmp_path / "cap.cuh"):
        assert_rounded(ridgeline.gemm(a, b, epilogue=epilogue, epilogue_data=factors), expected)
    with pytest.raises(ridgeline.InputError, match=r'epilogue\(2\): error: identifier "tanhh" is undefined'):
        ridgeline.gemm(a, b, epilogue=source.replace("tanhf", "tanhh"))


@pytest.mark.parametrize("dtype", [BF16, FP16, torch.float32, torch.int8, torch.bool])
def test_bits_are_packed_as_numpy_does(dtype):
    values = (3 * normal(3, 2, 77)).round().to(dtype)
    assert np.array_equal(ridgeline.pack_bits(values).cpu().numpy(), np.packbits((values > 0).cpu().numpy(), -1))


def test_bit_products():
    a, b = normal(7, 1203), normal(90, 1203)
    x, y = (a > 0).double(), (b > 0).double()
    expected = {"ones": x @ y.T, "signs": (2 * x - 1) @ (2 * y - 1).T, "hamming": (x[:, None] != y).sum(-1)}
    for product, result in expected.items():
        actual = ridgeline.bit_gemm(ridgeline.pack_bits(a), ridgeline.pack_bits(b), product=product, k=1203)
        assert torch.equal(actual, result.int())


def unpacked(weight):
    """The weights that kernels/gemm/int4.hpp describes."""
    size = weight.group_size if weight.group_size in (32, 64) else 128
    bands, blocks, groups = -(-weight.n // 8), -(-weight.k // 32), -(-weight.k // size)
    words, both, order = weight.data.split([bands * blocks * 32, bands * groups * 8, weight.k])
    shifts = 4 * torch.arange(4)[:, None] + 16 * torch.arange(2)
    codes = words.view(bands, blocks, 8, 4, 1, 1) >> shifts & 15  # band, block, feature, lane, eight, one of a pair
    codes = codes.permute(0, 2, 1, 4, 3, 5).reshape(8 * bands, -1)[: weight.n, : weight.k]
    both = both.view(bands, groups, 8).mT.reshape(8 * bands, groups)[: weight.n, torch.arange(weight.k) // size]
    return ((codes - (both >> 16 & 15)) * both.short().view(weight.dtype))[:, order.argsort()]


@pytest.mark.parametrize("format", ["gptq", "gptq_v2", "awq"])
def test_packing_keeps_every_weight(format):
    tensors, weights = layer_on_disk(format)
    assert torch.equal(unpacked(int4.pack(tensors, format, 64, dtype=FP16, device="cpu")), weights)


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("size", [32, 128, -1])
def test_packing_agrees_with_the_compressed_tensors_package(size, symmetric, dtype):
    quantization = pytest.importorskip("compressed_tensors.quantization")
    compressor = pytest.importorskip("compressed_tensors.compressors").PackedQuantizationCompressor
    n, k = 21, 384
    strategy = {"strategy": "channel"} if size < 0 else {"strategy": "group", "group_size": size}
    arguments = quantization.QuantizationArgs(num_bits=4, symmetric=symmetric, **strategy)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    scales = (0.2 + torch.rand(n, 1 if size < 0 else k // size) / 5).to(dtype)
    zeros = (torch.randint(-8, 8, scales.shape) * (not symmetric)).to(torch.int8)
    state = {"weight": torch.randn(n, k).to(dtype), "weight_scale": scales, "weight_zero_point": zeros}
    tensors = compressor.compress(state, scheme)
    expected = compressor.decompress(tensors, scheme)["weight"]
    for each in (tensors, tensors | {"weight_zero_point": zeros, "weight_g_idx": torch.full((k,), -1)}):
        assert torch.equal(unpacked(int4.pack(each, "compressed-tensors", size, dtype=dtype, device="cpu")), expected)


def test_a_sharded_folder_loads(tmp_path):
    tensors, weights = layer_on_disk("gptq_v2")
    tensors = {f"mlp.up.{name}": tensor.contiguous() for name, tensor in tensors.items()}
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 64, "checkpoint_format": "gptq_v2"}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    save_file({"mlp.up.scales": tensors.pop("mlp.up.scales"), "norm.weight": torch.ones(3)}, tmp_path / "1.safetensors")
    save_file(tensors | {"mlp.up.bias": torch.arange(24.0)}, tmp_path / "2.safetensors")
    ((name, layer),) = int4.load(tmp_path, dtype=FP16, device="cpu").items()
    assert name == "mlp.up"
    assert torch.equal(unpacked(layer.int4_weight), weights)
    assert torch.equal(layer.bias, torch.arange(24.0).half())

    (tmp_path / "1.safetensors").unlink()
    with pytest.raises(ridgeline.InputError, match=r"mlp\.up: scales is missing"):
        int4.load(tmp_path, device="cpu")
    (tmp_path / "1.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ridgeline.InputError, match=r"1\.safetensors cannot be read as safetensors"):
        int4.load(tmp_path, device="cpu")


@pytest.mark.parametrize("format", ["gptq", "awq"])
def test_linear(format):
    tensors, weights = layer_on_disk(format)
    x, bias = normal(3, 2, 256, dtype=FP16).transpose(0, 1), normal(24, dtype=FP16)
    layer = int4.Linear(int4.pack(tensors, format, 64, dtype=FP16, device=x.device), bias)
    assert_rounded(layer(x), x.double() @ weights.to(x.device).double().T + bias)
    with pytest.raises(ridgeline.InputError, match=r"b was packed for torch\.float16"):
        ridgeline.gemm(x.to(BF16), layer.int4_weight)


@pytest.mark.parametrize(("dtype", "largest"), [(BF16, 2.0**121), (FP16, 4096.0)])
def test_the_kernel_widens_exactly_from_subnormal_scales_to_the_largest(dtype, largest):
    n, k, random = 1024, 128, torch.Generator().manual_seed(1)
    codes, zeros = torch.randint(16, (k, n), generator=random), torch.randint(16, (1, n), generator=random)
    largest_bits = int(torch.tensor(largest, dtype=dtype).view(torch.int16))
    scales = torch.linspace(0, largest_bits, n).short().view(dtype)[None] * (-1) ** torch.arange(n)
    tensors = {"qweight": nibbles(codes.T).T, "qzeros": nibbles(zeros), "scales": scales}
    inputs = 9 * torch.arange(14)  # every place in a word
    picking = torch.eye(k, dtype=dtype)[inputs].to(DEVICE)
    weights = ridgeline.gemm(picking, int4.pack(tensors, "gptq_v2", k, dtype=dtype, device=DEVICE))
    assert torch.equal(weights.cpu(), ((codes - zeros) * scales)[inputs])


def chain(layer, x, b):
    hidden = ridgeline.gemm(layer(x), b, activation="swiglu", epilogue="float epilogue(float x, Place) { return -x; }")
    bits = ridgeline.pack_bits(hidden)
    return hidden, ridgeline.bit_gemm(bits, bits, product="hamming", k=hidden.shape[-1])


def chain_arguments(device):
    layer = int4.Linear(int4.pack(layer_on_disk("gptq")[0], "gptq", 64, device=device))
    return layer, torch.randn(5, 256, dtype=BF16, device=device), torch.randn(40, 24, dtype=BF16, device=device)


def test_calls_compile_into_one_graph_without_a_gpu():
    results = torch.compile(chain, fullgraph=True, backend="aot_eager")(*chain_arguments("meta"))
    assert [(each.shape, each.dtype) for each in results] == [((5, 20), BF16), ((5, 5), torch.int32)]


def test_compiled_calls_give_the_eager_bits():
    arguments = chain_arguments(DEVICE)
    torch.testing.assert_close(torch.compile(chain, fullgraph=True)(*arguments), chain(*arguments), atol=0, rtol=0)


def test_an_l2_window_changes_no_bit():
    arguments = chain_arguments(DEVICE)
    with ridgeline.l2_window(arguments[0].packed):
        inside = chain(*arguments)
    torch.testing.assert_close(inside, chain(*arguments), atol=0, rtol=0)


@pytest.mark.gpu
def test_captured_calls_give_the_eager_bits():
    arguments = chain_arguments(DEVICE)
    eager = chain(*arguments)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), ridgeline.l2_window(arguments[0].packed):
        with torch.cuda.graph(graph, stream=stream):
            captured = chain(*arguments)
        graph.replay()
    torch.testing.assert_close(captured, eager, atol=0, rtol=0)
