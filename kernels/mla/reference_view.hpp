// A decode call as the reference and the input generator see it: addresses in bytes, numbers converted in software.
// Host and device both include this, and the fast kernels share nothing with it.
#pragma once

#include <cuda/std/cstdint>

#ifndef __CUDACC_RTC__
#include <cmath>
#include <cstring>
#include <numbers>
#endif

namespace ridgeline::mla::reference {

using cuda::std::int64_t, cuda::std::uint16_t, cuda::std::uint32_t, cuda::std::uint64_t, cuda::std::uint8_t;

inline constexpr int kThreads = 256;

enum class Format : uint8_t { bf16, fp16, e4m3, deepseek_v32 };

inline constexpr int kV32Latent = 512;
inline constexpr int kV32Group = 128;
inline constexpr int kV32ScalesOffset = 512;
inline constexpr int kV32RopeOffset = 528;

/// Vectors indexed by three coordinates.
struct Vectors {
  uint8_t* data = nullptr;
  int64_t outer_bytes = 0;
  int64_t token_bytes = 0;
  int64_t head_bytes = 0;

  [[nodiscard]] uint8_t* at(int64_t outer, int64_t token, int64_t head) const {
    return data + outer * outer_bytes + token * token_bytes + head * head_bytes;
  }
};

template <class T>
constexpr T clamped(T value, T least, T most) {
  const T floored = value < least ? least : value;
  return floored > most ? most : floored;
}

/// A request's query tokens. `first` is where they start in q, and `packed` where they start in the reference's output.
struct Queries {
  int64_t first = 0;
  int64_t packed = 0;
  int count = 0;
};

struct View {
  int batch = 0;
  int q_len = 0;
  int heads = 0;
  int kv_heads = 0;
  int latent = 0;
  int rope = 0;

  Format q_format = Format::bf16;
  Vectors q_latent;
  Vectors q_rope;
  const float* q_scale = nullptr;
  const int* q_starts = nullptr;
  int q_tokens = 0;

  Format cache_format = Format::bf16;
  Vectors cache;
  const float* cache_scale = nullptr;
  int64_t pages = 0;
  int page_size = 0;
  const int* table = nullptr;
  int64_t table_stride = 0;
  const int* lengths = nullptr;
  int max_length = 0;

  bool causal = false;
  int rank = 0;
  int world_size = 1;
  const int* total_lengths = nullptr;
  double softmax_scale = 0;

  [[nodiscard]] int length(int request) const { return clamped(lengths[request], 0, max_length); }

  [[nodiscard]] Queries queries(int request) const {
    if (q_starts == nullptr) {
      return {0, int64_t{request} * q_len, q_len};
    }
    const int first = clamped(q_starts[request], 0, q_tokens);
    const int end = clamped(q_starts[request + 1], first, q_tokens);
    return {first, first, clamped(end - first, 0, q_len)};
  }

  /// How many of the request's cached tokens its query token `query` sees.
  [[nodiscard]] int visible(int request, int query) const {
    if (!causal) {
      return length(request);
    }
    const int64_t total = total_lengths == nullptr ? length(request) : total_lengths[request];
    const int64_t position = total - queries(request).count + query;
    const int64_t seen = position < rank ? 0 : (position - rank) / world_size + 1;
    return static_cast<int>(clamped<int64_t>(seen, 0, length(request)));
  }

  /// Null if the token's page is outside the pool.
  [[nodiscard]] uint8_t* key(int request, int token, int kv_head) const {
    const int page = table[request * table_stride + token / page_size];
    return page < 0 || page >= pages ? nullptr : cache.at(page, token % page_size, kv_head);
  }
};

inline float scale_or_one(const float* scale) { return scale == nullptr ? 1.0F : *scale; }

/// A small float. Without infinities, the top exponent holds numbers, except for its last mantissa, which is NaN.
template <class Bits, unsigned kExponentBits, unsigned kMantissaBits, bool kHasInfinity>
struct SmallFloat {
  static constexpr unsigned kSign = 1U << (kExponentBits + kMantissaBits);
  static constexpr unsigned kInfinity = kSign - (1U << kMantissaBits);
  static constexpr unsigned kLargest = kHasInfinity ? kInfinity - 1 : kSign - 2;
  static constexpr int kBias = (1U << (kExponentBits - 1)) - 1;

  static double load(const uint8_t* vector, int column) {
    const unsigned bits = reinterpret_cast<const Bits*>(vector)[column];
    const unsigned magnitude = bits & (kSign - 1);
    // In a double's fields the same bits mean the same number, subnormal or not, apart from the exponent's bias.
    const double finite = from_fields(0, magnitude) * from_fields(2 * kDoubleBias - kBias, 0);
    const double special = from_fields(2 * kDoubleBias + 1, magnitude - kInfinity);
    const double value = magnitude > kLargest ? special : finite;
    return (bits & kSign) == 0 ? value : -value;
  }

  /// Rounds a finite value to the nearest, and saturates.
  static void store(uint8_t* vector, int column, float value) {
    const int exponent = value == 0 ? 1 - kBias : clamped(ilogbf(value), 1 - kBias, kBias + 1);
    const float steps = rintf(ldexpf(fabsf(value), static_cast<int>(kMantissaBits) - exponent));
    const auto binade = static_cast<unsigned>(exponent + kBias - 1) << kMantissaBits;
    const auto magnitude = static_cast<unsigned>(fminf(static_cast<float>(binade) + steps, kLargest));
    reinterpret_cast<Bits*>(vector)[column] = static_cast<Bits>(value < 0 ? magnitude | kSign : magnitude);
  }

 private:
  static constexpr int kDoubleBias = 1023;
  static constexpr unsigned kDoubleMantissaBits = 52;

  static double from_fields(uint64_t exponent, uint64_t small_bits) {
    const uint64_t bits = exponent << kDoubleMantissaBits | small_bits << (kDoubleMantissaBits - kMantissaBits);
    double value = 0;
    memcpy(&value, &bits, sizeof(value));
    return value;
  }
};

using Bf16 = SmallFloat<uint16_t, 8, 7, true>;
using Fp16 = SmallFloat<uint16_t, 5, 10, true>;
using E4m3 = SmallFloat<uint8_t, 4, 3, false>;

inline float* v32_scales(uint8_t* vector) { return reinterpret_cast<float*>(vector + kV32ScalesOffset); }

inline double load(Format format, uint8_t* vector, int column) {
  if (format == Format::deepseek_v32) {
    return column < kV32Latent ? double{E4m3::load(vector, column)} * v32_scales(vector)[column / kV32Group]
                               : Bf16::load(vector + kV32RopeOffset, column - kV32Latent);
  }
  if (format == Format::e4m3) {
    return E4m3::load(vector, column);
  }
  return format == Format::bf16 ? Bf16::load(vector, column) : Fp16::load(vector, column);
}

/// A `deepseek_v32` vector has its scales already.
inline void store(Format format, uint8_t* vector, int column, float value) {
  if (format == Format::deepseek_v32 && column < kV32Latent) {
    E4m3::store(vector, column, value / v32_scales(vector)[column / kV32Group]);
  } else if (format == Format::deepseek_v32) {
    Bf16::store(vector + kV32RopeOffset, column - kV32Latent, value);
  } else if (format == Format::e4m3) {
    E4m3::store(vector, column, value);
  } else if (format == Format::bf16) {
    Bf16::store(vector, column, value);
  } else {
    Fp16::store(vector, column, value);
  }
}

}  // namespace ridgeline::mla::reference
