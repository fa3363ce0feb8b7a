"""Runs the real kernels on PyTorch's CPU tensors, by telling the binding that they are on the emulator's GPU.

Nothing here names an op or an argument: every call of the binding is wrapped alike.
"""

import ctypes
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

import ridgeline

FOLDER = (Path(ridgeline.__file__).parent / "lib").resolve().parent / "emulator"

# Once it is loaded, the library finds it under the driver's name.
driver = ctypes.CDLL(str(FOLDER / "libcuda.so.1"))

_CUDA = 2
_SM_COUNT = 16  # CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
_DEVICE_OFFSET = 8  # in a DLTensor
_EXCHANGE_NAME = b"dlpack_exchange_api"
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
_GetStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)

# The storages that kernels may use until the current call ends. Any other address is a fault.
_lent = []


class _Exchange(ctypes.Structure):
    """DLPackExchangeAPI, through which the binding sees tensors."""

    _fields_ = (
        ("version", ctypes.c_uint64),
        ("unused", ctypes.c_void_p * 4),
        ("describe", _Describe),
        ("get_stream", _GetStream),
    )


def _lend(tensor, description):
    """Makes `tensor` device memory, and has the DLTensor at the address `description` say so."""
    storage = tensor.untyped_storage()
    # This fails for memory that is empty or already the device's.
    if driver.cuMemHostRegister_v2(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(storage.nbytes()), 0) == 0:
        _lent.append(storage)
    ctypes.c_int32.from_address(description + _DEVICE_OFFSET).value = _CUDA


def _wrap(function):
    def call(*arguments):
        try:
            return function(*arguments)
        finally:
            while _lent:
                driver.cuMemHostUnregister(ctypes.c_void_p(_lent.pop().data_ptr()))
            assert driver.cuStreamSynchronize(None) == 0, "The emulator found a fault, which it printed to stderr."

    return call


def _describe(tensor, description):
    if not tensor.is_cpu or _torch_exchange.describe(tensor, description) != 0:
        return -1
    _lend(tensor, description)
    return 0


def _empty_strided(shape, strides, dtype):
    return torch.empty_strided(shape, strides, dtype=dtype)


_torch_exchange = _Exchange.from_address(_address_in(torch.Tensor.__dlpack_c_exchange_api__, _EXCHANGE_NAME))
_exchange = _Exchange(_torch_exchange.version, describe=_Describe(_describe), get_stream=_GetStream(lambda *_: 0))


def install():
    """Call it once, before any op is imported, since operators keep the binding's functions."""
    os.environ.setdefault("RIDGELINE_PTX", str(FOLDER / "ptx"))
    # Fresh tensors then hold NaN or the largest integer, so an output that a kernel skips cannot be right by luck.
    torch.use_deterministic_algorithms(True)

    capsule = _capsule_of(ctypes.addressof(_exchange), _EXCHANGE_NAME, None)
    with (
        patch.object(torch.Tensor, "__dlpack_c_exchange_api__", capsule),
        patch.object(torch._C, "_cuda_getDevice", lambda: 0, create=True),
        patch.object(torch._C._dynamo.guards, "_empty_strided_cuda", _empty_strided),
    ):
        from ridgeline import _native
    for name, op in _native.ops.items():
        _native.ops[name] = op._replace(short_cut=_wrap(op.short_cut), direct=_wrap(op.direct))
    for name, function in _native.functions.items():
        _native.functions[name] = _wrap(function)


def pose_as_cuda(monkeypatch):
    """This is no part of `install`, as PyTorch's compiler and other libraries would believe it too."""
    sms = ctypes.c_int()
    driver.cuDeviceGetAttribute(ctypes.byref(sms), _SM_COUNT, 0)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(multi_processor_count=sms.value))
