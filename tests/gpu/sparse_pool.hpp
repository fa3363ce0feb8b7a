// A cache for sparse MLA in host memory. Its bytes are worked out from each format's description, with none of the
// library's code or constants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "ridgeline/mla.hpp"

namespace ridgeline::testing {

using Bytes = std::vector<std::uint8_t>;
using Values = std::vector<double>;

/// The value of a float with so many bits, of which the top exponent is taken for an ordinary one.
double decode_float(unsigned bits, int exponent_bits, int mantissa_bits);
double decode_16_bit(std::uint16_t bits, DataType dtype);
/// A random 16-bit float of about `size`.
std::uint16_t random_16_bit(std::mt19937& random, DataType dtype, double size = 1);

/// The first layout that stores values as `layout` does, wherever its scales lie and whether or not it has rope.
CacheLayout encoding_of(CacheLayout layout);

struct PoolShape {
  CacheLayout layout = CacheLayout::plain;
  DataType dtype = DataType::bf16;
  int width = 576;
  int pages = 0;
  int page_size = 64;
  int page_padding = 0;  ///< in bytes, beyond what aligns a page
};

/// Every byte starts as 0xFF, which is NaN in each layout.
class HostPool {
 public:
  explicit HostPool(const PoolShape& shape);

  [[nodiscard]] int slots() const { return shape_.pages * shape_.page_size; }
  [[nodiscard]] Bytes& bytes() { return bytes_; }
  /// The same bytes at another address.
  [[nodiscard]] PagedCache described_at(const void* data) const;

  /// Gives a slot random values of about 2^exponent, under random scales. fp4 has no room for an exponent.
  void randomise(int slot, std::mt19937& random, int exponent = 0);
  [[nodiscard]] Values values(int slot) const;
  /// The scale of a column; 0 if it has none.
  [[nodiscard]] double scale(int slot, int column) const;

 private:
  [[nodiscard]] int token_bytes() const;
  [[nodiscard]] bool has_page_scales() const;
  [[nodiscard]] int value_bytes() const;
  [[nodiscard]] std::size_t row_at(int slot) const;
  [[nodiscard]] std::size_t scale_at(int slot, int column) const;
  [[nodiscard]] std::size_t wide_value_at(int slot, int column) const;
  [[nodiscard]] bool is_scaled(int column) const;

  PoolShape shape_;
  CacheLayout encoding_;
  std::size_t page_bytes_;
  Bytes bytes_;
};

}  // namespace ridgeline::testing
