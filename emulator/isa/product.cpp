#include "emulator/isa/product.hpp"

#include "emulator/isa/formats.hpp"

namespace ridgeline::emulator {
namespace {

constexpr u32 kMostDepth = 32;
constexpr u32 kQuad = 4;

// The value of each pattern of bits, for types of 8 and 16 bits.
const float* values_of(Type type) {
  static auto& tables = *new std::map<std::pair<Type::Kind, u32>, std::vector<float>>;
  if (type.bits != 8 && type.bits != 16) return nullptr;
  std::vector<float>& table = tables[{type.kind, type.bits}];
  for (u64 bits = table.size(); bits <= low_bits(type.bits); ++bits) {
    const i64 integer = type.is_signed() ? sign_extend(bits, type.bits) : static_cast<i64>(bits);
    table.push_back(static_cast<float>(type.is_float() ? Format(type).decode(bits) : static_cast<double>(integer)));
  }
  return table.data();
}

float common_bits(const Line& a, const Line& b) {
  int count = 0;
  for (u32 at = 0; at < a.size(); at += sizeof(u64)) count += std::popcount(load<u64>(&a[at]) & load<u64>(&b[at]));
  return static_cast<float>(count);
}

// One register of sums. `a` is [k][lane], and `b` is [k][lane % 4].
std::array<float, kLanes> dot(const float* a, const float* b, u32 depth) {
  using Four [[gnu::vector_size(16)]] = float;
  using Eight [[gnu::vector_size(32)]] = float;
  Eight s0{};
  Eight s1{};
  Eight s2{};
  Eight s3{};
  for (u32 k = 0; k < depth; ++k, a += kLanes, b += kQuad) {
    Four four;
    std::memcpy(&four, b, sizeof four);
    const Eight column = __builtin_shufflevector(four, four, 0, 1, 2, 3, 0, 1, 2, 3);
    const auto add = [&](Eight& sum, const float* rows) {
      Eight values;
      std::memcpy(&values, rows, sizeof values);
      sum += values * column;
    };
    add(s0, a);
    add(s1, a + 8);
    add(s2, a + 16);
    add(s3, a + 24);
  }
  const Eight sums[] = {s0, s1, s2, s3};
  return load<std::array<float, kLanes>>(sums);
}

}  // namespace

Product::Product(Type sum, Type a, Type b, bool negates)
    : sum_(sum), element_bits_(a.bits), a_values_(values_of(a)), b_values_(values_of(b)), sign_(negates ? -1 : 1) {
  if (a.bits == 32 ? a.kind != Type::tf32 : a.bits > 16) Decoder::unsupported("this type of operand");
}

void Product::expand(const Line& line, const float* table, float* to, u32 stride) const {
  constexpr u32 kTf32Bits = 0xffffe000;
  if (element_bits_ == 16) {
    for (u32 k = 0; k < 16; ++k) to[k * stride] = table[load<u16>(&line[2 * k])];
  } else if (element_bits_ == 8) {
    for (u32 k = 0; k < 32; ++k) to[k * stride] = table[load<u8>(&line[k])];
  } else {
    for (u32 k = 0; k < 8; ++k) to[k * stride] = std::bit_cast<float>(load<u32>(&line[4 * k]) & kTf32Bits);
  }
}

void Product::add(Warp& warp, u32 entry, const Sums& sums, std::span<const Operand> from, std::span<const Operand> to,
                  Mask adding) const {
  std::array<u32, kLanes> values{};
  if (sum_.bits == 16) {
    const Format format(sum_);
    const u32 shift = 16 * (entry % 2);
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const double old = (adding >> lane & 1) != 0 ? format.decode(warp.get(from[entry / 2], lane) >> shift) : 0;
      values[lane] = (warp.get(to[entry / 2], lane) & ~(0xffffU << shift)) | format.encode(old + sums[lane]) << shift;
    }
    return store(warp.lanes<u32>(to[entry / 2]), values);
  }
  values = load<decltype(values)>(warp.lanes<u32>(from[entry]));
  for (const u32 lane : Each(~adding)) values[lane] = 0;
  if (sum_.is_float()) {
    for (u32 lane = 0; lane < kLanes; ++lane)
      values[lane] = std::bit_cast<u32>(std::bit_cast<float>(values[lane]) + sums[lane]);
  } else {
    for (u32 lane = 0; lane < kLanes; ++lane) values[lane] += static_cast<i32>(sums[lane]);  // exact: below 2^24
  }
  store(warp.lanes<u32>(to[entry]), values);
}

void Product::run(Warp& warp, std::span<const Line> a, std::span<const Line> b, std::span<const Operand> from,
                  std::span<const Operand> to, Mask adding) const {
  if (element_bits_ == 1) {
    for (u32 entry = 0; entry < b.size() / 2; ++entry) {
      Sums sums;
      for (u32 lane = 0; lane < kLanes; ++lane) {
        sums[lane] = common_bits(a[entry / 2 % 2 * 8 + lane / kQuad], b[entry / 4 * 8 + lane % kQuad * 2 + entry % 2]);
      }
      add(warp, entry, sums, from, to, adding);
    }
    return;
  }
  const u32 depth = 8 * sizeof(Line) / element_bits_;
  alignas(32) std::array<std::array<float, kMostDepth * kLanes>, 2> rows;
  for (u32 row = 0; row < kProductRows; ++row) {
    std::array<float, kMostDepth> values;
    expand(a[row], a_values_, values.data(), 1);
    for (u32 k = 0; k < depth; ++k) std::fill_n(&rows[row / 8][k * kLanes + row % 8 * kQuad], kQuad, sign_ * values[k]);
  }
  std::array<std::array<float, kMostDepth * kQuad>, kMostProductColumns / kQuad> columns;
  for (u32 column = 0; column < b.size(); ++column) {
    expand(b[column], b_values_, &columns[column / 8 * 2 + column % 2][column % 8 / 2], kQuad);
  }
  for (u32 entry = 0; entry < b.size() / 2; ++entry) {
    add(warp, entry, dot(rows[entry / 2 % 2].data(), columns[entry / 4 * 2 + entry % 2].data(), depth), from, to,
        adding);
  }
}

}  // namespace ridgeline::emulator
