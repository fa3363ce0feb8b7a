"""How a launch joins the per-thread default stream. test_targets.py runs a real extension on a GPU."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import torch

from ridgeline._target import default_stream

LEGACY, PER_THREAD, GIVEN = 0, 2, 256


def test_no_wait_is_made_while_the_legacy_stream_is_current(monkeypatch):
    """A wait asks whether the current stream is being captured, which CUDA may refuse for the legacy one."""
    current, waits = [LEGACY], []

    def stream_of(handle):
        return SimpleNamespace(handle=handle, wait_stream=lambda on: waits.append((handle, on.handle, current[-1])))

    @contextmanager
    def on_stream(stream):
        current.append(stream.handle)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "ExternalStream", stream_of)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setitem(sys.modules, "torch.utils.cpp_extension", None)
    with default_stream.current(GIVEN, is_emulated=False):
        assert current[-1] == PER_THREAD
    assert waits == [(PER_THREAD, GIVEN, PER_THREAD), (GIVEN, PER_THREAD, PER_THREAD)]
