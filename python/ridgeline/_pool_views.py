"""Makes a compiled `mla_append` or `index_append` write in place to a cache that is any view of a pool.

PyTorch writes in place through a view only if the view has a `_base`, and `Tensor.view(dtype)` gives none. Its compiler
then copies the whole view back into the pool. So while Dynamo traces, the call is pointed at the pool itself, and the
view is made again when the call runs.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from . import _native
from ._operators import define

if TYPE_CHECKING:
    from torch._dynamo.comptime import ComptimeContext
    from torch.fx import Node


def _define_on_view(name: str) -> Callable[..., None]:
    """The operator `name`, with a pool and the place of a view in it for its first argument."""

    def append_to_view(
        pool: Tensor,
        dtype: torch.dtype,
        shape: list[int],
        strides: list[int],
        offset: int,
        pool_offset: int,
        *rest: object,
    ) -> None:
        """The two offsets are those of the trace. The compiler may have moved the pool since."""
        moved = (pool.storage_offset() - pool_offset) * pool.element_size() // dtype.itemsize
        cache = pool.new_empty(0, dtype=dtype).set_(pool.untyped_storage(), offset + moved, shape, strides)  # type: ignore[call-overload]
        _native.ops[name].direct(cache, *rest)
        torch.autograd.graph.increment_version(pool)

    view = "Tensor(a!) pool, ScalarType dtype, SymInt[] shape, SymInt[] strides, SymInt offset, SymInt pool_offset"
    return define(f"{name}_to_view", f"{view}, {_native.ops[name].schema.split(', ', 1)[1]}", append_to_view)


_ON_VIEWS = {f"ridgeline.{name}.default": _define_on_view(name) for name in ("mla_append", "index_append")}


def _value(node: object) -> Tensor | None:
    value = getattr(node, "meta", {}).get("example_value")
    return value if isinstance(value, Tensor) else None


def _pool_of(cache: "Node", view: Tensor) -> "Node":
    """The first tensor in the chain of views that leads to `cache`."""
    pool = node = cache
    while node.all_input_nodes:
        node = node.all_input_nodes[0]
        if (source := _value(node)) is None:
            continue  # A tuple of views, as `unbind` gives.
        if not torch._C._is_alias_of(source, view):  # type: ignore[attr-defined]
            break
        pool = node
    return pool


def _retarget(context: "ComptimeContext") -> None:
    graph = context.graph()
    call = next(node for node in reversed(graph.nodes) if str(node.target) in _ON_VIEWS)
    cache, *rest = call.args
    value = _value(cache)
    if value is None or (pool := _pool_of(cache, value)) is cache:
        return
    with graph.inserting_before(call):
        place = [graph.call_method(name, (cache,)) for name in ("size", "stride", "storage_offset")]
        place.append(graph.call_method("storage_offset", (pool,)))
    call.target, call.args = _ON_VIEWS[str(call.target)], (pool, value.dtype, *place, *rest)


def append_in_place() -> None:
    """Call this under Dynamo, straight after one of the two operators."""
    from torch._dynamo.comptime import comptime

    comptime(_retarget)
