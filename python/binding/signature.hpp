// All that binding and validating a call depend on: its scalars, and its tensors but for their addresses.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "cpython.hpp"

namespace ridgeline::binding {

class Signature {
 public:
  /// Calls with different `owner`s never have equal signatures.
  Signature(const void* owner, std::span<PyObject* const> arguments);

  /// Empty if an argument is of an unusual type, or they are too large.
  [[nodiscard]] std::string_view key() const {
    return {reinterpret_cast<const char*>(words_.data()), count_ * sizeof(std::int64_t)};
  }
  /// Of an argument that is a tensor, if there is a key.
  [[nodiscard]] const DLTensor& tensor(std::size_t argument) const { return tensors_[argument]; }

 private:
  static constexpr std::size_t kMaxArguments = 48;
  static constexpr std::size_t kMaxWords = 512;

  bool add(PyObject* argument, DLTensor& tensor);
  bool add(const DLTensor& tensor);
  bool add(std::string_view text);
  bool add(std::initializer_list<std::int64_t> words);

  // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init): only what has been written is read
  std::array<std::int64_t, kMaxWords> words_;
  std::array<DLTensor, kMaxArguments> tensors_;
  // NOLINTEND(cppcoreguidelines-pro-type-member-init)
  std::size_t count_ = 0;
};

/// Null for an empty tensor that has none.
inline const char* address_of(const DLTensor& tensor) {
  return tensor.data == nullptr ? nullptr : static_cast<const char*>(tensor.data) + tensor.byte_offset;
}

}  // namespace ridgeline::binding
