"""Norms and projections, and the ops that only layers call."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .. import _ops
from .._gemm import RmsNorm, gemm
from .._mla import new_statistic

LATENT = 512
ROPE = 64


def _new_heads(like: Tensor, width: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return like.new_empty((*like.shape[:-1], width), dtype=dtype)


def _like_x(given: dict[str, Any]) -> Tensor:
    return _new_heads(given["x"], given["x"].shape[-1])


_rms_norm = _ops.load("rms_norm", out=_like_x, residual_out=_like_x)
prepare = _ops.load("mla_prepare", absorbed=lambda given: _new_heads(given["q"], LATENT))
project_values = _ops.load("mla_project_values", out=lambda given: _new_heads(given["latent"], given["v_width"]))
index_prepare = _ops.load(
    "index_prepare",
    q_out=lambda given: _new_heads(given["q"], given["q"].shape[-1], torch.uint8),
    weights=new_statistic,
    lengths=lambda given: given["q"].new_empty(given["q"].shape[:1], dtype=torch.int32),
)


class Norm(NamedTuple):
    """An RMSNorm. Its weight is bf16."""

    weight: Tensor
    epsilon: float

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The norm of `x + residual`, and that sum."""
        out, total = _rms_norm(x, self.weight, residual, None, None if residual is None else True, self.epsilon)
        return out, x if residual is None else total


class Projection(NamedTuple):
    """A matrix `[n, k]` in bf16, or in e4m3 with an fp32 scale for each block of 128 x 128."""

    weight: Tensor
    scales: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """`x @ weight.T`."""
        return gemm(x, self.weight, b_scales=self.scales)

    def after(
        self, norm: Norm, x: Tensor, residual: Tensor | None = None, activation: Literal["swiglu"] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The product with the norm of `x + residual`, and that sum."""
        total = None if residual is None else x.new_empty(x.shape)
        fused = RmsNorm(norm.weight, norm.epsilon, residual, total)
        return gemm(
            x, self.weight, b_scales=self.scales, norm=fused, activation=activation
        ), x if total is None else total
