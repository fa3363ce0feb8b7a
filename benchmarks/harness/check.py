"""The workbench's check, on tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from ridgeline._workbench import ask

_ROW_SLACK = 4  # One row's error varies more than that of all rows together.
_TYPES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.int32: "i32"}


class Verdict(NamedTuple):
    error: float | None  # relative L2, unless the output is not finite
    failure: str  # empty if the check passed


class Expected:
    """The right output. `limit` bounds the relative L2 error; with 0, an output must be exact."""

    def __init__(self, values: Tensor, limit: float) -> None:
        self.values = values.double().contiguous().cpu()
        self._tolerance = {"l2": limit, "row_l2": _ROW_SLACK * limit}

    def judge(self, out: Tensor) -> Verdict:
        """`out` may have any shape with the same elements in the same order."""
        actual = out.reshape(self.values.shape).contiguous().cpu()
        request = {
            "buffer": {"name": "out", "type": _TYPES[out.dtype], "shape": actual.shape, "role": "out"},
            "tolerance": self._tolerance,
            "actual": actual.data_ptr(),
            "expected": self.values.data_ptr(),
        }
        return Verdict(**ask("compare", request))
