#include "plan/buffer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ridgeline/error.hpp"

namespace ridgeline::plan {
namespace {

std::size_t scaled_count(const Buffer& buffer, std::size_t scale) {
  std::size_t product = scale;
  for (const std::int64_t extent : buffer.shape) {
    if (extent < 0 || __builtin_mul_overflow(product, extent, &product)) {
      throw InputError(fmt::format("buffer {} has the shape [{}]; extents are 0 or more, and a size fits 64 bits",
                                   buffer.name, fmt::join(buffer.shape, ", ")));
    }
  }
  return product;
}

}  // namespace

std::size_t element_count(const Buffer& buffer) { return scaled_count(buffer, 1); }

std::size_t byte_count(const Buffer& buffer) { return scaled_count(buffer, base::bytes_of(buffer.type)); }

double written_bytes(std::span<const Buffer> buffers) {
  double bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.role == Role::out ? static_cast<double>(byte_count(buffer)) : 0;
  return bytes;
}

}  // namespace ridgeline::plan
