"""What a checkpoint's `quantization_config` means for each layer. Needs no PyTorch.

Every setting is either understood, listed here as having no bearing on a quantised layer, or refused. The lists follow
the writers' sources: AutoGPTQ, GPTQModel, AutoAWQ, auto-round, optimum, transformers and compressed-tensors.
"""

import re
import reprlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Final, Literal

from ._errors import InputError

Format = Literal["gptq", "gptq_v2", "awq", "compressed-tensors"]
Settings = dict[str, Any]

COMPRESSED_TENSORS: Final = "compressed-tensors"
LAYOUT_KEYS = ("checkpoint_format", "format", "version")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# How the weights were chosen, which layers were chosen, and which kernels the writer would run.
_GPTQ_AND_AWQ_RECORDS = _words(
    """
    act_group_aware amp autoround_version batch_size block_name_to_quantize cache_block_outputs damp_auto_increment
    damp_percent dataset disable_exllama do_fuse enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input
    exllama_config fallback foem fuse_max_seq_len gptaq gradient_accumulate_steps hessian iters lm_head
    low_gpu_mem_usage lr max_input_length meta minmax_lr model_file_base_name model_name_or_path model_seqlen
    module_name_preceding_first_block modules_in_block_to_quantize modules_to_fuse modules_to_not_convert mse nsamples
    pad_token_id provider quant_block_list scale_dtype seqlen smooth smoother to_quant_block_names tokenizer
    true_sequential use_cuda_fp16 use_exllama
    """
)
_GPTQ_AND_AWQ_KEYS = _GPTQ_AND_AWQ_RECORDS | _words(
    """
    act_bits backend bits checkpoint_format data_type desc_act dynamic format group_size method pack_dtype q_group_size
    quant_method static_groups sym version w_bit zero_point
    """
)
# The scheme of the KV cache belongs to attention, and leaves the layers as they are.
_COMPRESSED_KEYS = _words(
    """
    config_groups format global_compression_ratio ignore kv_cache_scheme quant_method quantization_status
    sparsity_config version
    """
)
_COMPRESSED_GROUP_KEYS = _words("format targets weights")
_COMPRESSED_WEIGHT_KEYS = _words(
    "actorder group_size num_bits observer observer_kwargs scale_dtype strategy symmetric type zp_dtype"
)
# These are harmless when false. Of any other setting, false may mean something.
_SWITCHES = _words("activation adapter awq_gemm_checkpoint dynamic is_marlin_format rotation")


@dataclass(frozen=True)
class Scheme:
    """How one layer was quantised."""

    format: Format
    group_size: int
    symmetric: bool
    needs_g_idx: bool


@contextmanager
def well_formed() -> Iterator[None]:
    """Refuses settings that have the wrong types or nesting."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, re.error) as error:
        raise InputError(f"The checkpoint's quantization_config is malformed: {error!r}.") from error


def _choice(settings: Settings, name: str, *allowed: object) -> Any:  # noqa: ANN401
    """The setting's value in lower case, or the first that is allowed if it has none."""
    value = settings.get(name)
    chosen = allowed[0] if value is None else value.lower() if isinstance(value, str) else value
    if chosen not in allowed:
        raise InputError(f"The checkpoint's {name} is {value!r}; it must be {' or '.join(map(repr, allowed))}.")
    return chosen


class Quantisation:
    """The settings of a checkpoint. Those that hold for some layers only are checked when such a layer is asked for."""

    def __init__(self, settings: Settings, ignore: Collection[str] = ()) -> None:
        self._settings, self._ignore = settings, ignore
        with well_formed():
            method = {"quant_method": settings.get("quant_method") or settings.get("method") or "missing"}
            self.method: str = _choice(method, "quant_method", "gptq", "awq", COMPRESSED_TENSORS)
            if self.method == COMPRESSED_TENSORS:
                self._expect_only(settings, _COMPRESSED_KEYS)
                if (sparsity := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
                    raise InputError(f"The checkpoint's sparsity_config has format {sparsity!r}; it must be 'dense'.")
                self._groups = [group for group in settings["config_groups"].values() if group.get("weights")]
                differ = len(self._groups) > 1
            else:
                self._expect_only(settings, _GPTQ_AND_AWQ_KEYS)
                self._gptq_or_awq_format(settings)
                self._groups, differ = [], bool(settings.get("dynamic"))
        if not differ:
            self.schemes("")

    @property
    def borrows(self) -> bool:
        """Whether the writer is known to keep a GPTQ zero point of 0, by borrowing from the next in its word."""
        return "gptqmodel" in str(self._settings.get("meta")).lower() or "autoround_version" in self._settings

    def other_classes(self) -> list[str]:
        """The embeddings and convolutions that compressed-tensors was told to quantise, by class."""
        with well_formed():
            targets = (target for group in self._groups for target in group.get("targets", ()))
            return [target for target in targets if re.fullmatch(r"\w*(Embedding|Conv)\w*", target)]

    def schemes(self, layer: str) -> list[Scheme]:
        """Those that the layer may have. There can be several, since compressed-tensors also targets by class."""
        with well_formed():
            if self.method == COMPRESSED_TENSORS:
                return [self._compressed_scheme(group) for group in self._groups_of(layer)]
            return [self._gptq_or_awq_scheme(self._settings | self._override_of(layer))]

    def _expect_only(self, settings: Settings, known: frozenset[str]) -> None:
        others = {
            name: value
            for name, value in settings.items()
            if name not in known and name not in self._ignore
            if (value if name in _SWITCHES else value not in (None, {}, []))
        }
        if others:
            shown = ", ".join(f"{name} = {reprlib.repr(value)}" for name, value in others.items())
            raise InputError(
                f"The checkpoint sets {shown}, which Ridgeline does not apply. If the layers are right without that, "
                f"or you apply it yourself, pass ignore={list(others)}."
            )

    def _override_of(self, layer: str) -> Settings:
        """The first pattern of GPTQModel's `dynamic` that matches wins."""
        for pattern, override in (self._settings.get("dynamic") or {}).items():
            if re.match(pattern.removeprefix("+:").removeprefix("-:"), layer):
                return {} if pattern.startswith("-:") else override
        return {}

    def _gptq_or_awq_format(self, settings: Settings) -> Format:
        _choice(settings, "method", self.method)
        allowed = ("gemm",) if self.method == "awq" else ("gptq", "gptq_v2")
        layouts = {name: _choice(settings, name, *allowed) for name in LAYOUT_KEYS if settings.get(name)}
        if len(set(layouts.values())) > 1:
            raise InputError(f"The checkpoint's settings disagree on its layout: {layouts}.")
        if settings.get("backend") == "llm-awq":
            raise InputError("The checkpoint's backend is 'llm-awq', whose layout is not that of version 'gemm'.")
        if self.method == "awq":
            return "awq"
        return "gptq_v2" if "gptq_v2" in layouts.values() else "gptq"

    def _gptq_or_awq_scheme(self, settings: Settings) -> Scheme:
        self._expect_only(settings, _GPTQ_AND_AWQ_KEYS)
        for name in ("bits", "w_bit"):
            _choice(settings, name, 4)
        _choice(settings, "pack_dtype", "int32", "torch.int32")
        _choice(settings, "data_type", "int", "int_sym", "int_asym")
        if "act_bits" not in self._ignore:
            _choice(settings, "act_bits", 16, 32)
        format = self._gptq_or_awq_format(settings)
        size = int(settings.get("group_size") or settings.get("q_group_size") or -1)
        # With static groups, act-order changes only the order of the work.
        reordered = format != "awq" and bool(settings.get("desc_act")) and not settings.get("static_groups")
        return Scheme(format, size, bool(settings.get("sym")), reordered)

    def _groups_of(self, layer: str) -> list[Settings]:
        """As in compressed-tensors, a layer's own name wins, then the first pattern in sorted order, then its class."""
        targets = {target: group for group in self._groups for target in group.get("targets", ())}
        patterns = sorted(name for name in targets if name.startswith("re:") and re.match(name[3:], layer))
        for target in (layer, *patterns, "Linear"):
            if target in targets:
                return [targets[target]]
        return self._groups

    def _compressed_scheme(self, group: Settings) -> Scheme:
        weights = group["weights"]
        _choice({"format": group.get("format") or self._settings["format"]}, "format", "pack-quantized")
        _choice({"num_bits": weights.get("num_bits", 8)}, "num_bits", 4)
        _choice(weights, "type", "int")
        _choice(weights, "strategy", "group", "channel")
        self._expect_only(group, _COMPRESSED_GROUP_KEYS)
        self._expect_only(weights, _COMPRESSED_WEIGHT_KEYS)
        order = _choice(weights, "actorder", False, "weight", "static", True, "group", "dynamic")
        symmetric = _choice(weights, "symmetric", True, False)
        size = int(weights.get("group_size") or -1)
        return Scheme(COMPRESSED_TENSORS, size, symmetric, order in (True, "group", "dynamic"))
