// The checks that dense and sparse calls share. A refusal is an InputError that starts with the call's name.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ridgeline/mla.hpp"

namespace ridgeline::ops::mla {

/// The extents of a `QueryTensor`.
struct RowExtents {
  std::int64_t requests = 0;
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
};

class CallChecks {
 public:
  explicit constexpr CallChecks(std::string_view call) : call_(call) {}

  template <class... Arguments>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<Arguments...> format,
                                                     Arguments&&... arguments) const {
    throw InputError(fmt::format("{}: {}", call_, fmt::format(format, std::forward<Arguments>(arguments)...)));
  }

  void at_least(std::string_view name, std::int64_t value, std::int64_t least) const {
    if (value < least) refuse("{} is {}; it must be at least {}. Set it from the tensors' shapes.", name, value, least);
  }

  /// Null will do.
  void aligned(std::string_view name, const void* data, std::uintptr_t alignment) const {
    if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
      refuse("{} is at {}; its address must be a multiple of {} bytes. Copy it to an aligned buffer.", name, data,
             alignment);
    }
  }

  void present(std::string_view name, const void* data, std::uintptr_t alignment) const {
    if (data == nullptr) refuse("{} is null; only an empty tensor may be. Pass its device address.", name);
    aligned(name, data, alignment);
  }

  void softmax_scale(std::optional<float> scale) const;
  void has_softmax_scale(std::optional<float> scale) const;
  void query(std::string_view name, const QueryTensor<const void>& tensor, RowExtents extents, DataType dtype) const;
  void output(const QueryTensor<void>& out, RowExtents extents, int latent) const;
  /// An optional output of one value for each row.
  void statistic(std::string_view name, const QueryTensor<float>& tensor, RowExtents extents) const;
  /// The address and strides of a pool that has pages.
  void pool(std::string_view name, const PagedCache& cache, std::int64_t kv_heads) const;
  void workspace(Workspace workspace, std::size_t needed) const;

 private:
  struct Dimension {
    std::string_view stride_name;
    std::int64_t extent = 0;
    std::int64_t stride = 0;
  };
  using Dimensions = std::array<Dimension, 3>;

  template <class Element>
  static Dimensions dimensions(const QueryTensor<Element>& tensor, RowExtents extents);
  void vectors(std::string_view name, const void* data, const Dimensions& dimensions, int element_bytes) const;
  void apart(std::string_view name, const Dimensions& dimensions, std::int64_t width) const;

  std::string_view call_;
};

}  // namespace ridgeline::ops::mla
