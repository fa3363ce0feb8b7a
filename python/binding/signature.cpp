#include "signature.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/operands.hpp"
#include "torch.hpp"

namespace ridgeline::binding {
namespace {

/// Each argument's words start with one of these, which tells how many follow.
enum Tag : std::uint8_t { kNone, kYes, kNo, kInteger, kReal, kText, kTensor };

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init)
Signature::Signature(const void* owner, std::span<PyObject* const> arguments) {
  bool is_usual = python().exchange != nullptr && arguments.size() <= kMaxArguments &&  //
                  add({std::bit_cast<std::int64_t>(owner)});
  for (std::size_t index = 0; is_usual && index < arguments.size(); ++index)
    is_usual = add(arguments[index], tensors_[index]);
  if (is_usual) return;
  PyErr_Clear();
  count_ = 0;
}

bool Signature::add(PyObject* argument, DLTensor& tensor) {
  const Python& known = python();
  if (argument == known.none) return add({kNone});
  if (argument == known.yes || argument == known.no) return add({argument == known.yes ? kYes : kNo});
  const Reference type = owned(PyObject_Type(argument));
  if (type.get() == known.tensor_type || type.get() == known.parameter_type)
    return known.exchange->dltensor_from_py_object_no_sync(argument, &tensor) == 0 && add(tensor);
  if (type.get() == known.float_type) return add({kReal, std::bit_cast<std::int64_t>(PyFloat_AsDouble(argument))});
  if (type.get() == known.int_type) {
    int overflow = 0;
    return add({kInteger, PyLong_AsLongAndOverflow(argument, &overflow)}) && overflow == 0;
  }
  std::ptrdiff_t size = 0;
  const char* const text = type.get() == known.str_type ? PyUnicode_AsUTF8AndSize(argument, &size) : nullptr;
  return text != nullptr && add(std::string_view(text, size));
}

bool Signature::add(const DLTensor& tensor) {
  const auto address = std::bit_cast<std::int64_t>(address_of(tensor));
  const std::int64_t alignment = address == 0 ? runtime::kVectorBytes : address % runtime::kVectorBytes;
  bool fits = tensor.strides != nullptr || tensor.ndim == 0;
  fits = fits && add({kTensor, tensor.ndim, std::bit_cast<std::int32_t>(tensor.dtype),
                      std::bit_cast<std::int64_t>(tensor.device), alignment});
  for (int dimension = 0; fits && dimension < tensor.ndim; ++dimension)
    fits = add({tensor.shape[dimension], tensor.strides[dimension]});
  return fits;
}

bool Signature::add(std::string_view text) {
  bool fits = add({kText, std::ssize(text)});
  for (; fits && !text.empty(); text.remove_prefix(std::min(text.size(), sizeof(std::int64_t)))) {
    std::int64_t letters = 0;
    std::memcpy(&letters, text.data(), std::min(text.size(), sizeof letters));
    fits = add({letters});
  }
  return fits;
}

bool Signature::add(std::initializer_list<std::int64_t> words) {
  if (count_ + words.size() > kMaxWords) return false;
  for (const std::int64_t word : words) words_[count_++] = word;
  return true;
}

}  // namespace ridgeline::binding
