// What the binding needs of PyTorch. It links none of it: _native.py hands over Python objects, and DLPack describes
// tensors.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "cpython.hpp"
#include "ridgeline/types.hpp"

namespace ridgeline::binding {

inline constexpr std::size_t kDataTypes = static_cast<std::size_t>(DataType::uint64) + 1;

/// The attributes of the same names in _native.py, which says what they are. They live as long as the process.
struct Python {
  PyObject *none, *yes, *no;
  PyObject *error, *input_error, *no_device_error;
  PyObject *tensor_type, *parameter_type, *int_type, *float_type, *str_type;
  PyObject *to_dlpack, *whole_rows, *new_empty, *current_stream, *is_grad_enabled, *any_requires_grad,
      *increment_version;
  PyObject *empty_strided, *current_gpu;
  std::array<PyObject*, kDataTypes> dtypes;
  const DLPackExchangeAPI* exchange;  ///< null if this PyTorch lacks it

  /// Called once, on import.
  static void set(PyObject* hooks);
};

const Python& python();

/// One past the last `DataType` for a type that has none.
DataType data_type(DLDataType type);

/// Makes tensors and memory on one device, with PyTorch's allocator.
class Device {
 public:
  /// `like` is a tensor on `device`.
  Device(PyObject* like, DLDevice device);

  [[nodiscard]] Reference new_tensor(std::span<const std::int64_t> shape, DataType type) const;
  [[nodiscard]] Stream stream() const;

  using Memory = std::unique_ptr<void, int (*)(void*)>;
  /// Spares the making of a tensor, and needs no GIL. Null where that cannot be done, or memory has run out.
  [[nodiscard]] Memory try_allocate(std::size_t bytes) const;

 private:
  PyObject* like_;
  DLDevice device_;
  bool is_current_ = false;  ///< The quick ways to allocate work only on the current GPU.
};

}  // namespace ridgeline::binding
