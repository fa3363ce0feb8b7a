"""Random matrices in the formats of checkpoints, and the values that they stand for."""

from typing import NamedTuple

import torch
from torch import Tensor

from .fp8_workloads import NIBBLE_GROUP, SCALE_BLOCK

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)
_LARGEST_E4M3 = 448


class Stored(NamedTuple):
    """Matrices `[..., n, k]`, as `ridgeline.ExpertWeights` describes them."""

    format: str
    values: Tensor
    scales: Tensor | None

    def exact(self, index: int | slice = slice(None)) -> Tensor:
        """Some of them, in float64."""
        values = self.values[index]
        if self.scales is None:
            return values.double()
        scales = self.scales[index].double()
        if self.format == "fp8":
            n, k = values.shape[-2:]
            return (
                values.double()
                * scales.repeat_interleave(SCALE_BLOCK, -2).repeat_interleave(SCALE_BLOCK, -1)[..., :n, :k]
            )
        codes = torch.stack([values.view(torch.uint8) & 15, values.view(torch.uint8) >> 4], -1).flatten(-2).long()
        if self.format == "mxfp4":
            return torch.tensor(_E2M1, device=codes.device)[codes] * torch.exp2(scales - 127).repeat_interleave(
                NIBBLE_GROUP, -1
            )
        return (codes - 8) * scales.repeat_interleave(codes.shape[-1] // scales.shape[-1], -1)


def random_matrices(kind: str, *shape: int, group: int = NIBBLE_GROUP, device: str | None = None) -> Stored:
    """Their products with normal vectors deviate by about 1. Scales differ by up to a factor of 4."""
    *outer, n, k = shape
    deviation = max(k, 1) ** -0.5

    def around(mean: float, *sizes: int) -> Tensor:
        return (0.4 + 1.2 * torch.rand(*outer, *sizes, device=device)) * mean

    if kind == "bf16":
        return Stored(kind, torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(0, deviation), None)
    if kind == "fp8":
        codes = (
            torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(0, 64).clamp_(-_LARGEST_E4M3, _LARGEST_E4M3)
        )
        return Stored(
            kind, codes.to(torch.float8_e4m3fn), around(deviation / 64, -(-n // SCALE_BLOCK), -(-k // SCALE_BLOCK))
        )
    nibbles = torch.randint(256, (*outer, n, k // 2), dtype=torch.uint8, device=device)
    if kind == "int4":
        return Stored(kind, nibbles.view(torch.int32), around(deviation / 4.6, n, k // group).bfloat16())
    return Stored(kind, nibbles, (around(deviation / 2.9, n, k // NIBBLE_GROUP).log2().round() + 127).to(torch.uint8))


def quantise(a: Tensor) -> tuple[Tensor, Tensor]:
    """Rows as e4m3 with a scale for each 128 values, as DeepSeek's code has it."""
    k = a.shape[-1]
    blocks = torch.nn.functional.pad(a.float(), (0, -k % SCALE_BLOCK)).unflatten(-1, (-1, SCALE_BLOCK))
    scales = blocks.abs().amax(-1).clamp(min=1e-10) / _LARGEST_E4M3
    return (blocks / scales[..., None]).flatten(-2)[..., :k].to(torch.float8_e4m3fn), scales


def dequantise(values: Tensor, scales: Tensor) -> Tensor:
    return values.double() * scales.double().repeat_interleave(SCALE_BLOCK, -1)[..., : values.shape[-1]]


def exact_experts(x: Tensor, ids: Tensor, weights: Tensor, w1: Stored, w2: Stored, clamp: float = torch.inf) -> Tensor:
    """A mixture of experts in float64. An id that names no expert adds nothing."""
    out = torch.zeros_like(x, dtype=torch.float64)
    for expert in ids.unique().tolist():
        if 0 <= expert < len(w1.values):
            tokens, slots = torch.where(ids == expert)
            gate, value = (x[tokens].double() @ w1.exact(expert).T).chunk(2, -1)
            h = torch.nn.functional.silu(gate.clamp(max=clamp)) * value.clamp(-clamp, clamp)
            out.index_add_(0, tokens, h @ w2.exact(expert).T * weights[tokens, slots, None])
    return out
