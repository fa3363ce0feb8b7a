// Moves, logic and bit fields.
#include <algorithm>

#include "emulator/isa/elementwise.hpp"

namespace ridgeline::emulator {
namespace {

template <class T>
void pack(Decoder& d, u32 whole_bits) {
  const Operand to = d.out(0, sizeof(T) == 8);
  std::vector<Operand> parts = d.ins(d.term(1));
  const u32 bits = whole_bits / parts.size();
  parts.resize(4, d.constant(0));
  map<T, u32, u32, u32, u32>(d, to, {parts[0], parts[1], parts[2], parts[3]}, [=](T a, T b, T c, T e) {
    const auto join = [bits, kept = static_cast<T>(low_bits(bits))](T low, T high) {
      return (low & kept) | high << bits;
    };
    return join(a, join(b, join(c, e)));
  });
}

template <class T>
void unpack(Decoder& d, u32 whole_bits) {
  const std::vector<Term>& parts = d.term(0).items;
  for (u32 part = 0; part < parts.size(); ++part) {
    const u32 shift = part * whole_bits / parts.size();
    map<u32, T>(d, d.out(parts[part]), {d.in(1, sizeof(T) == 8)}, [=](T whole) { return whole >> shift; });
  }
}

void move(Decoder& d) {
  const Type type = d.take_type();
  if (d.term(1).kind == Term::Kind::list) return (type.wide() ? pack<u64> : pack<u32>)(d, type.bits);
  if (d.term(0).kind == Term::Kind::list) return (type.wide() ? unpack<u64> : unpack<u32>)(d, type.bits);
  if (d.term(1).name.starts_with("%clock") || d.term(1).name.starts_with("%globaltimer")) {
    const Operand to = d.out(0, type.wide());
    const u32 shift = d.term(1).name.ends_with("_hi") ? 32 : 0;
    return d.emit([=](Warp& warp, Mask lanes) { warp.set_all(to, lanes, warp.grid().clock() >> shift); });
  }
  d.instruction().is_move = true;
  if (type.wide()) return map<u64, u64>(d, [](u64 a) { return a; });
  map<u32, u32>(d, [](u32 a) { return a; });
}

void select(Decoder& d) {
  const u32 flip = d.term(3).negated ? 1 : 0;
  with_width(d,
             [&]<class T>(T) { map<T, T, T, u32>(d, [=](T a, T b, u32 c) { return ((c ^ flip) & 1) != 0 ? a : b; }); });
}

void logic(Decoder& d) {
  if (d.term(1).negated || d.term(d.count() - 1).negated) Decoder::unsupported("a negated operand here");
  with_width(d, [&]<class T>(T) {
    if (d.name() == "and") return map<T, T, T>(d, [](T a, T b) { return a & b; });
    if (d.name() == "or") return map<T, T, T>(d, [](T a, T b) { return a | b; });
    if (d.name() == "xor") return map<T, T, T>(d, [](T a, T b) { return a ^ b; });
    map<T, T>(d, [](T a) { return ~a; });
  });
}

void look_up(Decoder& d) {
  d.take_type();
  std::array<u32, 8> rows{};
  for (u32 row = 0; row < rows.size(); ++row) rows[row] = -static_cast<u32>(d.term(4).value >> row & 1);
  map<u32, u32, u32, u32>(d, [=](u32 a, u32 b, u32 c) {
    const auto choose = [](u32 where, u32 ones, u32 zeros) { return (where & ones) | (~where & zeros); };
    return choose(a, choose(b, choose(c, rows[7], rows[6]), choose(c, rows[5], rows[4])),
                  choose(b, choose(c, rows[3], rows[2]), choose(c, rows[1], rows[0])));
  });
}

void count_ones(Decoder& d) {
  with_width(d, [&]<class T>(T) { map<u32, T>(d, [](T a) { return std::popcount(a); }); });
}

void count_leading_zeros(Decoder& d) {
  with_width(d, [&]<class T>(T) { map<u32, T>(d, [](T a) { return std::countl_zero(a); }); });
}

void reverse(Decoder& d) {
  with_width(d, [&]<class T>(T) {
    map<T, T>(d, [](T a) {
      T reversed = 0;
      for (u32 bit = 0; bit < 8 * sizeof(T); ++bit) reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  });
}

void find_top_bit(Decoder& d) {
  const bool as_shift = d.take("shiftamt");
  const bool is_signed = d.last_type()->is_signed();
  with_width(d, [&]<class T>(T) {
    map<i32, T>(d, [=](T a) {
      const T bits = is_signed && std::countl_one(a) > 0 ? ~a : a;
      return as_shift && bits != 0 ? std::countl_zero(bits) : static_cast<int>(std::bit_width(bits)) - 1;
    });
  });
}

void find_nth_bit(Decoder& d) {
  d.take_type();
  map<u32, u32, u32, i32>(d, [](u32 mask, u32 base, i32 offset) {
    if (offset == 0) return base < 32 && (mask >> base & 1) != 0 ? base : ~0U;
    const i32 step = offset > 0 ? 1 : -1;
    for (u32 bit = base; bit < 32; bit += step) {
      if ((mask >> bit & 1) != 0 && (offset -= step) == 0) return bit;
    }
    return ~0U;
  });
}

void extract(Decoder& d) {
  const bool is_signed = d.last_type()->is_signed();
  with_width(d, [&]<class T>(T) {
    map<T, T, u8, u8>(d, [=](T a, u32 position, u32 length) -> u64 {
      constexpr u32 kBits = 8 * sizeof(T);
      if (length == 0 || (position >= kBits && !is_signed)) return 0;
      position = std::min(position, kBits - 1);
      length = std::min(length, kBits - position);
      return is_signed ? sign_extend(a >> position, length) : a >> position & low_bits(length);
    });
  });
}

void insert(Decoder& d) {
  with_width(d, [&]<class T>(T) {
    map<T, T, T, u8, u8>(d, [](T field, T base, u32 position, u32 length) -> u64 {
      if (position >= 8 * sizeof(T)) return base;
      const u64 where = low_bits(length) << position;
      return (base & ~where) | (field << position & where);
    });
  });
}

void make_mask(Decoder& d) {
  const u32 kept = d.take_one_of({"clamp", "wrap"}) == 0 ? ~0U : 31;
  d.take_type();
  map<u32, u32, u32>(d, [=](u32 start, u32 width) { return low_bits(width & kept) << std::min(start & kept, 32U); });
}

void funnel_shift(Decoder& d) {
  const bool left = d.take_one_of({"l", "r"}) == 0;
  const u32 kept = d.take_one_of({"clamp", "wrap"}) == 0 ? ~0U : 31;
  d.take_type();
  map<u32, u32, u32, u32>(d, [=](u64 low, u64 high, u32 count) {
    const u32 by = std::min(count & kept, 32U);
    return (high << 32 | low) >> (left ? 32 - by : by);
  });
}

void permute(Decoder& d) {
  d.take_type();
  map<u32, u32, u32, u32>(d, [](u64 low, u64 high, u32 selectors) {
    u32 result = 0;
    for (u32 byte = 0; byte < 4; ++byte, selectors >>= 4) {
      const u32 chosen = (high << 32 | low) >> 8 * (selectors & 7) & 0xff;
      result |= ((selectors & 8) != 0 ? (chosen >> 7) * 0xff : chosen) << 8 * byte;
    }
    return result;
  });
}

}  // namespace

bool decode_bits(Decoder& d) {
  return dispatch(d, {{"mov", move},
                      {"selp", select},
                      {"and", logic},
                      {"or", logic},
                      {"xor", logic},
                      {"not", logic},
                      {"lop3", look_up},
                      {"popc", count_ones},
                      {"clz", count_leading_zeros},
                      {"brev", reverse},
                      {"bfind", find_top_bit},
                      {"fns", find_nth_bit},
                      {"bfe", extract},
                      {"bfi", insert},
                      {"bmsk", make_mask},
                      {"shf", funnel_shift},
                      {"prmt", permute}});
}

}  // namespace ridgeline::emulator
