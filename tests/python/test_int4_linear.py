"""`int4.Linear` beside a `torch.nn.Linear` that has the same weights."""

import copy
import io
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import ridgeline
from device import DEVICE
from int4_cases import CT, layer_on_disk
from ridgeline import int4

BF16, FP16 = torch.bfloat16, torch.float16
N, K = 24, 256


def pair(format="gptq", dtype=BF16, bias=True, n=N, k=K, size=64):
    """The scales have 8 bits, so that either 16-bit type holds them exactly."""
    tensors, weights = layer_on_disk(format, n, k, size, BF16)
    dense = nn.Linear(k, n, bias, DEVICE, dtype).requires_grad_(False)
    dense.weight.copy_(weights)
    return int4.Linear(int4.pack(tensors, format, size, dtype=dtype, device=DEVICE), dense.bias), dense


def inputs(*shape, dtype=BF16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(DEVICE, dtype)


def assert_near(actual, expected):
    """To a few roundings in bf16 of values near 1. A wrong code, scale or zero point is far outside that."""
    torch.testing.assert_close(actual, expected, rtol=2**-7, atol=2**-6)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


VIEWS = {
    "1-D": lambda: inputs(K),
    "4-D": lambda: inputs(2, 1, 3, K),
    "no rows": lambda: inputs(0, K),
    "no inner rows": lambda: inputs(2, 0, K),
    "transposed": lambda: inputs(K, 3).T,
    "unevenly spaced": lambda: inputs(2, 4, K)[:, :3],
    "every other column": lambda: inputs(3, 2 * K)[:, ::2],
    "unaligned": lambda: inputs(3 * K + 1)[1:].view(3, K),
    "expanded": lambda: inputs(1, K).expand(3, K),
}


@pytest.mark.parametrize("format", ["gptq", "awq"])
@pytest.mark.parametrize("view", VIEWS)
def test_any_view(view, format):
    layer, dense = pair(format)
    assert_near(layer(input=VIEWS[view]()), dense(VIEWS[view]()))


@pytest.mark.parametrize("x", [lambda: inputs(2, K, dtype=FP16), lambda: inputs(2, K - 1), lambda: inputs()])
def test_a_wrong_input_is_refused(x):
    with pytest.raises(ridgeline.InputError, match=r"the layer takes torch\.bfloat16 \[\.\.\., 256\]"):
        pair()[0](x())


def test_attributes_and_hooks():
    layer, dense = pair()
    assert repr(layer).startswith(repr(dense)[:-1])
    assert [name for name, _ in layer.named_parameters()] == ["bias"]
    assert pair(bias=False)[0].bias is None
    layer.register_forward_pre_hook(lambda _, arguments: 2 * arguments[0])
    layer.register_forward_hook(lambda _, __, out: -out)
    assert_near(layer(inputs(2, K)), -dense(2 * inputs(2, K)))


@pytest.mark.parametrize("format", ["gptq", "awq", CT])
@pytest.mark.parametrize(("n", "k", "size"), [(8, 32, 32), (40, 200, 64), (16, 520, 256), (24, 136, 128)])
def test_the_weight_is_the_checkpoints(format, n, k, size):
    layer, dense = pair(format, n=n, k=k, size=size)
    assert torch.equal(layer.weight, dense.weight)


def assign_data(weight):
    weight.data = torch.zeros_like(weight)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        nn.init.zeros_,
        nn.init.normal_,
        assign_data,
        lambda weight: weight.data.add_(1),
        lambda weight: weight.T[0].zero_(),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: weight.requires_grad_(),
        lambda weight: torch.neg(weight.clone(), out=weight),
    ],
)
def test_a_write_to_the_weight_is_refused(write, mode):
    layer, _ = pair()
    with mode():
        layer.weight.clone().zero_()
        with pytest.raises(ridgeline.InputError, match="cannot be changed"):
            write(layer.weight)


@pytest.mark.parametrize("stored", [BF16, FP16, torch.float32])
@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_autocast(stored, dtype):
    layer, dense = (each.to(stored) for each in pair())
    x, y = (inputs(3, K, dtype=torch.float32).requires_grad_() for _ in range(2))
    with torch.autocast(DEVICE, dtype):
        actual, expected = layer(x), dense(y)
    assert_near(actual, expected)
    (actual.sum() + expected.sum()).backward()
    assert_near(x.grad, y.grad)


@pytest.mark.parametrize("shape", [(K,), (2, 3, K)])
@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_gradients_reach_the_input_and_the_bias(shape, backend):
    def gradients(module):
        x = inputs(*shape).requires_grad_()
        module.bias.requires_grad_()
        run = torch.compile(module, backend=backend, fullgraph=True) if backend else module
        return torch.autograd.grad(run(x).mul_(2), (x, module.bias), inputs(*shape[:-1], N))

    assert_near(*map(gradients, pair()))


@pytest.mark.parametrize(
    "use",
    [
        lambda module, x: torch.vmap(module)(x),
        lambda module, x: torch.func.jvp(module, (x,), (x.flip(0),)),
        lambda module, x: torch.func.grad(lambda x: module(x).sum())(x),
        lambda module, x: torch.fx.symbolic_trace(nn.Sequential(module))(x),
        lambda module, x: make_fx(module)(x.flip(0))(x),
        lambda module, x: module(torch.nested.nested_tensor([x[:1], x[1:]], layout=torch.jagged)).values(),
        lambda module, x: torch.export.export(module, (x.flip(0),)).module()(x),
        lambda module, x: torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")(x),
        lambda module, x: torch.inference_mode()(module)(x),
    ],
    ids=["vmap", "jvp", "grad", "fx", "make_fx", "nested", "export", "compile", "inference"],
)
def test_transforms(use):
    assert_near(*(use(module, inputs(3, K)) for module in pair()))


@pytest.mark.parametrize("tracked", [False, True])
def test_an_exported_layer_refuses_a_backward_pass(tracked):
    layer, dense = pair()
    x = inputs(3, K).requires_grad_()
    out = torch.export.export(layer, (inputs(3, K).requires_grad_(tracked),)).module()(x)
    assert_near(out, dense(x))
    with pytest.raises(ridgeline.Error, match="has no gradient"):
        (out.sum() + x.sum()).backward()


def test_autocast_compiles():
    layer, dense = pair()
    with torch.autocast(DEVICE, FP16):
        assert_near(torch.compile(layer, fullgraph=True, backend="aot_eager")(inputs(3, K)), dense(inputs(3, K)))


CASTS = {
    "half": lambda module: module.half(),
    "float": lambda module: module.float(),
    "double": lambda module: module.double(),
    "to": lambda module: module.to(DEVICE, FP16),
    "type": lambda module: module.type(FP16),
    "cpu": lambda module: module.cpu().half().to(DEVICE),
}


@pytest.mark.parametrize("cast", CASTS.values(), ids=CASTS)
def test_a_cast_keeps_the_weights(cast):
    layer, dense = (nn.Sequential(each) for each in pair())
    shared = layer[0].int4_weight
    words = shared.data.clone()
    x = inputs(3, K, dtype=cast(dense)[0].weight.dtype)
    assert_near(cast(layer)(x), dense(x))
    assert layer[0].weight.dtype is x.dtype
    assert torch.equal(shared.data, words)
    assert torch.equal(layer.bfloat16()[0].packed, words)


@pytest.mark.parametrize(("source", "target"), [(BF16, FP16), (FP16, BF16)])
def test_a_cast_gives_the_words_that_packing_does(source, target):
    tensors, _ = layer_on_disk("gptq", dtype=source)
    tensors["scales"][0] *= -1
    first, second = (int4.pack(tensors, "gptq", 64, dtype=dtype, device=DEVICE) for dtype in (source, target))
    assert torch.equal(int4.Linear(first).to(target).packed, second.data)


@pytest.mark.parametrize("factor", [2.0**20, 2.0**-20])
def test_scales_outside_fp16_are_refused(factor):
    tensors, weights = layer_on_disk("gptq", dtype=BF16)
    tensors["scales"] *= factor
    layer = int4.Linear(int4.pack(tensors, "gptq", 64, device="cpu"))
    with pytest.raises(ridgeline.InputError, match="float16's range"):
        layer.half()
    assert torch.equal(layer.weight, weights * factor)
    for scales in (tensors["scales"], tensors["scales"].float()):
        with pytest.raises(ridgeline.InputError, match=r"fp16|float16"):
            int4.pack(tensors | {"scales": scales}, "gptq", 64, dtype=FP16, device="cpu")


def pickled(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=isinstance(value, dict))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_copies(duplicate, dtype):
    layer, x = pair()[0].to(dtype), inputs(3, K, dtype=dtype)
    twin, expected = duplicate(layer), layer(x)
    layer.packed.zero_()
    assert_same(twin(x), expected)


@pytest.mark.parametrize("store", [pickled, lambda state: safetensors.torch.load(safetensors.torch.save(state))])
@pytest.mark.parametrize("dtype", [BF16, FP16, torch.float32])
def test_a_state_is_cast_to_the_layer_that_loads_it(store, dtype):
    source, target = (nn.Sequential(pair(format)[0]) for format in ("gptq", "awq"))
    target.to(dtype).load_state_dict(store(source.state_dict()))
    assert_same(target(inputs(3, K, dtype=dtype)), source.to(dtype)(inputs(3, K, dtype=dtype)))


@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_on_the_meta_device_takes_a_state(bias):
    source, x = pair(bias=bias)[0], inputs(3, K)
    assigned, emptied = (pair("awq", FP16, bias)[0].to("meta") for _ in range(2))
    assert assigned(x.to("meta", FP16)).shape == (3, N)
    with pytest.raises(ridgeline.InputError, match="the layer on the meta device"):
        assigned(x.half())
    assigned.load_state_dict(source.state_dict(), assign=True)
    emptied.to_empty(device=DEVICE).bfloat16().load_state_dict(source.state_dict())
    assert assigned.packed.data_ptr() == source.packed.data_ptr()
    assert_same([assigned(x), emptied(x)], [source(x)] * 2)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: pair(size=32)[0].state_dict(), "group_size=32.*Pack the checkpoint again"),
        (lambda: pair(n=20)[0].state_dict(), "out_features=20"),
        (lambda: pair()[0].state_dict() | {"_extra_state": torch.tensor([2, N, K, 64, 0, 1])}, "layout 2"),
        (lambda: {name: each.float() for name, each in pair()[0].state_dict().items()}, "must be the integers"),
        (lambda: {"packed": pair()[0].packed}, "both packed and _extra_state"),
    ],
)
def test_another_state_is_refused_and_changes_nothing(state, message):
    layer, _ = pair("awq")
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ridgeline.InputError, match=message):
        layer.load_state_dict(state(), strict=False)
    assert_same(layer.state_dict(), before)


def test_the_state_of_release_9c05108_opens():
    stored = torch.load(Path(__file__).parents[1] / "released" / "9c05108" / "int4_linear.pt")
    words, scales = stored["checkpoint"]["weight_packed"], stored["checkpoint"]["weight_scale"]
    weights = (((words[..., None] >> torch.arange(0, 32, 4) & 15).flatten(1) - 8) * scales).to(DEVICE)
    layer, _ = pair(bias=False, n=64, k=128, size=128)
    layer.load_state_dict(stored["state"])
    picked = torch.arange(0, 128, 17, device=DEVICE)
    assert_same(layer(torch.eye(128, dtype=BF16, device=DEVICE)[picked]), weights.T[picked])
    assert torch.equal(layer.weight, weights)
    packed_again = int4.Linear(int4.pack(stored["checkpoint"], CT, 128, device="cpu"))
    assert_same(dict(packed_again.state_dict()), dict(stored["state"]))
