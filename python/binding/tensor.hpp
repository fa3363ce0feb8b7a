// A tensor argument, and refusals that name it.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ridgeline/mla.hpp"

namespace ridgeline::binding {

enum class Type : std::uint8_t { bf16, fp16, e4m3, fp32, int8, uint8, int32, int64, other };

/// In an expected shape, an extent that may be anything.
inline constexpr std::int64_t kAny = -1;

/// A view of what the caller passed. It is false where that was None, and then only `data` may be used.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::string_view name, const DLTensor* tensor);

  explicit operator bool() const { return tensor_ != nullptr; }
  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] DLDevice device() const { return tensor_->device; }
  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] int rank() const { return tensor_->ndim; }
  [[nodiscard]] std::span<const std::int64_t> shape() const {
    return {tensor_->shape, static_cast<std::size_t>(rank())};
  }
  [[nodiscard]] std::int64_t count() const;

  /// A negative dimension counts from the end.
  [[nodiscard]] std::int32_t extent(int dimension) const;
  /// 0 for a dimension of one entry, whose stride frameworks choose freely, and for one that the tensor lacks.
  [[nodiscard]] std::int64_t stride(int dimension) const;

  template <class Element>
  [[nodiscard]] Element* data() const {
    return static_cast<Element*>(address());
  }

  void expect_type(std::initializer_list<Type> allowed) const;
  /// `meaning` names the dimensions, as in "[batch, pages]".
  void expect_rank(std::initializer_list<int> allowed, std::string_view meaning) const;
  void expect_shape(std::initializer_list<std::int64_t> expected, std::string_view meaning) const;
  /// The shape is `leading`, then `last`.
  void expect_shape(std::span<const std::int64_t> leading, std::int64_t last, std::string_view meaning) const;
  void expect_shape(std::span<const std::int64_t> expected, std::string_view meaning) const;
  void expect_contiguous_rows() const;
  /// Rows are contiguous, and each starts on a multiple of 16 bytes.
  void expect_aligned_rows() const;
  /// No dimension is broadcast.
  void expect_writable() const;

  /// Throws an InputError of the argument's name followed by `complaint`.
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  [[nodiscard]] void* address() const;

  std::string_view name_;
  const DLTensor* tensor_ = nullptr;
  Type type_ = Type::other;
};

/// Of a tensor of bf16, fp16 or e4m3.
DataType data_type(const Tensor& tensor);

/// The address of a one-element fp32 tensor, or null for None.
const float* scale_of(const Tensor& scale);

/// A packed int32 vector of `count` entries, or null for None.
const std::int32_t* counts_of(const Tensor& counts, std::int64_t count, std::string_view meaning);

/// What the caller says of a cache's layout.
struct LayoutName {
  std::string_view argument{};
  std::optional<std::string_view> given{};
  std::optional<CacheLayout> beside{};  ///< for a second cache, the first one's
};

/// A cache of [pages, page_size, kv_heads, width], with or without the heads. Its layout must be named unless its dtype
/// and width fit only one.
PagedCache cache_of(const Tensor& cache, const Tensor& scale, const Tensor& values, std::int32_t width,
                    const LayoutName& name = {});
/// Refuses an fp8 cache without `scale`.
void expect_scale(const PagedCache& cache, const Tensor& scale);
std::int32_t kv_heads_of(const Tensor& cache);

/// The last three dimensions before the `trailing` ones, as [request, token, head].
template <class Element>
QueryTensor<Element> rows_of(const Tensor& tensor, int trailing = 1) {
  if (!tensor) return {};
  const int head = -1 - trailing;
  return {tensor.data<Element>(), tensor.stride(head - 2), tensor.stride(head - 1), tensor.stride(head)};
}

}  // namespace ridgeline::binding
