"""Calls an op of the binding: directly where that is safe, since the dispatcher would double the cost."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _native, _no_gradient
from ._errors import InputError
from ._operators import define

_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_trace = torch._C._is_tracing


def load(name: str, **outputs: Callable[[dict[str, Any]], Tensor]) -> Callable[..., Any]:
    """Register the op `name` as `torch.ops.ridgeline.<name>`, and return a function that calls it.

    That function takes the schema's arguments, and returns a tuple of the outputs, as `_native.Op` describes.

    Args:
        name: The op's `kName`.
        **outputs: For each output, in the schema's order, what allocates it from the arguments by name. Only tracers
            need these, as they have no sizes to give the binding.
    """
    schema, short_cut, direct = _native.ops[name]
    parameters = [each.split("=")[0].split(" ") for each in schema.split(", ")]
    names = [parameter for _, parameter in parameters]
    optional = [parameter for kind, parameter in parameters if kind.endswith("?")]

    def kernel(*arguments: object) -> None:
        """An exported program calls the operator itself, perhaps with inputs that require grad."""
        written = direct(*arguments)
        if tracked := _no_gradient.tracked(arguments):
            for out in written:
                _no_gradient.tie(out, tracked)

    operator = define(name, schema, kernel)

    def dispatch(arguments: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
        given = dict(zip(names, arguments, strict=True))
        if not isinstance(arguments[0], Tensor):
            raise InputError(f"{names[0]} must be a tensor.")
        tracked = _no_gradient.tracked(arguments)
        for output, allocate in outputs.items():
            out = given[output]
            if out is True or (out is None and output not in optional):
                given[output] = allocate(given)
            elif tracked and isinstance(out, Tensor) and out.requires_grad and out.is_leaf:
                raise InputError(f"{output} is a leaf that requires grad. Write to it under torch.no_grad().")
        written = tuple(given[output] for output in outputs)
        if not tracked:
            operator(*given.values())
            return written
        with torch.no_grad():
            operator(*given.values())
        for out in written:
            _no_gradient.tie(out, tracked)
        return written

    def call(*arguments: Any) -> Any:  # noqa: ANN401
        # make_fx and torch.jit.trace run on real tensors, and would record the short cut as doing nothing.
        if not (is_dynamo_compiling() or _dispatch_modes() or _jit_trace() or forward_ad._current_level >= 0):
            written = short_cut(*arguments)
            if written is not None:
                return written
        return dispatch(arguments)

    return call
