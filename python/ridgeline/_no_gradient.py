"""The ops have no gradients. A backward pass that reaches one must fail, and not leave its inputs' gradients out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._errors import Error
from ._operators import define


def _refuse(*arguments: object) -> None:
    raise Error(
        "A Ridgeline op has no gradient. Detach its inputs, or use torch.nn.Linear or ridgeline.int4.Linear for a "
        "product."
    )


# As an operator it raises when a backward pass runs, and not already when torch.compile traces one.
_no_gradient = define("no_gradient", "Tensor grad, Tensor(a!) out", _refuse)


class _WithoutGradient(torch.autograd.Function):
    """Ties an output to the inputs."""

    @staticmethod
    def forward(context: Any, out: Tensor, *inputs: Tensor) -> Tensor:  # noqa: ANN401
        context.shapes = [(each.shape, each.dtype) for each in (out, *inputs)]
        if torch.compiler.is_compiling():
            return out.clone()
        context.mark_dirty(out)
        return out

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, ...]:  # noqa: ANN401
        grads = tuple(grad.new_empty(shape, dtype=dtype) for shape, dtype in context.shapes)
        for each in grads:
            _no_gradient(grad, each)
        return grads


def tracked(arguments: Sequence[object]) -> list[Tensor]:
    """The arguments whose gradients a backward pass would want. One that has a forward gradient is refused at once."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        _refuse()
    return [each for each in tensors if each.requires_grad] if torch.is_grad_enabled() else []


def tie(out: Tensor | None, inputs: list[Tensor]) -> None:
    """Make `out`, which an op has just written, depend on the tracked `inputs`."""
    if out is not None and out.is_floating_point():
        tied = _WithoutGradient.apply(out, *(each for each in inputs if each is not out))
        if tied is not out:
            out.copy_(tied)
