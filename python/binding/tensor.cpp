#include "tensor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <functional>
#include <limits>
#include <numeric>
#include <set>
#include <vector>

#include "base/text.hpp"
#include "ops/mla/cache_layouts.hpp"

namespace ridgeline::binding {
namespace {

constexpr std::int64_t kAlignment = 16;

struct KnownType {
  std::uint8_t code;
  std::uint8_t bits;
  std::string_view name;
};

/// In the order of `Type`.
constexpr std::array<KnownType, static_cast<std::size_t>(Type::other)> kTypes{{
    {kDLBfloat, 16, "bfloat16"},
    {kDLFloat, 16, "float16"},
    {kDLFloat8_e4m3fn, 8, "float8_e4m3fn"},
    {kDLFloat, 32, "float32"},
    {kDLInt, 8, "int8"},
    {kDLUInt, 8, "uint8"},
    {kDLInt, 32, "int32"},
    {kDLInt, 64, "int64"},
}};

std::string_view name_of(Type type) { return kTypes.at(static_cast<std::size_t>(type)).name; }

std::string shown(std::span<const std::int64_t> shape) {
  std::vector<std::string> extents;
  for (const std::int64_t extent : shape) extents.push_back(extent == kAny ? "any" : std::to_string(extent));
  return fmt::format("[{}]", fmt::join(extents, ", "));
}

bool fits(std::span<const std::int64_t> shape, std::span<const std::int64_t> expected) {
  return std::ranges::equal(shape, expected, [](auto has, auto wants) { return wants == kAny || has == wants; });
}

CacheLayout layout_of(const Tensor& cache, const Tensor& values, std::int32_t width, const LayoutName& name) {
  using ops::mla::LayoutInfo;
  const Type type = cache.type();
  const bool bytes = type == Type::e4m3 || type == Type::uint8 || type == Type::int8;
  if (!bytes && values.type() == Type::e4m3) cache.expect_type({Type::e4m3, Type::uint8, Type::int8});
  if (!bytes) cache.expect_type({values.type(), Type::e4m3, Type::uint8, Type::int8});
  const auto fits_cache = [&](const LayoutInfo& info) {
    if (bytes == (info.family == CacheLayout::plain)) return false;
    return info.scaled() ? info.width == width && info.token_bytes == cache.extent(-1) : width == cache.extent(-1);
  };
  const auto is_meant = [&](const LayoutInfo& info) {
    if (name.beside) {
      const LayoutInfo& first = ops::mla::info_of(*name.beside);
      return info.family == first.family && info.page_scales == first.page_scales;
    }
    return name.given ? info.name == *name.given : std::ranges::count_if(ops::mla::kLayouts, fits_cache) == 1;
  };
  for (const LayoutInfo& info : ops::mla::kLayouts) {
    if (fits_cache(info) && is_meant(info)) return ops::mla::layout_of(info);
  }

  std::vector<std::string> fitting;
  std::set<int> sizes;
  for (const LayoutInfo& info : ops::mla::kLayouts) {
    if (fits_cache(info)) fitting.push_back(fmt::format("'{}' ({})", info.name, info.contents));
    if (info.width == width) sizes.insert(info.token_bytes);
  }
  if (fitting.empty()) {
    const std::string scaled =
        sizes.empty() ? "" : fmt::format(", or hold DeepSeek's tokens of {} bytes", fmt::join(sizes, " or "));
    cache.refuse(
        fmt::format("is {} wide; it must be {} wide, like {}{}", cache.extent(-1), width, values.name(), scaled));
  }
  const std::string choices = fmt::format("{}", fmt::join(fitting, " or "));
  if (name.beside) {
    cache.refuse(
        fmt::format("can only be {}, and the first cache is '{}'. Make two calls, and join them with merge_states",
                    choices, ops::mla::name_of(*name.beside)));
  }
  if (name.given) {
    throw InputError(fmt::format("{} is {}; {} can only be {}.", name.argument, base::in_quotes(*name.given),
                                 cache.name(), choices));
  }
  cache.refuse(fmt::format("has tokens of {} bytes, as several layouts do. Set {} to {}", cache.extent(-1),
                           name.argument.empty() ? "the layout of a sparse call" : name.argument, choices));
}

/// The tensor's rows are not the tokens': it only gives each page its size.
void expect_packed_pages(const Tensor& cache) {
  cache.expect_contiguous_rows();
  if (kv_heads_of(cache) != 1 || (cache.extent(1) > 1 && cache.stride(1) != cache.extent(-1) && cache.count() > 0)) {
    cache.refuse("has its scales at the end of each page, so it must have one head, and each page must be contiguous");
  }
  if (std::bit_cast<std::uintptr_t>(cache.data<void>()) % kAlignment != 0 || cache.stride(0) % kAlignment != 0) {
    cache.refuse(fmt::format("has pages that do not start on multiples of {} bytes. Pad each page to one", kAlignment));
  }
}

}  // namespace

Tensor::Tensor(std::string_view name, const DLTensor* tensor) : name_(name), tensor_(tensor) {
  if (tensor == nullptr) return;
  const DLDataType dtype = tensor->dtype;
  const auto* const known = std::ranges::find_if(kTypes, [&](const KnownType& type) {
    return type.code == dtype.code && type.bits == dtype.bits && dtype.lanes == 1;
  });
  type_ = static_cast<Type>(known - kTypes.begin());
}

std::int64_t Tensor::count() const {
  return std::accumulate(shape().begin(), shape().end(), std::int64_t{1}, std::multiplies<>());
}

std::int32_t Tensor::extent(int dimension) const {
  const std::int64_t extent = tensor_->shape[dimension < 0 ? dimension + rank() : dimension];
  if (extent > std::numeric_limits<std::int32_t>::max()) {
    refuse(fmt::format("has shape {}; every extent must be below 2^31", shown(shape())));
  }
  return static_cast<std::int32_t>(extent);
}

std::int64_t Tensor::stride(int dimension) const {
  const int index = dimension < 0 ? dimension + rank() : dimension;
  if (index < 0 || tensor_->shape[index] <= 1) return 0;
  if (tensor_->strides != nullptr) return tensor_->strides[index];
  return std::accumulate(shape().begin() + index + 1, shape().end(), std::int64_t{1}, std::multiplies<>());
}

void* Tensor::address() const {
  return tensor_ == nullptr ? nullptr : static_cast<std::byte*>(tensor_->data) + tensor_->byte_offset;
}

void Tensor::expect_type(std::initializer_list<Type> allowed) const {
  const Type actual = type();
  if (std::ranges::find(allowed, actual) != allowed.end()) return;
  std::vector<std::string_view> names;
  for (const Type type : allowed) names.push_back(name_of(type));
  const std::string has =
      actual == Type::other ? fmt::format("of another {}-bit type", tensor_->dtype.bits) : std::string(name_of(actual));
  refuse(fmt::format("is {}; its dtype must be {}", has, fmt::join(names, " or ")));
}

void Tensor::expect_rank(std::initializer_list<int> allowed, std::string_view meaning) const {
  if (std::ranges::find(allowed, rank()) != allowed.end()) return;
  refuse(fmt::format("has shape {}; it must be {}", shown(shape()), meaning));
}

void Tensor::expect_shape(std::span<const std::int64_t> expected, std::string_view meaning) const {
  if (fits(shape(), expected)) return;
  refuse(fmt::format("has shape {}; it must be {}, here {}", shown(shape()), meaning, shown(expected)));
}

void Tensor::expect_shape(std::initializer_list<std::int64_t> expected, std::string_view meaning) const {
  expect_shape(std::span(expected.begin(), expected.size()), meaning);
}

void Tensor::expect_shape(std::span<const std::int64_t> leading, std::int64_t last, std::string_view meaning) const {
  if (rank() > 0 && fits(shape().first(shape().size() - 1), leading) && fits(shape().last(1), {&last, 1})) return;
  std::vector<std::int64_t> expected(leading.begin(), leading.end());
  expected.push_back(last);
  expect_shape(expected, meaning);
}

void Tensor::expect_contiguous_rows() const {
  if (extent(-1) <= 1 || stride(-1) == 1 || count() == 0) return;
  refuse(
      fmt::format("has a stride of {} on its last dimension; it must be 1. Pass {}.contiguous()", stride(-1), name_));
}

void Tensor::expect_aligned_rows() const {
  expect_contiguous_rows();
  if (const auto excess = std::bit_cast<std::uintptr_t>(address()) % kAlignment; excess != 0) {
    refuse(fmt::format("starts {} bytes past a multiple of {}; it must be aligned. Pass {}.clone()", excess, kAlignment,
                       name_));
  }
  for (int dimension = 0; dimension + 1 < rank(); ++dimension) {
    const std::int64_t bytes = stride(dimension) * (tensor_->dtype.bits / CHAR_BIT);
    if (bytes >= 0 && bytes % kAlignment == 0) continue;
    refuse(fmt::format("has a stride of {} bytes on dimension {}; it must be a multiple of {}. Pass {}.contiguous()",
                       bytes, dimension, kAlignment, name_));
  }
}

void Tensor::expect_writable() const {
  for (int dimension = 0; dimension < rank(); ++dimension) {
    if (tensor_->shape[dimension] <= 1 || stride(dimension) != 0 || count() == 0) continue;
    refuse(fmt::format("has a stride of 0 on dimension {}; it is written, so it cannot be broadcast", dimension));
  }
}

void Tensor::refuse(std::string_view complaint) const { throw InputError(fmt::format("{} {}.", name_, complaint)); }

DataType data_type(const Tensor& tensor) {
  if (tensor.type() == Type::e4m3) return DataType::e4m3;
  return tensor.type() == Type::fp16 ? DataType::fp16 : DataType::bf16;
}

const float* scale_of(const Tensor& scale) {
  if (!scale) return nullptr;
  scale.expect_type({Type::fp32});
  if (scale.count() != 1) scale.refuse(fmt::format("has {} elements; it must have one", scale.count()));
  return scale.data<const float>();
}

const std::int32_t* counts_of(const Tensor& counts, std::int64_t count, std::string_view meaning) {
  if (!counts) return nullptr;
  counts.expect_type({Type::int32});
  counts.expect_shape({count}, meaning);
  counts.expect_contiguous_rows();
  return counts.data<const std::int32_t>();
}

PagedCache cache_of(const Tensor& cache, const Tensor& scale, const Tensor& values, std::int32_t width,
                    const LayoutName& name) {
  cache.expect_rank({3, 4}, "[pages, page_size, kv_heads, width] or [pages, page_size, width]");
  const CacheLayout layout = layout_of(cache, values, width, name);
  if (ops::mla::info_of(layout).page_scales) {
    expect_packed_pages(cache);
  } else {
    cache.expect_aligned_rows();
  }
  if (scale && layout != CacheLayout::fp8) {
    scale.refuse(fmt::format("is given, but {} is not an 8-bit cache under one scale. Leave it out", cache.name()));
  }
  return {.data = cache.data<const void>(),
          .layout = layout,
          .pages = cache.extent(0),
          .page_size = cache.extent(1),
          .page_stride = cache.stride(0),
          .token_stride = cache.stride(1),
          .head_stride = cache.rank() == 4 ? cache.stride(2) : 0,
          .scale = scale_of(scale)};
}

void expect_scale(const PagedCache& cache, const Tensor& scale) {
  if (cache.layout != CacheLayout::fp8 || scale) return;
  scale.refuse("is missing, and an fp8 cache needs it. Pass the model's as an fp32 tensor, even if it is 1");
}

std::int32_t kv_heads_of(const Tensor& cache) { return cache.rank() == 4 ? cache.extent(2) : 1; }

}  // namespace ridgeline::binding
