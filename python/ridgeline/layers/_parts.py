"""What blocks are made of, and the ops that only layers call."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .. import _ops
from .._gemm import RmsNorm, gemm

LATENT = 512
ROPE = 64
INDEX_WIDTH = 128
SCALE_BLOCK = 128
# `gemm` quantises more tokens than this to meet fp8 weights.
MOST_UNQUANTISED_TOKENS = 16
# Up to this many, a product that does not quantise them applies a norm itself.
_MOST_NORMALISED_TOKENS = 32


def quantise_after_norm(x: Tensor) -> Literal[False] | None:
    """The `quantise` of a product with the norm of `x`."""
    return False if len(x) <= _MOST_NORMALISED_TOKENS else None


def _new_heads(like: Tensor, width: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return like.new_empty((*like.shape[:-1], width), dtype=dtype)


def _like_hidden(given: dict[str, Any]) -> Tensor:
    return _new_heads(given["hidden"], given["hidden"].shape[-1])


def _new_routing(given: dict[str, Any]) -> Tensor:
    return _new_heads(given["hidden"], len(given["router"]) + 2 * given["top_k"], torch.float32)


def _values_width(given: dict[str, Any]) -> int:
    width: int = given["q"].shape[1] * given["v_width"]
    return width


mixture = _ops.load("mixture", residual_out=_like_hidden, routing=_new_routing, out=_like_hidden)
prepare = _ops.load(
    "mla_prepare",
    absorbed=lambda given: _new_heads(given["q"], LATENT),
    index_q_out=lambda given: _new_heads(given["index_q"], INDEX_WIDTH, torch.uint8),
    index_weights=lambda given: given["index_q"].new_empty(given["index_q"].shape[:2], dtype=torch.float32),
    index_lengths=lambda given: given["q"].new_empty(given["q"].shape[:1], dtype=torch.int32),
)
project_input = _ops.load(
    "mla_project_input",
    residual_out=_like_hidden,
    qkv=lambda given: _new_heads(given["hidden"], len(given["qkv_a"])),
    key=lambda given: _new_heads(given["hidden"], len(given["key_and_weights"])),
)
decode_values, sparse_values = (
    _ops.load(
        name,
        latent=lambda given: _new_heads(given["q"], LATENT),
        out=lambda given: _new_heads(given["q"], given["v_width"]),
        quantised=lambda given: given["q"].new_empty((len(given["q"]), _values_width(given)), dtype=torch.uint8),
        scales=lambda given: given["q"].new_empty(
            (_values_width(given) // SCALE_BLOCK, len(given["q"])), dtype=torch.float32
        ),
    )
    for name in ("mla_decode_values", "mla_sparse_values")
)


class Norm(NamedTuple):
    """An RMSNorm. Its weight is bf16."""

    weight: Tensor
    epsilon: float


class Projection(NamedTuple):
    """A matrix `[n, k]` in bf16, or in e4m3 with an fp32 scale for each block of 128 x 128."""

    weight: Tensor
    scales: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """`x @ weight.T`."""
        return gemm(x, self.weight, b_scales=self.scales, constant_weights=True)

    def after(
        self,
        norm: Norm,
        x: Tensor,
        residual: Tensor | None = None,
        activation: Literal["swiglu"] | None = None,
        normalised: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The product with the norm of `x + residual`, and that sum. `normalised` takes that norm."""
        total = None if residual is None else x.new_empty(x.shape)
        fused = RmsNorm(norm.weight, norm.epsilon, residual, total, normalised)
        out = gemm(
            x,
            self.weight,
            b_scales=self.scales,
            quantise=quantise_after_norm(x),
            norm=fused,
            activation=activation,
            constant_weights=True,
        )
        return out, x if total is None else total


@dataclass(frozen=True, kw_only=True)
class Indexer:
    """What picks each token's keys in a sparse model. Every rank has all of it.

    Its `wq_b` is part of the block's `q_b`.

    Attributes:
        key_and_weights: The rows of `wk`, and then those of `weights_proj`.
        norm_weight: Of the key's LayerNorm, in fp32, like `norm_bias`.
        interleaved: Whether its rope turns neighbouring columns, as in GLM-5, or columns 32 apart, as in DeepSeek V3.2.
    """

    key_and_weights: Projection
    norm_weight: Tensor
    norm_bias: Tensor
    interleaved: bool
    topk: int = 2048
    epsilon: float = 1e-6

    @property
    def heads(self) -> int:
        return len(self.key_and_weights.weight) - INDEX_WIDTH


class Projected(NamedTuple):
    """A step's tokens between the parts of an `AttentionBlock`. Each tensor has a row for each token."""

    q: Tensor
    kv: Tensor
    index_key: Tensor | None
    out: Tensor
