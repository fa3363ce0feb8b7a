#include "torch.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <string>

#include "base/data_type.hpp"
#include "runtime/operands.hpp"

namespace ridgeline::binding {
namespace {

Python the_python;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): set once, on import

/// In the order of `DataType`.
constexpr std::array<std::uint8_t, kDataTypes> kDlpackCodes{
    kDLBfloat, kDLFloat, kDLFloat8_e4m3fn, kDLFloat, kDLFloat, kDLFloat8_e5m2, kDLInt,
    kDLInt,    kDLInt,   kDLInt,           kDLUInt,  kDLUInt,  kDLUInt,        kDLUInt};

/// Null unless `capsule` holds all that the binding uses.
const DLPackExchangeAPI* exchange_in(PyObject* capsule) {
  const auto* const api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  PyErr_Clear();
  if (api == nullptr || api->header.version.major != DLPACK_MAJOR_VERSION) return nullptr;
  return api->dltensor_from_py_object_no_sync == nullptr ? nullptr : api;
}

Reference tuple_of(std::span<const std::int64_t> values) {
  Reference tuple = owned(PyTuple_New(std::ssize(values)));
  for (std::ptrdiff_t index = 0; index < std::ssize(values); ++index) {
    PyTuple_SetItem(tuple.get(), index, owned(PyLong_FromLong(values[index])).release());
  }
  return tuple;
}

/// A function of PyTorch's stable C interface; null if it has none of that name.
template <class Function>
Function* torch_function(const char* name) {
  static void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

void Python::set(PyObject* hooks) {
  const auto take = [&](const char* name) { return owned(PyObject_GetAttrString(hooks, name)).release(); };
  the_python = {.none = take("none"),
                .yes = take("yes"),
                .no = take("no"),
                .error = take("error"),
                .input_error = take("input_error"),
                .no_device_error = take("no_device_error"),
                .tensor_type = take("tensor_type"),
                .parameter_type = take("parameter_type"),
                .int_type = take("int_type"),
                .float_type = take("float_type"),
                .str_type = take("str_type"),
                .to_dlpack = take("to_dlpack"),
                .whole_rows = take("whole_rows"),
                .new_empty = take("new_empty"),
                .current_stream = take("current_stream"),
                .is_grad_enabled = take("is_grad_enabled"),
                .any_requires_grad = take("any_requires_grad"),
                .increment_version = take("increment_version"),
                .empty_strided = take("empty_strided"),
                .current_gpu = take("current_gpu"),
                .dtypes = {},
                .exchange = exchange_in(take("exchange"))};
  PyObject* const torch = take("torch");
  for (std::size_t index = 0; index < kDataTypes; ++index) {
    const std::string name(runtime::torch_name(static_cast<DataType>(index)));
    the_python.dtypes.at(index) = owned(PyObject_GetAttrString(torch, name.c_str())).release();
  }
}

const Python& python() { return the_python; }

DataType data_type(DLDataType type) {
  std::size_t index = type.lanes == 1 ? 0 : kDataTypes;
  while (index < kDataTypes && (kDlpackCodes.at(index) != type.code ||
                                base::bytes_of(static_cast<DataType>(index)) * CHAR_BIT != type.bits)) {
    ++index;
  }
  return static_cast<DataType>(index);
}

Device::Device(PyObject* like, DLDevice device) : like_(like), device_(device) {
  if (device.device_type != kDLCUDA || python().current_gpu == python().none) return;
  int overflow = 0;
  is_current_ = PyLong_AsLongAndOverflow(call(python().current_gpu).get(), &overflow) == device.device_id;
}

Reference Device::new_tensor(std::span<const std::int64_t> shape, DataType type) const {
  constexpr std::size_t kUsualRank = 8;
  PyObject* const dtype = python().dtypes.at(static_cast<std::size_t>(type));
  bool is_quick = is_current_ && python().empty_strided != python().none && shape.size() <= kUsualRank;
  std::array<std::int64_t, kUsualRank> strides{};
  std::int64_t stride = 1;
  for (std::size_t index = shape.size(); is_quick && index-- > 0;) {
    strides.at(index) = stride;
    is_quick = !__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[index], 1), &stride);
  }
  if (!is_quick) return call(python().new_empty, like_, tuple_of(shape).get(), dtype);
  return call(python().empty_strided, tuple_of(shape).get(), tuple_of(std::span(strides).first(shape.size())).get(),
              dtype);
}

Stream Device::stream() const {
  void* stream = nullptr;
  if (python().exchange == nullptr) {
    stream = PyLong_AsVoidPtr(call(python().current_stream, like_).get());
  } else if (python().exchange->current_work_stream(kDLCUDA, device_.device_id, &stream) != 0) {
    throw Raised();
  }
  return static_cast<Stream>(stream);
}

Device::Memory Device::try_allocate(std::size_t bytes) const {
  static auto* const allocate =
      torch_function<int(std::uint64_t, void**)>("aoti_torch_cuda_caching_allocator_raw_alloc");
  static auto* const release = torch_function<int(void*)>("aoti_torch_cuda_caching_allocator_raw_delete");
  const bool lends_memory = python().exchange != nullptr && python().exchange->managed_tensor_allocator != nullptr;
  void* data = nullptr;
  if (!is_current_ || !lends_memory || allocate == nullptr || release == nullptr || allocate(bytes, &data) != 0)
    data = nullptr;
  return {data, release};
}

}  // namespace ridgeline::binding
