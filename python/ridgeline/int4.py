"""4-bit weights from GPTQ, AWQ and compressed-tensors checkpoints, and a `torch.nn.Linear` that multiplies by them."""

import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._checkpoint import Selection, quantised_layers, read_quantisation, tensor_files, tensor_names
from ._errors import InputError
from ._gemm import Int4Weight
from ._int4_linear import Linear
from ._int4_weight import DTYPES, expect_fp16_holds
from ._quantisation import COMPRESSED_TENSORS, Format, Scheme

__all__ = ["Linear", "load", "pack"]

_CODES_IN_A_WORD = 8


def _matrix(tensors: Mapping[str, Tensor], name: str) -> Tensor:
    if name not in tensors:
        raise InputError(f"{name} is missing; the layer has {', '.join(tensors) or 'no tensors'}.")
    if not isinstance(tensors[name], Tensor) or tensors[name].dim() != 2:
        raise InputError(f"{name} must be a tensor of two dimensions.")
    return tensors[name]


def _extents(tensors: Mapping[str, Tensor], format: Format) -> tuple[int, int, int]:
    """n, k and the groups of a row."""
    codes, scales = (_matrix(tensors, name) for name in tensor_names(format)[:2])
    if format == COMPRESSED_TENSORS:
        shape = tensors.get("weight_shape")
        if shape is not None and (shape.shape != (2,) or shape[0] != len(codes)):
            raise InputError(f"weight_shape is {shape.tolist()}; it must be [n, k], with an n of {len(codes)}.")
        return codes.shape[0], codes.shape[1] * _CODES_IN_A_WORD if shape is None else int(shape[1]), scales.shape[1]
    return scales.shape[1], codes.shape[0] * (1 if format == "awq" else _CODES_IN_A_WORD), scales.shape[0]


def _packed_zero_points(signed: Tensor) -> Tensor:
    """Early releases of compressed-tensors keep them as int8 `[n, groups]`."""
    codes = torch.nn.functional.pad(signed.long() + 8, (0, 0, 0, -len(signed) % _CODES_IN_A_WORD))
    if ((codes < 0) | (codes > 15)).any():
        raise InputError("weight_zero_point has values outside -8 to 7, so the weights are not 4-bit.")
    shifts = torch.arange(0, 32, 4, device=codes.device)[:, None]
    return (codes.unflatten(0, (-1, _CODES_IN_A_WORD)) << shifts).sum(1).to(torch.int32)


def _is_unset(groups: Tensor | None) -> bool:
    """compressed-tensors fills `g_idx` with -1 when there is no order."""
    return groups is None or bool((groups == -1).all())


def pack(
    tensors: Mapping[str, Tensor],
    format: Format,
    group_size: int,
    *,
    dtype: torch.dtype = torch.bfloat16,
    device: torch.device | str = "cuda",
) -> Int4Weight:
    """Repack one layer for `ridgeline.gemm`. The work is done on the CPU.

    Args:
        tensors: The layer's tensors by their names on disk: `qweight`, `scales`, `qzeros` and `g_idx`; or
            `weight_packed`, `weight_scale`, `weight_zero_point`, `weight_g_idx` and `weight_shape`. A `bias` is left
            for `Linear`.
        format: `gptq`, `gptq_v2`, `awq` or `compressed-tensors`.
        group_size: 32, 64, a multiple of 128, or -1 for one group to a row.
        dtype: Of the activations. The scales are rounded to it.
        device: Where the result goes.
    """
    if dtype not in DTYPES:
        raise InputError(f"dtype is {dtype}; it must be torch.bfloat16 or torch.float16.")
    n, k, _ = _extents(tensors, format)
    if others := sorted(tensors.keys() - {*tensor_names(format), "weight_shape", "bias"}):
        raise InputError(f"tensors has {', '.join(others)}, which {format} layers lack and Ridgeline does not apply.")
    codes, scales, zeros, groups = (
        tensors[name].detach().cpu().contiguous() if name in tensors else None for name in tensor_names(format)
    )
    if scales is not None and scales.dtype is torch.float32:
        if dtype is torch.float16:
            expect_fp16_holds(scales)
        scales = scales.to(dtype)
    if zeros is None and format != COMPRESSED_TENSORS:
        raise InputError(f"qzeros is missing; every {format} layer has it.")
    if zeros is not None and format == COMPRESSED_TENSORS and zeros.dtype is torch.int8 and zeros.dim() == 2:
        zeros = _packed_zero_points(zeros)
    if groups is not None:
        groups = None if _is_unset(groups) else groups.clamp(-1, k).to(torch.int32)
    data = torch.empty(_native.functions["int4_words"](n, k, group_size), dtype=torch.int32, device="cpu")
    permuted = _native.functions["pack_int4"](
        format, n, k, group_size, codes, scales, zeros, groups, data, dtype is torch.bfloat16
    )
    return Int4Weight(data.to(device), n, k, group_size, bool(permuted), dtype)


def _fitting_scheme(tensors: Mapping[str, Tensor], schemes: list[Scheme]) -> tuple[Scheme, int]:
    """The one of `schemes` that the layer's shapes fit, and its group size."""
    if not schemes:
        raise InputError("no entry of the checkpoint's config_groups quantises weights.")
    _, k, groups = _extents(tensors, schemes[0].format)
    fitting = {each for each in schemes if groups == (-(-k // each.group_size) if each.group_size > 0 else 1)}
    if not fitting and groups == 1:
        fitting = set(schemes)
    if len(fitting) != 1:
        raise InputError(
            f"rows of {k} weights have {groups} scales, which must fit exactly one of the layer's schemes, with group "
            f"sizes {[each.group_size for each in schemes]}. Give its tensors to ridgeline.int4.pack."
        )
    (scheme,) = fitting
    return scheme, -1 if groups == 1 else scheme.group_size


def _check_gptq_zero_points(words: Tensor, scheme: Scheme, borrows: bool) -> None:
    other_version, other_word = ("gptq_v2", -0x77777778) if scheme.format == "gptq" else ("gptq", 0x77777777)
    if scheme.symmetric and words.numel() > 0 and (words == other_word).all():
        raise InputError(
            f"qzeros has the symmetric zero point of {other_version}, but the checkpoint_format is {scheme.format}."
        )
    if scheme.format == "gptq" and not borrows:
        # For a zero point of 0, AutoGPTQ ORs -1 into the word, which sets every higher bit.
        full = (words[..., None] >> torch.arange(0, 32, 4, device=words.device) & 15) == 15
        if full[..., :-1].any() and (full[..., :-1] <= full[..., 1:]).all():
            raise InputError(
                "qzeros has zero points of 0 as AutoGPTQ writes them, which erases the others in their words. "
                "Quantise the model again, symmetrically or with GPTQModel."
            )


def _read_layer(
    tensors: Mapping[str, Tensor], schemes: list[Scheme], borrows: bool, dtype: torch.dtype, device: torch.device | str
) -> Linear:
    scheme, group_size = _fitting_scheme(tensors, schemes)
    _, _, zeros, groups = tensor_names(scheme.format)
    if not scheme.symmetric and zeros not in tensors:
        raise InputError(f"{zeros} is missing, and the checkpoint's weights are not symmetric.")
    if scheme.needs_g_idx and group_size > 0 and _is_unset(tensors.get(groups)):
        setting = "actorder" if scheme.format == COMPRESSED_TENSORS else "desc_act"
        raise InputError(f"{groups} is missing or unset, and the checkpoint's {setting} needs it.")
    weight = pack(tensors, scheme.format, group_size, dtype=dtype, device=device)
    if scheme.format in ("gptq", "gptq_v2"):
        _check_gptq_zero_points(tensors[zeros], scheme, borrows)
    return Linear(weight, tensors.get("bias"))


def load(
    folder: str | os.PathLike[str],
    *,
    dtype: torch.dtype = torch.bfloat16,
    device: torch.device | str = "cuda",
    layers: Selection | None = None,
    ignore: Collection[str] = (),
) -> dict[str, Linear]:
    """The quantised layers of a checkpoint's folder, by their names in the model. Needs the `safetensors` package.

    Args:
        folder: It holds the settings and the `.safetensors` files.
        dtype: Of the activations.
        device: Where the layers go.
        layers: Which to load, if not all: names of layers or of modules that hold them, with `*` and `?` as in a
            shell; or a function of a layer's name. The others are not read.
        ignore: Settings and tensors to leave unapplied, by the names that a refusal gives.

    Raises:
        InputError: A setting or tensor, which the message names, would change what a layer means, or is unknown.
    """
    from safetensors import SafetensorError, safe_open

    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    quantisation = read_quantisation(Path(folder), ignore)
    with ExitStack() as stack:
        files: dict[str, Any] = {}
        for path in tensor_files(Path(folder)):
            try:
                file = stack.enter_context(safe_open(path, "pt"))
            except (SafetensorError, OSError) as error:
                raise InputError(f"{path} cannot be read as safetensors: {error}") from error
            for key in file.keys():  # noqa: SIM118
                if files.setdefault(key, file) is not file:
                    raise InputError(f"{path} repeats {key} of another file. Keep one checkpoint in {folder}.")

        loaded = {}
        for layer, (schemes, names) in quantised_layers(files, quantisation, layers, ignore).items():
            try:
                tensors = {name: files[f"{layer}.{name}"].get_tensor(f"{layer}.{name}") for name in names}
                loaded[layer] = _read_layer(tensors, schemes, quantisation.borrows, dtype, device)
            except InputError as error:
                raise InputError(f"{layer}: {error}") from None
    return loaded
