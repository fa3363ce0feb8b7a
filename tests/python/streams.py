"""Lets `ridgeline.tune` run PyTorch's operators with or without a GPU.

On the emulator a tensor is the CPU's, and a stream runs the operators as a host function, which a graph captures too.
"""

import contextlib
import ctypes
import functools

import torch

from device import ON_GPU
from ridgeline import _tune

_current = [0]
_host_functions = []  # Graphs call them until the test ends.


def enqueued(work):
    """Has `work`, which calls PyTorch's operators, run in the current stream."""
    if ON_GPU:
        return work

    @functools.wraps(work)
    def enqueue(*arguments, **keywords):
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: work(*arguments, **keywords))
        _host_functions.append(function)
        assert ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(ctypes.c_void_p(_current[-1]), function, None) == 0

    return enqueue


@contextlib.contextmanager
def on_default_stream():
    """Outside a capture, it keeps its place among the current stream's work."""
    wait = torch.cuda.synchronize if ON_GPU and not torch.cuda.is_current_stream_capturing() else lambda: None
    wait()
    with torch.cuda.stream(torch.cuda.default_stream() if ON_GPU else 0):
        yield
    wait()


@contextlib.contextmanager
def _stream(handle):
    _current.append(handle)
    try:
        yield
    finally:
        _current.pop()


def _view(address, like):
    return torch.frombuffer((ctypes.c_char * like.nbytes).from_address(address), dtype=like.dtype).view(like.shape)


def emulate(monkeypatch):
    ask = _tune.ask
    _host_functions.clear()
    monkeypatch.setattr(_tune, "ask", lambda verb, request, serve: ask(verb, request | {"device": 0}, serve))
    monkeypatch.setattr(_tune, "view", _view)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "ExternalStream", int)
    monkeypatch.setattr(torch.cuda, "stream", _stream)
