"""Ridgeline's fp8 products and their peer, the DeepGEMM in vLLM's wheel."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

import ridgeline

from .check import Expected
from .contest import Entrant, optional_module
from .fp8_workloads import SCALE_BLOCK, Fp8Product
from .quantised import dequantise, quantise, random_matrices
from .results import OURS
from .timing import Call, copies_for

# Rounding the activations to e4m3 errs by 2.7%, and rounding the output by 0.17%.
_LIMITS = {"bf16": 3e-2, "fp8": 5e-3}
_ROW_STEP = 4  # TMA needs a column of scales to start on 16 bytes.

Multiply = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""Takes quantised activations, their scales, the weights and theirs."""


def _by_columns(scales: Tensor) -> Tensor:
    rows, blocks = scales.shape
    return torch.empty(blocks, -(-rows // _ROW_STEP) * _ROW_STEP).T[:rows].copy_(scales)


def peers() -> dict[str, Multiply]:
    """They take vLLM's quantising kernel, so without vLLM there are none."""
    if (
        optional_module("vllm._custom_ops") is None
        or (deep_gemm := optional_module("vllm.third_party.deep_gemm")) is None
    ):
        return {}

    def by_deep_gemm(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor) -> Tensor:
        out = torch.empty(len(a), len(b), dtype=torch.bfloat16)
        deep_gemm.fp8_gemm_nt((a, a_scales), (b, b_scales), out, disable_ue8m0_cast=True)
        return out

    return {"DeepGEMM": by_deep_gemm}


def _with_quantising(multiply: Multiply, a: Tensor, b: Tensor, b_scales: Tensor) -> Tensor:
    from vllm.model_executor.layers.quantization.utils.fp8_utils import per_token_group_quant_fp8

    values, scales = per_token_group_quant_fp8(
        a, SCALE_BLOCK, column_major_scales=True, tma_aligned_scales=True, use_ue8m0=False
    )
    return multiply(values, scales, b, b_scales)


def _ours(a: Tensor, a_scales: Tensor | None, b: Tensor, b_scales: Tensor) -> Tensor:
    return ridgeline.gemm(a, b, a_scales=a_scales, b_scales=b_scales)


def entrants(product: Fp8Product, multiplies: Mapping[str, Multiply]) -> list[Entrant]:
    stored = random_matrices("fp8", product.n, product.k)
    b, b_scales = stored.values, torch.as_tensor(stored.scales)
    a = torch.randn(product.m, product.k, dtype=torch.bfloat16)
    values, scales = quantise(a)
    comes_quantised = product.activations == "fp8"
    expected = Expected(
        (dequantise(values, scales) if comes_quantised else a.double()) @ stored.exact().T, _LIMITS[product.activations]
    )

    def fresh_call(multiply: Multiply | None) -> Call:
        weights = b.clone(), b_scales.clone()
        if comes_quantised:
            return partial(multiply or _ours, values.clone(), _by_columns(scales), *weights)
        return (
            partial(_with_quantising, multiply, a.clone(), *weights)
            if multiply
            else partial(_ours, a.clone(), None, *weights)
        )

    def entrant(name: str, multiply: Multiply | None) -> Entrant:
        return Entrant(
            name, {"": lambda: [fresh_call(multiply) for _ in range(copies_for(product.bytes))]}, expected.judge
        )

    return [entrant(OURS, None), *(entrant(name, multiply) for name, multiply in multiplies.items())]
