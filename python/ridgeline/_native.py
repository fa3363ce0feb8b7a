"""The compiled binding. Its functions check any DLPack tensors, and write into the outputs that they are given."""

from pathlib import Path

from ._errors import Error, InputError, NoDeviceError
from ._ffi import tvm_ffi

for _error in (Error, InputError, NoDeviceError):
    tvm_ffi.register_error(f"ridgeline.{_error.__name__}", _error)

LIBRARY = str(Path(__file__).parent / "lib" / "libridgeline_binding.so")
_module = tvm_ffi.load_module(LIBRARY)

mla_decode = _module["mla_decode"]
flash_mla_decode = _module["flash_mla_decode"]
mla_sparse = _module["mla_sparse"]
flash_mla_sparse_decode = _module["flash_mla_sparse_decode"]
flash_mla_sparse_prefill = _module["flash_mla_sparse_prefill"]
mla_append = _module["mla_append"]
merge_states = _module["merge_states"]
gemm = _module["gemm"]
bit_gemm = _module["bit_gemm"]
pack_bits = _module["pack_bits"]
int4_words = _module["int4_words"]
pack_int4 = _module["pack_int4"]
open_l2_window = _module["open_l2_window"]
close_l2_window = _module["close_l2_window"]
