"""The workbench's timer, on graphs that PyTorch captures. src/measure/stopwatch.hpp has the method."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ridgeline._workbench import ask

Call = Callable[[], Tensor]


def copies_for(call_bytes: int) -> int:
    """How many copies of a call's inputs keep all of them out of L2."""
    return int(ask("count_copies", {"bytes": call_bytes}))


class Rotation:
    """One graph that makes each of `calls`. The current stream must not be the default one."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls  # They own the memory that the graph reads.
        calls[0]()
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            for call in calls:
                ask("enqueue_ordinary_kernel", {"stream": torch.cuda.current_stream().cuda_stream})
                self._last = torch.empty(0)  # This frees the last output, so that the next takes its place.
                self._last = call()
        finally:
            self.graph.capture_end()

    def result(self) -> Tensor:
        """The output of the last call of a replay, which is what is timed."""
        self._last.fill_(math.nan if self._last.is_floating_point() else torch.iinfo(self._last.dtype).min)
        self.graph.replay()
        return self._last


def median_times(rotations: Sequence[Rotation]) -> list[float]:
    """The microseconds per call of each."""
    request = {"calls": [len(each.calls) for each in rotations], "stream": torch.cuda.current_stream().cuda_stream}
    return list(ask("time_loops", request, lambda message: rotations[message["loop"]].graph.replay()))
