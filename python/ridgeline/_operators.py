"""Registers `torch.ops.ridgeline`.

Every operator writes into outputs that its caller allocated, so it has no shapes to infer, and a compiler plans their
memory like any other.
"""

from collections.abc import Callable
from typing import Any

import torch

Operator = Callable[..., None]

_library = torch.library.Library("ridgeline", "FRAGMENT")


def _lower_storage_offsets() -> None:
    """Inductor has no lowering for a view's symbolic offset, and takes it for 0: `out=x[1]` would write `x[0]`."""
    from torch._inductor import lowering
    from torch._inductor.virtualized import V

    offset = torch.ops.aten.sym_storage_offset.default
    if offset not in lowering.lowerings or offset in lowering.fallbacks:
        lowering.fallbacks.discard(offset)
        lowering.lowerings[offset] = lambda tensor: V.graph.current_node.meta["val"].node.expr


def _trace(*arguments: Any) -> None:  # noqa: ANN401
    offsets = [each.storage_offset() if isinstance(each, torch.Tensor) else each for each in arguments]
    if any(isinstance(offset, torch.SymInt) for offset in offsets):
        _lower_storage_offsets()


def define(name: str, parameters: str, kernel: Callable[..., None]) -> Operator:
    """Register `kernel` as `torch.ops.ridgeline.<name>`, which is returned."""
    _library.define(f"{name}({parameters}) -> ()", tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, _trace, "Meta")
    operator: Operator = getattr(torch.ops.ridgeline, name).default
    return operator
