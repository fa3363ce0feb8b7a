"""`int4.load` gives a checkpoint's weights exactly, or names what it cannot apply."""

import json

import pytest
import torch
from safetensors.torch import save_file

import ridgeline
from int4_cases import CT, FORMATS, layer_on_disk, nibbles
from ridgeline import int4
from ridgeline._checkpoint import tensor_files

UP, DOWN, HEAD = "model.layers.0.mlp.up", "model.layers.1.mlp.down", "lm_head"
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64, "desc_act": True, "sym": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm", "zero_point": True}


def group(targets=("Linear",), **weights):
    weights = {"num_bits": 4, "type": "int", "group_size": 64, "symmetric": False, "actorder": "group"} | weights
    return {"targets": targets, "weights": weights | {"strategy": weights.get("strategy", "group")}}


def compressed(*groups):
    groups = {f"group_{index}": each for index, each in enumerate(groups or [group()])}
    return {"quant_method": CT, "format": "pack-quantized", "config_groups": groups}


SETTINGS = {"gptq": GPTQ, "gptq_v2": GPTQ | {"checkpoint_format": "gptq_v2"}, "awq": AWQ, CT: compressed()}


class Checkpoint:
    def __init__(self, folder):
        self.folder, self.tensors, self.weights = folder, {"model.norm.weight": torch.ones(3)}, {}

    def add(self, format, *layers, size=64):
        for layer in layers:
            tensors, self.weights[layer] = layer_on_disk(format, 24 + 8 * len(self.weights), size=size)
            self.tensors |= {f"{layer}.{name}": tensor for name, tensor in tensors.items()}
        return self

    def load(self, settings, **options):
        """The names of the layers, whose weights have been checked."""
        if settings is not None:
            (self.folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
        save_file(self.tensors, self.folder / "model.safetensors")
        layers = int4.load(self.folder, dtype=torch.float16, device="cpu", **options)
        for name, layer in layers.items():
            assert torch.equal(layer.weight, self.weights[name]), name
        return set(layers)

    def refuses(self, settings, message, **options):
        with pytest.raises(ridgeline.InputError, match=message):
            self.load(settings, **options)


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(tmp_path)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(checkpoint, format):
    assert checkpoint.add(format, UP, DOWN, HEAD).load(SETTINGS[format]) == {UP, DOWN, HEAD}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "config", "format"),
    [
        ("config.json", {"text_config": {"quantization_config": compressed()}}, CT),
        ("config.json", {"compression_config": compressed() | {"sparsity_config": {"format": "dense"}}}, CT),
        ("quantize_config.json", {"bits": 4, "group_size": 64, "is_marlin_format": False, "damp_percent": 1}, "gptq"),
        ("quantize_config.json", {"method": "gptq", "format": "gptq_v2", "group_size": 64, "meta": {}}, "gptq_v2"),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM"}, "awq"),
    ],
)
def test_settings_as_each_tool_saves_them(checkpoint, name, config, format, encoding):
    (checkpoint.folder / name).write_text(json.dumps(config), encoding=encoding)
    assert checkpoint.add(format, UP).load(None) == {UP}


@pytest.mark.parametrize(
    ("format", "changes", "message"),
    [
        ("gptq", {"quant_method": "fp8"}, "quant_method is 'fp8'"),
        ("gptq", {"bits": 8}, "bits is 8; it must be 4"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        ("gptq", {"checkpoint_format": "gptq", "format": "gptq_v2"}, "disagree on its layout"),
        ("gptq", {"is_marlin_format": True}, "is_marlin_format"),
        ("gptq", {"pack_dtype": "int16"}, "pack_dtype is 'int16'"),
        ("gptq", {"rotation": "hadamard"}, "rotation = 'hadamard'"),
        ("gptq", {"adapter": {"name": "lora"}}, "adapter"),
        ("gptq", {"activation": "fp8"}, "activation"),
        ("gptq", {"act_bits": 8}, "act_bits is 8"),
        ("gptq", {"data_type": "mx_fp"}, "data_type"),
        ("gptq", {"interleaved": False}, "interleaved = False"),
        ("gptq", {"dynamic": {r"+:.*\.up": {"bits": 8}}}, f"{UP}: .*bits is 8"),
        ("gptq", {"dynamic": {r".*\.up": {"adapter": {"rank": 8}}}}, f"{UP}: .*adapter"),
        ("gptq", {"dynamic": {"(": {}}}, "malformed"),
        ("gptq", {"group_size": 32}, "rows of 256 weights have 4 scales"),
        ("awq", {"version": "gemv"}, "version is 'gemv'"),
        ("awq", {"format": "marlin"}, "format is 'marlin'"),
        ("awq", {"backend": "llm-awq"}, "backend is 'llm-awq'"),
        (CT, {"format": "marlin-24"}, "format is 'marlin-24'"),
        (CT, {"transform_config": {"config_groups": {}}}, "transform_config"),
        (CT, {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config"),
        (CT, {"config_groups": 3}, "malformed"),
        (CT, compressed(group(type="float")), "type is 'float'"),
        (CT, compressed(group(strategy="block")), "strategy is 'block'"),
        (CT, compressed(group(dynamic=True)), "dynamic = True"),
        (CT, compressed(group(codebook="nf4")), "codebook"),
        (CT, compressed(group() | {"input_activations": {"num_bits": 8}}), "input_activations"),
        (CT, compressed(group(["Linear", "Embedding"])), "quantises Embedding modules"),
    ],
)
def test_a_setting_is_refused_by_name(checkpoint, format, changes, message):
    checkpoint.add(format, UP).refuses(SETTINGS[format] | changes, message)


def test_config_json_does_not_hide_the_writers_own_file(checkpoint):
    own = checkpoint.add("gptq", UP).folder / "quantize_config.json"
    own.write_text(json.dumps(GPTQ | {"rotation": "random"}))
    checkpoint.refuses(GPTQ | {"rotation": None}, "rotation")
    own.write_text(json.dumps(GPTQ | {"checkpoint_format": "gptq_v2"}))
    checkpoint.refuses(GPTQ | {"checkpoint_format": "gptq"}, "checkpoint_format is both")


def test_a_plain_model_is_refused(checkpoint):
    checkpoint.refuses({}, "it is not quantised")


@pytest.mark.parametrize(
    ("format", "name"),
    [("gptq", name) for name in ("qweight", "qzeros", "scales", "g_idx")]
    + [("awq", name) for name in ("qweight", "qzeros")]
    + [(CT, name) for name in ("weight_packed", "weight_scale", "weight_zero_point", "weight_g_idx")],
)
def test_a_missing_tensor_is_refused_by_name(checkpoint, format, name):
    del checkpoint.add(format, UP, DOWN).tensors[f"{UP}.{name}"]
    checkpoint.refuses(SETTINGS[format], f"{UP}: {name} is missing")
    assert checkpoint.load(SETTINGS[format], layers=DOWN) == {DOWN}


def test_act_order_needs_a_real_order(checkpoint):
    checkpoint.add(CT, UP).tensors[f"{UP}.weight_g_idx"].fill_(-1)
    checkpoint.refuses(compressed(), "weight_g_idx is missing or unset")


@pytest.mark.parametrize(
    ("format", "key", "name"),
    [
        ("gptq", f"{UP}.lora_A.weight", "lora_A.weight"),
        ("gptq", f"base_model.model.{UP}.lora_B.weight", "lora_B.weight"),
        ("awq", "model.layers.0.mlp.act.scales", "act.scales"),
        ("awq", "model.layers.0.mlp.gelu_impl.scales", "gelu_impl.scales"),
        ("awq", f"{UP}.pre_quant_scale", "pre_quant_scale"),
        (CT, f"{UP}.input_scale", "input_scale"),
        (CT, f"{UP}.R4_input.weight", "R4_input.weight"),
    ],
)
def test_a_tensor_that_changes_a_layer_is_refused_by_name(checkpoint, format, key, name):
    checkpoint.add(format, UP, DOWN).tensors[key] = torch.rand(256)
    checkpoint.refuses(SETTINGS[format], f"has {key}, .*ignore=\\['{name}'\\]")
    checkpoint.refuses(SETTINGS[format], key, layers=[UP])
    assert checkpoint.load(SETTINGS[format], layers=[DOWN]) == {DOWN}
    assert checkpoint.load(SETTINGS[format], ignore=[name]) == {UP, DOWN}


def test_pack_refuses_a_tensor_that_it_would_not_apply():
    with pytest.raises(ridgeline.InputError, match="tensors has lora_A"):
        int4.pack(layer_on_disk("gptq")[0] | {"lora_A": torch.ones(1)}, "gptq", 64, device="cpu")


def test_an_adapter_of_peft_is_refused(checkpoint):
    checkpoint.add("gptq", f"{UP}.base_layer").tensors[f"{UP}.lora_A.default.weight"] = torch.ones(1)
    checkpoint.refuses(GPTQ, "lora_A")
    (checkpoint.folder / "adapter_config.json").write_text("{}")
    checkpoint.refuses(GPTQ, "has an adapter")


def test_a_setting_can_be_ignored_by_name(checkpoint):
    settings = compressed(group() | {"input_activations": {"num_bits": 8}}) | {"vendor": "x"}
    checkpoint.add(CT, UP).refuses(settings, "input_activations", ignore=["vendor"])
    assert checkpoint.load(settings, ignore=["vendor", "input_activations"]) == {UP}


@pytest.mark.parametrize("format", ["gptq", CT])
@pytest.mark.parametrize("name", ["model.embed_tokens", "transformer.wte", "bert.embeddings.word_embeddings", "shared"])
def test_an_embedding_is_refused_by_name(checkpoint, format, name):
    checkpoint.add(format, name, "embed_out").refuses(SETTINGS[format], f"{name} is a quantised embedding")
    assert checkpoint.load(SETTINGS[format], layers=lambda layer: layer != name) == {"embed_out"}


def test_some_layers_only(checkpoint):
    checkpoint.add("gptq", UP, DOWN, "model.layers.10.mlp.up", HEAD)
    assert checkpoint.load(GPTQ, layers="model.layers.1") == {DOWN}
    assert checkpoint.load(GPTQ, layers=["*.0.*.up", HEAD]) == {UP, HEAD}
    assert checkpoint.load(GPTQ, layers=[]) == set()
    checkpoint.refuses(GPTQ, "'mlp.up', which matches no quantised layer", layers=["mlp.up"])


@pytest.mark.parametrize(
    ("format", "settings"),
    [
        ("gptq", GPTQ | {"dynamic": {r"+:.*\.down": {"group_size": 32}, "lm_": {"bits": 8}, ".*down": {"bits": 2}}}),
        (CT, compressed(group(), group([r"re:.*\.down"], group_size=32), group([HEAD], num_bits=8))),
    ],
)
def test_each_layer_has_its_own_settings(checkpoint, format, settings):
    checkpoint.add(format, UP, HEAD).add(format, DOWN, size=32).refuses(settings, "lm_head: .*bits is 8")
    assert checkpoint.load(settings, layers="model") == {UP, DOWN}


def with_zero_points(checkpoint, word, zeros):
    """A GPTQ layer whose codes are 0 and scales 1, so that its weights show its zero points."""
    tensors = {"qweight": torch.zeros(8, 8).int(), "qzeros": torch.tensor([[word]]).int(), "scales": torch.ones(1, 8)}
    checkpoint.tensors = {f"{UP}.{name}": tensor for name, tensor in tensors.items()}
    checkpoint.weights[UP] = -torch.tensor(zeros).half()[:, None].expand(8, 64)
    return checkpoint


@pytest.mark.parametrize("zeros", [[0, 7, 8, 0, 1, 5, 9, 3], [0] * 8, [15] * 7 + [0], [0, 1, 1, 0, 15, 0, 0, 2]])
def test_version_1_zero_points_borrow(checkpoint, zeros):
    assert with_zero_points(checkpoint, int(nibbles(torch.tensor(zeros))) - 0x11111111, zeros).load(GPTQ) == {UP}


def test_zero_points_that_autogptq_erased_are_refused(checkpoint):
    with_zero_points(checkpoint, 0xFFFFF765, [6, 7, 8, 0, 1, 1, 1, 1]).refuses(GPTQ, "as AutoGPTQ writes them")
    assert checkpoint.load(GPTQ | {"meta": {"quantizer": ["gptqmodel:7.7.0"]}}) == {UP}


@pytest.mark.parametrize(
    ("format", "word", "other"), [("gptq", 0x77777777, "gptq_v2"), ("gptq_v2", 0x88888888, "gptq")]
)
def test_symmetric_zero_points_show_a_wrong_version(checkpoint, format, word, other):
    assert with_zero_points(checkpoint, word, [8] * 8).load(SETTINGS[format] | {"sym": True}) == {UP}
    checkpoint.refuses(SETTINGS[other] | {"sym": True}, f"zero point of {format},")


def test_the_index_names_the_files(tmp_path):
    for name in ("a.safetensors", "b.safetensors", "._a.safetensors"):
        (tmp_path / name).touch()
    assert [path.name for path in tensor_files(tmp_path)] == ["a.safetensors", "b.safetensors"]
    index = tmp_path / "model.safetensors.index.json"
    index.write_text('{"weight_map": {"x": "b.safetensors", "y": "b.safetensors"}}')
    assert [path.name for path in tensor_files(tmp_path)] == ["b.safetensors"]
    index.write_text('{"weight_map": {"x": "../b.safetensors"}}')
    with pytest.raises(ridgeline.InputError, match="in its own folder"):
        tensor_files(tmp_path)
