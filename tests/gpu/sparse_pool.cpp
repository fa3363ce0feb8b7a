#include "gpu/sparse_pool.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/mla_host.hpp"

namespace ridgeline::testing {

using enum CacheLayout;

CacheLayout encoding_of(CacheLayout layout) {
  if (layout == deepseek_v32_no_rope) return deepseek_v32;
  if (layout == deepseek_v41_page_scales) return deepseek_v41;
  return layout == deepseek_v41_fp4_page_scales ? deepseek_v41_fp4 : layout;
}

double decode_float(unsigned bits, int exponent_bits, int mantissa_bits) {
  const int exponent = static_cast<int>(bits >> mantissa_bits) % (1 << exponent_bits);
  const unsigned digits = bits % (1U << mantissa_bits) + (exponent == 0 ? 0 : 1U << mantissa_bits);
  const double size = std::ldexp(digits, std::max(exponent, 1) - ((1 << (exponent_bits - 1)) - 1) - mantissa_bits);
  return (bits >> (exponent_bits + mantissa_bits) & 1) != 0 ? -size : size;
}

double decode_16_bit(std::uint16_t bits, DataType dtype) {
  return dtype == DataType::bf16 ? decode_float(bits, 8, 7) : decode_float(bits, 5, 10);
}

std::uint16_t random_16_bit(std::mt19937& random, DataType dtype, double size) {
  if (size == 0) return 0;
  const int mantissa_bits = dtype == DataType::bf16 ? 7 : 10;
  const unsigned exponent = (dtype == DataType::bf16 ? 127 : 15) + std::ilogb(size) - random() % 3;
  return random() % 2 << 15U | exponent << mantissa_bits | random() % (1U << mantissa_bits);
}

HostPool::HostPool(const PoolShape& shape)
    : shape_(shape),
      encoding_(encoding_of(shape.layout)),
      page_bytes_((shape.page_size * token_bytes() + 15) / 16 * 16 + shape.page_padding),
      bytes_(shape.pages * page_bytes_, 0xFF) {}

PagedCache HostPool::described_at(const void* data) const {
  const int element_bytes = encoding_ == plain ? 2 : 1;
  return {.data = data,
          .layout = shape_.layout,
          .pages = shape_.pages,
          .page_size = shape_.page_size,
          .page_stride = static_cast<std::int64_t>(page_bytes_) / element_bytes,
          .token_stride = token_bytes() / element_bytes};
}

void HostPool::randomise(int slot, std::mt19937& random, int exponent) {
  for (int column = 0; column < shape_.width; ++column) {
    if (!is_scaled(column)) {
      const std::uint16_t bits = random_16_bit(random, shape_.dtype, std::ldexp(1, exponent));
      std::memcpy(&bytes_.at(wide_value_at(slot, column)), &bits, sizeof(bits));
    } else if (encoding_ == deepseek_v41_fp4) {
      bytes_.at(row_at(slot) + column / 2) = random();
      bytes_.at(scale_at(slot, column)) = 0x20 + random() % 0x10;  // from 1/8 to 1/2
    } else {
      bytes_.at(row_at(slot) + column) = random() % 2 * 0x80 + random() % 0x7F;  // every e4m3 but NaN
      const float scale = std::ldexp(std::uniform_real_distribution<float>(0.004F, 0.016F)(random), exponent);
      if (encoding_ == deepseek_v32) {
        std::memcpy(&bytes_.at(scale_at(slot, column)), &scale, sizeof(scale));
      } else {
        bytes_.at(scale_at(slot, column)) = 127 - 8 + exponent + random() % 3;
      }
    }
  }
}

Values HostPool::values(int slot) const {
  Values values(shape_.width);
  for (int column = 0; column < shape_.width; ++column) {
    if (!is_scaled(column)) {
      const std::size_t at = wide_value_at(slot, column);
      values[column] = decode_16_bit(bytes_.at(at) + 256 * bytes_.at(at + 1), shape_.dtype);
    } else if (encoding_ == deepseek_v41_fp4) {
      const unsigned both = bytes_.at(row_at(slot) + column / 2);
      values[column] = decode_float(column % 2 == 0 ? both % 16 : both / 16, 2, 1) * scale(slot, column);
    } else {
      values[column] = decode_float(bytes_.at(row_at(slot) + column), 4, 3) * scale(slot, column);
    }
  }
  return values;
}

double HostPool::scale(int slot, int column) const {
  if (!is_scaled(column)) return 0;
  const std::uint8_t& first = bytes_.at(scale_at(slot, column));
  if (encoding_ == deepseek_v41_fp4) return decode_float(first, 4, 3);
  if (encoding_ != deepseek_v32) return std::ldexp(1, first - 127);
  float scale = 0;
  std::memcpy(&scale, &first, sizeof(scale));
  return scale;
}

int HostPool::token_bytes() const {
  if (encoding_ == plain) return 2 * shape_.width;
  if (encoding_ == deepseek_v32) return shape_.width == 576 ? 656 : 528;
  return encoding_ == deepseek_v4 ? 584 : encoding_ == deepseek_v41 ? 528 : 288;
}

bool HostPool::has_page_scales() const {
  return shape_.layout == deepseek_v4 || shape_.layout == deepseek_v41_page_scales ||
         shape_.layout == deepseek_v41_fp4_page_scales;
}

int HostPool::value_bytes() const { return encoding_ == deepseek_v4 ? 576 : encoding_ == deepseek_v41_fp4 ? 256 : 512; }

std::size_t HostPool::row_at(int slot) const {
  return slot / shape_.page_size * page_bytes_ +
         slot % shape_.page_size * (has_page_scales() ? value_bytes() : token_bytes());
}

std::size_t HostPool::scale_at(int slot, int column) const {
  std::size_t first = row_at(slot) + value_bytes();
  if (has_page_scales()) {
    first = slot / shape_.page_size * page_bytes_ + shape_.page_size * value_bytes() +
            slot % shape_.page_size * (token_bytes() - value_bytes());
  }
  if (encoding_ == deepseek_v32) return first + column / 128 * 4;
  return first + column / (encoding_ == deepseek_v4 ? 64 : encoding_ == deepseek_v41 ? 32 : 16);
}

std::size_t HostPool::wide_value_at(int slot, int column) const {
  if (encoding_ == plain) return row_at(slot) + 2 * column;
  return row_at(slot) + (encoding_ == deepseek_v32 ? 528 + 2 * (column - 512) : 448 + 2 * (column - 448));
}

bool HostPool::is_scaled(int column) const {
  return encoding_ != plain && column < (encoding_ == deepseek_v4 ? 448 : 512);
}

}  // namespace ridgeline::testing
