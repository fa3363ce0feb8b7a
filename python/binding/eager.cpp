// A short cut for the usual eager decode: plain PyTorch tensors on the current GPU. It borrows their descriptions and
// allocates the outputs with no Python in between, then runs the same checks and launches as tvm-ffi's functions.
//
// Its functions take the arguments of those, with None for an `out` and True for an `lse` to be allocated, and return
// (out, lse). Anything unusual, and any failure, returns None: the caller then takes the general way, which reports it.
#include <tvm/ffi/extra/c_env_api.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "cpython.hpp"
#include "mla_decode.hpp"

namespace ridgeline::binding {
namespace {

constexpr std::size_t kMaxArguments = 19;
constexpr std::size_t kMaxRank = 4;
constexpr std::size_t kQ = 0;
constexpr std::size_t kTable = 2;
constexpr std::size_t kOut = 4;

struct Convention {
  void (*body)(Call&);
  std::size_t arguments, lse, latent;  ///< a count, and two positions
  bool flash_mla;
};
constexpr Convention kOwn{.body = mla_decode, .arguments = kMaxArguments, .lse = 9, .latent = 13, .flash_mla = false};
constexpr Convention kFlashMla{.body = flash_mla_decode, .arguments = 12, .lse = 7, .latent = 8, .flash_mla = true};

/// In the order of the tuple that _ops.py gives.
struct Objects {
  PyObject *none, *yes, *no, *int_type, *float_type, *tensor_type, *bf16, *fp16, *fp32, *empty_strided, *current_gpu;
};
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): set once, on import
Objects python;
const DLPackExchangeAPI* exchange = nullptr;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

Reference tuple_of(std::span<const std::int64_t> values) {
  Reference tuple(PyTuple_New(std::ssize(values)));
  for (std::ptrdiff_t index = 0; tuple && index < std::ssize(values); ++index) {
    PyObject* const value = PyLong_FromLong(values[index]);
    if (value == nullptr) return nullptr;
    PyTuple_SetItem(tuple.get(), index, value);
  }
  return tuple;
}

Reference new_tensor(std::span<const std::int64_t> shape, PyObject* dtype) {
  std::array<std::int64_t, kMaxRank> packed{};
  std::int64_t stride = 1;
  for (std::size_t index = shape.size(); index-- > 0;) {
    packed.at(index) = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[index], 1), &stride)) return nullptr;
  }
  const Reference extents = tuple_of(shape);
  const Reference strides = tuple_of(std::span(packed).first(shape.size()));
  if (!extents || !strides) return nullptr;
  return Reference(PyObject_CallFunctionObjArgs(python.empty_strided, extents.get(), strides.get(), dtype, nullptr));
}

bool is_current(DLDevice device) {
  if (device.device_type != kDLCUDA) return false;
  const Reference current(PyObject_CallFunctionObjArgs(python.current_gpu, nullptr));
  int overflow = 0;
  return current && PyLong_AsLongAndOverflow(current.get(), &overflow) == device.device_id;
}

class EagerCall {
 public:
  explicit EagerCall(const Convention& convention) : convention_(convention) {}

  /// Null where it declines, perhaps with a Python error set.
  PyObject* run(std::span<PyObject* const> objects) {
    if (objects.size() != convention_.arguments) return nullptr;
    for (std::size_t index = 0; index < objects.size(); ++index) {
      if (!borrow(index, objects[index])) return nullptr;
    }
    if (!is_usual()) return nullptr;
    PyObject* out = objects[kOut];
    PyObject* lse = objects[convention_.lse];
    Reference own_out;
    Reference own_lse;
    if (out == python.none) {
      own_out = new_out();
      out = own_out.get();
      if (out == nullptr || !borrow(kOut, out)) return nullptr;
    }
    if (lse == python.yes) {
      own_lse = new_lse();
      lse = own_lse.get();
      if (lse == nullptr || !borrow(convention_.lse, lse)) return nullptr;
    }
    return launch() ? PyTuple_Pack(2, out, lse) : nullptr;
  }

 private:
  bool borrow(std::size_t index, PyObject* object) {
    TVMFFIAny& value = values_.at(index);
    if (object == python.none) return true;
    if (object == python.yes || object == python.no) {
      value.type_index = kTVMFFIBool;
      value.v_int64 = object == python.yes ? 1 : 0;
      return true;
    }
    const Reference type(PyObject_Type(object));
    if (type.get() == python.tensor_type) {
      value.type_index = kTVMFFIDLTensorPtr;
      value.v_ptr = &tensors_.at(index);
      return exchange->dltensor_from_py_object_no_sync(object, &tensors_.at(index)) == 0;
    }
    if (type.get() == python.float_type) {
      value.type_index = kTVMFFIFloat;
      value.v_float64 = PyFloat_AsDouble(object);
      return true;
    }
    if (type.get() != python.int_type) return false;
    int overflow = 0;
    value.type_index = kTVMFFIInt;
    value.v_int64 = PyLong_AsLongAndOverflow(object, &overflow);
    return overflow == 0;
  }

  /// An argument that is no tensor has a rank of 0 here.
  [[nodiscard]] bool is_usual() const {
    const DLTensor& q = tensors_[kQ];
    const DLTensor& table = tensors_[kTable];
    const TVMFFIAny& latent = values_.at(convention_.latent);
    if (q.ndim != 4 && (q.ndim != 3 || convention_.flash_mla)) return false;
    if (latent.type_index != kTVMFFIInt || latent.v_int64 <= 0 || latent.v_int64 > q.shape[q.ndim - 1]) return false;
    // A column slice must be widened, which takes its storage.
    if (convention_.flash_mla && (table.ndim != 2 || table.strides == nullptr || table.strides[0] > table.shape[1])) {
      return false;
    }
    return is_current(q.device);
  }

  [[nodiscard]] Reference new_out() const {
    const Tensor q("q", &tensors_[kQ]);
    std::array<std::int64_t, kMaxRank> shape{};
    std::ranges::copy(q.shape(), shape.begin());
    shape.at(q.rank() - 1) = values_.at(convention_.latent).v_int64;
    return new_tensor(std::span(shape).first(q.rank()), q.type() == Type::fp16 ? python.fp16 : python.bf16);
  }

  [[nodiscard]] Reference new_lse() const {
    const std::span<const std::int64_t> rows(tensors_[kQ].shape, tensors_[kQ].ndim - 1);
    if (convention_.flash_mla) return new_tensor(std::array{rows[0], rows[2], rows[1]}, python.fp32);
    return new_tensor(rows, python.fp32);
  }

  /// Lends PyTorch's stream and allocator for the call, and lets other threads run meanwhile, as tvm-ffi does.
  [[nodiscard]] bool launch() const {
    const int device = tensors_[kQ].device.device_id;
    void* stream = nullptr;
    void* stream_before = nullptr;
    DLPackManagedTensorAllocator allocator_before = nullptr;
    if (exchange->current_work_stream(kDLCUDA, device, &stream) != 0) return false;
    TVMFFIEnvSetStream(kDLCUDA, device, stream, &stream_before);
    TVMFFIEnvSetDLPackManagedTensorAllocator(exchange->managed_tensor_allocator, 0, &allocator_before);
    void* const thread = PyEval_SaveThread();
    const bool served = serve(convention_.body, values_.data(), static_cast<std::int32_t>(convention_.arguments)) == 0;
    PyEval_RestoreThread(thread);
    TVMFFIEnvSetDLPackManagedTensorAllocator(allocator_before, 0, nullptr);
    TVMFFIEnvSetStream(kDLCUDA, device, stream_before, nullptr);
    if (!served) {
      TVMFFIObjectHandle error = nullptr;
      TVMFFIErrorMoveFromRaised(&error);
      TVMFFIObjectDecRef(error);
    }
    return served;
  }

  const Convention& convention_;
  std::array<TVMFFIAny, kMaxArguments> values_{};
  std::array<DLTensor, kMaxArguments> tensors_{};
};

template <const Convention& kConvention>
PyObject* decode(PyObject* /*self*/, PyObject* const* arguments, std::ptrdiff_t count) noexcept {
  if (exchange != nullptr) {
    if (PyObject* results = EagerCall(kConvention).run({arguments, static_cast<std::size_t>(count)})) return results;
    PyErr_Clear();
  }
  Py_IncRef(python.none);
  return python.none;
}

/// Null unless `capsule` holds all that the short cut needs.
const DLPackExchangeAPI* exchange_in(PyObject* capsule) {
  const auto* const api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  PyErr_Clear();
  if (api == nullptr || api->header.version.major != DLPACK_MAJOR_VERSION) return nullptr;
  return api->dltensor_from_py_object_no_sync == nullptr ? nullptr : api;
}

}  // namespace

/// Returns the two functions, which keep `objects` alive. They decline every call if `capsule` is None.
extern "C" TVM_FFI_DLL_EXPORT PyObject* ridgeline_eager_functions(PyObject* objects, PyObject* capsule) {
  static PyMethodDef own{.name = "mla_decode", .function = decode<kOwn>};
  static PyMethodDef flash_mla{.name = "flash_mla_decode", .function = decode<kFlashMla>};
  auto take = [objects, index = 0]() mutable { return PyTuple_GetItem(objects, index++); };
  python = {take(), take(), take(), take(), take(), take(), take(), take(), take(), take(), take()};
  exchange = exchange_in(capsule);
  return Py_BuildValue("NN", PyCFunction_NewEx(&own, objects, nullptr),
                       PyCFunction_NewEx(&flash_mla, objects, nullptr));
}

}  // namespace ridgeline::binding
