"""The second half of a layer."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .._errors import InputError
from .._experts import ExpertWeights, weight_operands
from ._parts import Norm, Projection, mixture


@dataclass(frozen=True, kw_only=True)
class ExpertsBlock:
    """The norm, the router and a mixture of experts. `route` and `experts` say what the other fields mean.

    Attributes:
        routed: This rank's share of each expert's width, or with `expert_map` its experts.
        shared: This rank's share of the shared expert's width.
    """

    norm: Norm
    router: Tensor
    routed: ExpertWeights
    top_k: int
    bias: Tensor | None = None
    scoring: Literal["sigmoid", "softmax", "sqrtsoftplus"] = "sigmoid"
    renormalise: bool = True
    scale: float = 1.0
    groups: int = 1
    top_groups: int | None = None
    shared: ExpertWeights | None = None
    expert_map: Tensor | None = None

    def __post_init__(self) -> None:
        if self.top_groups is None and self.groups != 1:
            raise InputError(f"groups is {self.groups}, and top_groups is missing. Pass the model's topk_group.")

    def __call__(self, hidden: Tensor, residual: Tensor | None, padding: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """This rank's partial sum for `hidden + residual`, each `[tokens, width]`, and that new residual.

        A token whose bool in `padding` is true takes no routed expert, so no weights are read for it.
        """
        tensors, scalars = weight_operands(self.routed, self.shared)
        total, _, out = mixture(
            hidden, residual, self.norm.weight, self.router, self.bias,
            None if padding is None else padding.view(torch.uint8), None if residual is None else True, None,
            *tensors, self.expert_map, None, *scalars, self.norm.epsilon, self.top_k, self.scoring,
            self.groups, 1 if self.top_groups is None else self.top_groups, self.renormalise, self.scale,
        )  # fmt: skip
        return out, hidden if residual is None else total


@dataclass(frozen=True, kw_only=True)
class MlpBlock:
    """What a model's first layers have in place of experts.

    Attributes:
        gate_up: This rank's rows of the gate, and then those of the value.
        down: The same columns of the second matrix.
    """

    norm: Norm
    gate_up: Projection
    down: Projection

    def __call__(self, hidden: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        """This rank's partial sum for `hidden + residual`, each `[tokens, width]`, and that new residual."""
        gated, residual = self.gate_up.after(self.norm, hidden, residual, "swiglu")
        return self.down(gated), residual
