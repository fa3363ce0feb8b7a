"""The second half of a layer."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from .._experts import ExpertWeights, experts, route
from ._parts import Norm, Projection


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

    def __call__(self, hidden: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        """This rank's partial sum for `hidden + residual`, each `[tokens, width]`, and that new residual."""
        x, residual = self.norm(hidden, residual)
        ids, weights = route(
            x,
            self.router,
            top_k=self.top_k,
            scoring=self.scoring,
            renormalise=self.renormalise,
            scale=self.scale,
            bias=self.bias,
            groups=self.groups,
            top_groups=self.top_groups,
        )
        return experts(x, ids, weights, self.routed, shared=self.shared, expert_map=self.expert_map), residual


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
