#include "targets/op_target.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/data_type.hpp"
#include "ridgeline/error.hpp"
#include "spec/elements.hpp"

namespace ridgeline::targets {
namespace {

using runtime::Access;

class TensorVisitor final : public runtime::Operands {
 public:
  /// `visit` gets each tensor that is not left out.
  TensorVisitor(const runtime::AnyOp& op, std::function<void(const runtime::Tensor&)> visit)
      : Operands(runtime::Refuser::for_cpp(op.name())), visit_(std::move(visit)) {}

  bool tensor(const runtime::Tensor& tensor) override {
    if (!tensor.is_left_out()) visit_(tensor);
    return false;
  }

 private:
  std::function<void(const runtime::Tensor&)> visit_;
};

/// Sets the tensor's strides, and gives the shape of its buffer. Where a stride needs padding, the axes within it
/// become one.
std::vector<std::int64_t> pack(const runtime::Tensor& tensor) {
  const std::int64_t step =
      tensor.is(runtime::kVectors) ? runtime::kVectorBytes / base::bytes_of(tensor.types.value()) : 1;
  std::vector<std::int64_t> shape;
  std::int64_t size = 1;
  for (auto axis = tensor.axes.rbegin(); axis != tensor.axes.rend(); ++axis) {
    if (axis->form == runtime::Form::never) continue;
    if (axis->stride != nullptr) {
      if (size % step != 0) shape = {size += step - size % step};
      *axis->stride = size;
    }
    shape.insert(shape.begin(), axis->extent.value());
    if (__builtin_mul_overflow(size, axis->extent.value(), &size)) {
      throw InputError(fmt::format("{} would have more than 2^63 elements.", tensor.name.python));
    }
  }
  return shape;
}

}  // namespace

void AnyOpTarget::lay_out(void* call) {
  const auto refuser = runtime::Refuser::for_cpp(op_->name());
  op_->validate(call, refuser, runtime::Scope::shapes);
  TensorVisitor packer(*op_, [&](const runtime::Tensor& tensor) {
    const plan::Role role = tensor.access == Access::read    ? plan::Role::in
                            : tensor.access == Access::write ? plan::Role::out
                                                             : plan::Role::inout;
    buffers_.push_back({std::string(tensor.name.python), tensor.types.value(), pack(tensor), role, {}});
  });
  op_->operands(call, packer);
  op_->validate(call, refuser, runtime::Scope::strides);
}

void AnyOpTarget::set_addresses(void* call, plan::Addresses addresses) const {
  TensorVisitor setter(
      *op_, [&](const runtime::Tensor& tensor) { tensor.address.set(addresses[index_of(tensor.name.python)]); });
  op_->operands(call, setter);
}

std::vector<plan::Buffer> AnyOpTarget::buffers() const {
  std::vector<plan::Buffer> all = buffers_;
  for (plan::Buffer& buffer : all) {
    if (plan::is_output(buffer)) buffer.tolerance = tolerance(buffer.name);
  }
  return all;
}

void AnyOpTarget::launch(const plan::Prepared& prepared, plan::Addresses addresses, Workspace workspace,
                         Stream stream) const {
  with_call(addresses, [&](void* call) { op_->launch(call, prepared, workspace, stream); });
}

std::size_t AnyOpTarget::index_of(std::string_view buffer) const {
  const auto found = std::ranges::find(buffers_, buffer, &plan::Buffer::name);
  if (found == buffers_.end()) throw Error(fmt::format("{} has no buffer {}", name_, buffer));
  return found - buffers_.begin();
}

double AnyOpTarget::buffer_bytes() const {
  double bytes = 0;
  for (const plan::Buffer& buffer : buffers_) bytes += static_cast<double>(plan::byte_count(buffer));
  return bytes;
}

void AnyOpTarget::upload(std::string_view buffer, plan::Addresses addresses,
                         const std::function<double(std::size_t)>& value, Stream stream) const {
  const plan::Buffer& described = buffers_[index_of(buffer)];
  const spec::Format format = spec::element(described.type).format;
  std::vector<std::byte> bytes(plan::byte_count(described));
  for (std::size_t index = 0; index < plan::element_count(described); ++index) {
    const std::uint64_t bits = spec::encode(format, value(index));
    std::memcpy(&bytes[index * format.bytes()], &bits, format.bytes());
  }
  if (!bytes.empty()) gpu::upload(addresses[index_of(buffer)], bytes.data(), bytes.size(), stream);
}

std::vector<double> AnyOpTarget::download(std::string_view buffer, plan::Addresses addresses, Stream stream) const {
  const plan::Buffer& described = buffers_[index_of(buffer)];
  const spec::Format format = spec::element(described.type).format;
  const auto bytes = gpu::download<std::byte>(addresses[index_of(buffer)], plan::byte_count(described), stream);
  std::vector<double> values(plan::element_count(described));
  for (std::size_t index = 0; index < values.size(); ++index) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[index * format.bytes()], format.bytes());
    values[index] = spec::decode(format, bits);
  }
  return values;
}

void AnyOpTarget::expect(std::string_view output, plan::Addresses expected, const std::vector<double>& values,
                         Stream stream) const {
  if (!values.empty()) gpu::upload(expected[index_of(output)], values.data(), std::span(values).size_bytes(), stream);
}

}  // namespace ridgeline::targets
