"""A mixture of experts."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from . import _ops
from ._errors import InputError


def _new_choices(given: dict[str, Any], dtype: torch.dtype) -> Tensor:
    x: Tensor = given["x"]
    return x.new_empty((*x.shape[:-1], given["top_k"]), dtype=dtype)


_route = _ops.load(
    "route",
    ids=lambda given: _new_choices(given, torch.int32),
    weights=lambda given: _new_choices(given, torch.float32),
)
_experts = _ops.load("experts", out=lambda given: given["x"].new_empty(given["x"].shape))

_MXFP4_TYPES = (torch.int8, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
_NO_EXPERT = (None, None, None, None), ("bf16", 0, 0)


def route(
    x: Tensor,
    router: Tensor | None = None,
    *,
    top_k: int,
    scoring: Literal["sigmoid", "softmax", "sqrtsoftplus"],
    renormalise: bool,
    scale: float = 1.0,
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int | None = None,
    table: Tensor | None = None,
    token_ids: Tensor | None = None,
    batch_invariant: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each token's experts, as int32 `[..., top_k]`, and their weights in fp32.

    They are those with the largest score plus bias, best first and with ties to the lower number. Their weights are
    their scores, without the bias. A token with NaN gets distinct experts that exist.

    Args:
        x: With `router`, the tokens: `[..., hidden]` in bf16 or fp16. Without, the logits: `[..., experts]`,
            also in fp32.
        router: `[experts, hidden]`, for up to 1,024 experts. The logits are kept in fp32.
        top_k: The model's `num_experts_per_tok`, up to 32.
        scoring: Its `scoring_func`.
        renormalise: Its `norm_topk_prob`: whether a token's weights are divided by their sum.
        scale: Its `routed_scaling_factor`, which then multiplies them.
        bias: fp32 `[experts]`: its `e_score_correction_bias`.
        groups: Its `n_group`. With a bias, a group's score is the sum of its best two, and without, its best.
        top_groups: Its `topk_group`: how many groups a token may use. It is required with several.
        table: int32 or int64 `[vocabulary, top_k]`: the experts of each token id, in place of the best, as in DeepSeek
            V4's first layers. An id that it lacks gets experts of -1.
        token_ids: With `table`, int32 or int64 `[...]`.
        batch_invariant: Gives a token's logits the same bits beside any other tokens.
    """
    if top_groups is None and groups != 1:
        raise InputError(f"groups is {groups}, and top_groups is missing. Pass the model's topk_group.")
    results: tuple[Tensor, Tensor] = _route(
        x,
        router,
        bias,
        table,
        token_ids,
        None,
        None,
        top_k,
        scoring,
        groups,
        1 if top_groups is None else top_groups,
        renormalise,
        scale,
        batch_invariant,
    )
    return results


class ExpertWeights(NamedTuple):
    """The experts' matrices as a checkpoint has them, stacked and contiguous. A shared expert has no first dimension.

    `w1` holds `[experts, 2 * width, hidden]` values, the gate first, and `w2` `[experts, hidden, width]`. A matrix
    `[n, k]` is stored so:

    | format | values | scales |
    | --- | --- | --- |
    | `bf16` | `[n, k]` | |
    | `fp8` | e4m3 `[n, k]` | fp32 `[n / 128, k / 128]` |
    | `int4` | int32 `[n, k / 8]`, symmetric, as compressed-tensors has them | bf16 `[n, k / (32, 64 or 128)]` |
    | `mxfp4` | `[n, k / 2]` bytes of e2m1, the low half first | `[n, k / 32]` bytes of ue8m0 |
    """

    format: Literal["bf16", "fp8", "int4", "mxfp4"]
    w1: Tensor
    w2: Tensor
    w1_scales: Tensor | None = None
    w2_scales: Tensor | None = None


def _operands(name: str, weights: ExpertWeights) -> tuple[tuple[Tensor | None, ...], tuple[str, int, int]]:
    """The tensors and the scalars that the operator takes."""
    if not isinstance(weights, ExpertWeights):
        raise InputError(f"{name} must be a ridgeline.ExpertWeights.")
    kind, w1, w2, w1_scales, w2_scales = weights
    if not isinstance(w1, Tensor) or w1.dim() < 2:
        raise InputError(f"{name}.w1 must be a tensor whose last two dimensions are 2 * width and hidden.")
    tensors: tuple[Tensor | None, ...] = w1, w1_scales, w2, w2_scales
    group_size = 0
    if kind == "mxfp4":
        tensors = tuple(
            each.view(torch.uint8) if isinstance(each, Tensor) and each.dtype in _MXFP4_TYPES else each
            for each in tensors
        )
    elif kind == "int4":
        if not isinstance(w1_scales, Tensor) or w1_scales.dim() == 0 or w1_scales.shape[-1] == 0:
            raise InputError(f"{name}.w1_scales is missing, and int4 weights have scales.")
        if w1.dtype is not torch.int32:
            raise InputError(f"{name}.w1 is {w1.dtype}; int4 weights are packed in int32.")
        group_size = 8 * w1.shape[-1] // w1_scales.shape[-1]
    return tensors, (kind, w1.shape[-2] // 2, group_size)


def weight_operands(routed: ExpertWeights, shared: ExpertWeights | None) -> tuple[tuple[object, ...], ...]:
    """The tensors of both, and then their scalars."""
    tensors, scalars = _operands("routed", routed)
    shared_tensors, shared_scalars = _NO_EXPERT if shared is None else _operands("shared", shared)
    return tensors + shared_tensors, scalars + shared_scalars


def experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    routed: ExpertWeights,
    *,
    shared: ExpertWeights | None = None,
    expert_map: Tensor | None = None,
    clamp: float | None = None,
    quantise: bool | None = None,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over each token's experts of `weight * w2 @ (silu(gate @ x) * (value @ x))`, plus the shared expert's.

    It never waits for the GPU, so one captured graph serves any routing. The same inputs give the same bits.

    Args:
        x: bf16 `[..., hidden]`.
        ids: int32 or int64 `[..., top_k]`. One that names no expert, such as -1, adds nothing.
        weights: fp32 `[..., top_k]`.
        routed: This rank's experts, up to 1,024. The width and the hidden size are multiples of 128, or of 64 in bf16,
            or of 256 for groups of 128.
        shared: One more expert, which every token takes with weight 1: in bf16, fp8 or the format of `routed`.
        expert_map: int32 `[all experts]`: this rank's number for each id, or -1 for those of other ranks.
        clamp: Limits the gate from above and the value from both sides: DeepSeek V4's `swiglu_limit`.
        quantise: Whether activations are quantised to meet routed fp8 weights, which is quicker for many tokens and
            less exact. Left out, they are if an expert gets over 16 tokens on average, or with `batch_invariant`.
        batch_invariant: Gives a token's output the same bits beside any other tokens.
        out: Where to write the output. It may be `x`.
    """
    tensors, scalars = weight_operands(routed, shared)
    result: Tensor = _experts(
        x,
        ids,
        weights,
        *tensors,
        expert_map,
        out,
        *scalars,
        clamp,
        quantise,
        batch_invariant,
    )[0]
    return result
