"""A launch's arguments, and the workbench's buffer for each tensor among them."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map_only

from .._buffers import TYPES, bounds
from .._errors import InputError
from .._workbench import Message
from .definition import Definition
from .errors import users_code

_ALIGNMENT = 128  # A compiler may specialise on an address's, so a copy keeps it.


def is_buffer(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() > 0


def tensors_in(values: object) -> list[torch.Tensor]:
    return list(filter(is_buffer, tree_leaves(values)))


def new_tensors(returned: object, arguments: object) -> list[torch.Tensor]:
    """Those that are no views of the arguments."""
    taken = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(arguments)}
    return [tensor for tensor in tensors_in(returned) if tensor.untyped_storage().data_ptr() not in taken]


def lead_of(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset()) % (_ALIGNMENT // tensor.itemsize)


def span_of(tensor: torch.Tensor) -> torch.Tensor:
    """All the memory from an aligned start to the tensor's last element, with any gaps."""
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((lead_of(tensor) + extent,), (1,), tensor.storage_offset() - lead_of(tensor))


def within(span: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The reverse of `span_of`."""
    return span.as_strided(like.shape, like.stride(), span.storage_offset() + lead_of(like))


def is_packed(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and lead_of(tensor) == 0


def form_of(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


@dataclass(frozen=True)
class Arguments:
    inputs: list[Any]
    inouts: list[Any]
    outputs: list[Any]

    @staticmethod
    def make(file: Definition, seed: int) -> "Arguments":
        torch.manual_seed(seed)
        groups = []
        for name in ("inputs", "inouts", "outputs"):
            with users_code(name):
                made = getattr(file, name)(**file.problem) if getattr(file, name) else []
            listed = list(made) if type(made) in (tuple, list) else [made]
            groups.append(tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cuda(), listed))
        return Arguments(*groups)

    @property
    def read(self) -> list[Any]:
        return [*self.inputs, *self.inouts]

    @property
    def written(self) -> list[Any]:
        return [*self.inouts, *self.outputs]

    @property
    def values(self) -> list[Any]:
        return [*self.inputs, *self.inouts, *self.outputs]

    @property
    def roles(self) -> list[str]:
        """Of each tensor in `values`."""
        groups = {"in": self.inputs, "inout": self.inouts, "out": self.outputs}
        return [role for role, group in groups.items() for _ in tensors_in(group)]


def _names(file: Definition, arguments: Arguments) -> list[str]:
    """Each tensor is called after launch's parameter."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    given = [name for name, one in inspect.signature(file.launch).parameters.items() if one.kind in positional]
    return [
        (given[index] if index < len(given) else f"argument {index + 1}") + keystr(path)
        for index, value in enumerate(arguments.values)
        for path, leaf in tree_flatten_with_path(value)[0]
        if is_buffer(leaf)
    ]


def _buffer(name: str, tensor: torch.Tensor, role: str, is_exact: bool) -> Message:
    """An output is compared packed. Any other tensor keeps its strides."""
    shape = [*tensor.shape] if role == "out" or is_packed(tensor) else [len(span_of(tensor))]
    buffer = {"name": name, "role": role, "form": form_of(tensor), "span": len(span_of(tensor)) * (role != "out")}
    if role != "in" and is_exact and tensor.dtype == torch.int64:
        return buffer | {"type": "i32", "shape": [*shape, 2], "is_halved": True}
    if tensor.dtype in TYPES:
        return buffer | {"type": TYPES[tensor.dtype], "shape": shape or [1]}
    if role != "in":
        raise InputError(f"{name} is {tensor.dtype}, which the check cannot compare; view it as another dtype.")
    return buffer | {"type": "u8", "shape": [math.prod(shape) * tensor.itemsize]}


def _require_apart(names: Sequence[str], tensors: Sequence[torch.Tensor], roles: Sequence[str]) -> None:
    """Each gets memory of its own, so a write through one would not show in another."""
    first: dict[int, int] = {}
    for index, tensor in enumerate(tensors):
        other = first.setdefault(tensor.untyped_storage().data_ptr(), index)
        if other != index and roles[index] != "in":
            raise InputError(f"{names[index]} is written and shares memory with {names[other]}; slice it in launch.")


def describe_buffers(file: Definition, arguments: Arguments, returned: Sequence[torch.Tensor]) -> Message:
    if not isinstance(file.tolerance, Mapping | float | int | None):
        raise InputError(f"TOLERANCE is {file.tolerance!r}; give a number, or a dict of bounds.")
    is_exact = not any(bounds(file.tolerance))
    names, tensors, roles = _names(file, arguments), tensors_in(arguments.values), arguments.roles
    _require_apart(names, tensors, roles)
    names += ["the result"] if len(returned) == 1 else [f"result {index + 1}" for index in range(len(returned))]
    tensors += returned
    roles += ["out"] * len(returned)
    if set(roles) <= {"in"}:
        raise InputError("launch returns no new tensor, so there is nothing to check; give outputs or inouts.")
    touched = [tensor.nbytes if role == "out" else min(tensor.nbytes, span_of(tensor).nbytes)
               for tensor, role in zip(tensors, roles, strict=True)]  # fmt: skip
    return {
        "buffers": [_buffer(*parts, is_exact) for parts in zip(names, tensors, roles, strict=True)],
        "tolerance": dict(file.tolerance) if isinstance(file.tolerance, Mapping) else file.tolerance,
        "tensor_bytes": sum(size * (2 if role == "inout" else 1) for size, role in zip(touched, roles, strict=True)),
    }
