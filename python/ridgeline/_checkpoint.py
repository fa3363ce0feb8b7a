"""What a checkpoint's folder holds: its settings, its files and its quantised layers. Needs no PyTorch."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import InputError
from ._quantisation import COMPRESSED_TENSORS, LAYOUT_KEYS, Quantisation, Scheme, Settings, well_formed

Selection = str | Iterable[str] | Callable[[str], bool]

_MAX_JSON_BYTES = 64 << 20
# Before transformers kept the settings in config.json, each tool had a file of its own.
_OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
# A quantised embedding has the same tensors as a linear layer, so only its name gives it away.
_EMBEDDING = re.compile(
    r"(^|\.)((\w+_)?emb(ed|eds|edding|eddings)?(_in|_tokens?\w*|_positions)?|wte|wpe|shared)(\.\d+)?$"
)


class Layer(NamedTuple):
    schemes: list[Scheme]
    tensors: list[str]


def tensor_names(format: str) -> tuple[str, str, str, str]:
    """Of the codes, the scales, the zero points and each input's group."""
    if format == COMPRESSED_TENSORS:
        return "weight_packed", "weight_scale", "weight_zero_point", "weight_g_idx"
    return "qweight", "scales", "qzeros", "g_idx"


def _read_json(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_JSON_BYTES + 1)
        if len(data) > _MAX_JSON_BYTES:
            raise ValueError(f"it is larger than {_MAX_JSON_BYTES >> 20} MiB")
        value = json.loads(data)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return value


def _settings(folder: Path) -> Settings:
    """Those of all its files, since transformers drops from config.json what it does not know."""
    own_files = [name for name in _OWN_FILES if (folder / name).exists()]
    parts = [_read_json(folder / name) for name in own_files]
    if (folder / "config.json").exists():
        config = _read_json(folder / "config.json")
        for part in (config.get("text_config") or {}, config):
            parts.append(part.get("quantization_config") or part.get("compression_config") or {})
    settings: Settings = {}
    for part in parts:
        for name, value in part.items():
            earlier = settings.get(name)
            if name in ("quant_method", *LAYOUT_KEYS) and earlier and value and earlier.lower() != value.lower():
                raise InputError(f"The files of {folder} disagree: {name} is both {earlier!r} and {value!r}.")
            settings[name] = value or settings.get(name, value)
    if not settings:
        raise InputError(f"{folder} has no config.json with a quantization_config, so it is not quantised.")
    if own_files and not settings.get("method"):
        settings.setdefault("quant_method", _OWN_FILES[own_files[-1]])
    return settings


def read_quantisation(folder: Path, ignore: Collection[str] = ()) -> Quantisation:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Download the checkpoint, and give its folder.")
    # transformers applies an adapter that it finds beside a model.
    if (folder / "adapter_config.json").exists() and "adapter_config.json" not in ignore:
        raise InputError(
            f"{folder} has an adapter, which Ridgeline does not apply. To load the layers without it, pass "
            "ignore=['adapter_config.json']."
        )
    with well_formed():
        return Quantisation(_settings(folder), ignore)


def tensor_files(folder: Path) -> list[Path]:
    """Those that the index names, or without one all of them."""
    index = folder / "model.safetensors.index.json"
    if index.exists():
        names = _read_json(index).get("weight_map")
        if not isinstance(names, dict) or not all(isinstance(name, str) and "/" not in name for name in names.values()):
            raise InputError(f"{index} must have a weight_map of files in its own folder.")
        return [folder / name for name in sorted(set(names.values()))]
    # macOS leaves a "._" file beside each one that it copies.
    files = sorted(path for path in folder.glob("*.safetensors") if not path.name.startswith("."))
    if not files:
        raise InputError(f"{folder} has no .safetensors file. Load other files yourself, and use ridgeline.int4.pack.")
    return files


def _selected(names: list[str], selection: Selection) -> list[str]:
    if callable(selection):
        return list(filter(selection, names))
    chosen: set[str] = set()
    for pattern in [selection] if isinstance(selection, str) else selection:
        matches = [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not matches:
            raise InputError(f"layers has {pattern!r}, which matches no quantised layer. One is named {names[0]}.")
        chosen.update(matches)
    return [name for name in names if name in chosen]


def _parents(key: str) -> list[str]:
    """The modules that hold a tensor, innermost first."""
    return [key[:place] for place in reversed(range(len(key))) if key[place] == "."]


def _refuse_tensor(key: str, meaning: str, name: str) -> None:
    raise InputError(
        f"The checkpoint has {key}, {meaning}, which Ridgeline does not apply. Leave those layers out with layers=, "
        f"or apply it yourself and pass ignore=[{name!r}]."
    )


def quantised_layers(
    keys: Collection[str], quantisation: Quantisation, selection: Selection | None, ignore: Collection[str]
) -> dict[str, Layer]:
    """The selected layers among the tensors `keys`. Any other tensor that bears on such a layer is refused."""
    codes, scales, *others = tensor_names(quantisation.method)
    known = {codes, scales, *others, "weight_shape", "bias"}
    ignored = tuple(f".{name}" for name in ignore if name not in known)
    kept = dict.fromkeys(key for key in keys if not f".{key}".endswith(ignored))
    # A layer that lacks its codes is listed too, so that it is refused and not left out unseen.
    owners = (key.rpartition(".") for key in kept)
    marks = {codes, scales, "weight_packed", "qweight"}
    names = list(dict.fromkeys(owner for owner, _, name in owners if name in marks))
    # AWQ divides an activation by scales of its own, and has multiplied the weights of the next layer by them.
    activations = [
        name
        for name in names
        if quantisation.method == "awq" and f"{name}.{scales}" in kept
        if f"{name}.qweight" not in kept and f"{name}.qzeros" not in kept
    ]
    names = [name for name in names if name not in activations]
    if not names:
        raise InputError(f"The checkpoint has no tensor named *.{codes}, as {quantisation.method} layers have.")
    if selection is None and (classes := quantisation.other_classes()):
        raise InputError(f"The checkpoint quantises {classes[0]} modules too. Choose the linear ones with layers=.")

    layers = {}
    for layer in names if selection is None else _selected(names, selection):
        if _EMBEDDING.search(layer):
            raise InputError(f"{layer} is a quantised embedding, not a linear layer. Leave it out with layers=.")
        try:
            layers[layer] = Layer(quantisation.schemes(layer), [])
        except InputError as error:
            raise InputError(f"{layer}: {error}") from None
    blocks = {layer.rpartition(".")[0] for layer in layers}
    for activation in activations:
        block, _, name = activation.rpartition(".")
        if block in blocks:
            _refuse_tensor(f"{activation}.{scales}", "which scales a layer's input", f"{name}.{scales}")
    for key in kept:
        # PEFT and GPTQModel save an adapter's tensors under this prefix, and PEFT moves the layer to base_layer.
        path = key.removeprefix("base_model.model.") if ".lora_" in key else key
        for parent in _parents(path):
            name = path[len(parent) + 1 :]
            if parent in layers and name in known:
                layers[parent].tensors.append(name)
            elif parent in layers or (f"{parent}.base_layer" in layers and not name.startswith("base_layer.")):
                _refuse_tensor(key, f"a part of {parent}", name)
    return layers
