// Instructions in which each lane computes one value from its own operands.
#pragma once

#include <type_traits>

#include "emulator/isa/decoder.hpp"

namespace ridgeline::emulator {

/// How a register holds a T. The bits above a narrower T mean nothing.
template <class T>
using Lane = std::conditional_t<sizeof(T) == 8, u64, u32>;

template <class T>
T from_lane(Lane<T> bits) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
Lane<T> to_lane(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<Lane<T>>(value);
  } else {
    return static_cast<Lane<T>>(value);
  }
}

template <class Result, class... Sources, class Compute, std::size_t... I>
void emit_map(Decoder& d, Operand to, std::array<Operand, sizeof...(Sources)> from, Compute compute,
              std::index_sequence<I...> /*unused*/) {
  d.emit([=](Warp& warp, Mask mask) {
    std::array<Lane<Result>, kLanes> values;
    [&](const Lane<Sources>*... sources) {
      for (u32 lane = 0; lane < kLanes; ++lane) {
        values[lane] = to_lane(static_cast<Result>(compute(from_lane<Sources>(sources[lane])...)));
      }
    }(warp.lanes<Lane<Sources>>(from[I])...);
    if (mask != kAllLanes) return warp.assign(to, mask, values);
    std::memcpy(warp.lanes<Lane<Result>>(to), values.data(), sizeof values);
  });
}

/// Emits `to = compute(from...)`. It is computed in idle lanes too, so it must be safe for any values.
template <class Result, class... Sources, class Compute>
void map(Decoder& d, Operand to, std::array<Operand, sizeof...(Sources)> from, Compute compute) {
  emit_map<Result, Sources...>(d, to, from, compute, std::index_sequence_for<Sources...>{});
}

/// The same, on the statement's operands in order.
template <class Result, class... Sources, class Compute>
void map(Decoder& d, Compute compute) {
  std::size_t next = 0;
  map<Result, Sources...>(d, d.out(0, sizeof(Result) == 8), {d.in(++next, sizeof(Sources) == 8)...}, compute);
}

/// Takes the type, and calls `decode(u32{})` or `decode(u64{})`: for results whose low bits do not depend on the sign.
template <class Decode>
void with_width(Decoder& d, Decode decode) {
  return d.take_type().wide() ? decode(u64{}) : decode(u32{});
}

/// The orders for which a comparison holds: bit 0 for less, 1 for equal, 2 for greater and 3 for unordered.
inline u32 take_relation(Decoder& d) {
  constexpr std::array<u32, 18> kHoldsFor{2, 5, 1, 3, 4, 6, 1, 3, 4, 6, 10, 13, 9, 11, 12, 14, 7, 8};
  return kHoldsFor.at(d.take_one_of({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs", "equ", "neu", "ltu",
                                     "leu", "gtu", "geu", "num", "nan"}));
}

/// Emits setp or set. `order(a, b)` gives the number of a bit of the relation.
template <class T, class Order>
void emit_comparison(Decoder& d, u32 if_true, Order order) {
  const u32 holds_for = take_relation(d);
  const int joined = d.take_one_of({"and", "or", "xor"});
  const Operand other = joined < 0 ? d.constant(1) : d.in(3);
  const u32 truth_table = std::array<u32, 4>{8, 8, 14, 6}.at(joined + 1);
  const u32 flip = other.negated ? 1 : 0;
  const std::vector<Operand> results = d.outs(d.term(0));
  for (u32 inverse = 0; inverse < results.size(); ++inverse) {
    map<u32, T, T, u32>(d, results[inverse], {d.in(1, sizeof(T) == 8), d.in(2, sizeof(T) == 8), other},
                        [=](T a, T b, u32 c) {
                          const u32 holds = ((holds_for >> order(a, b)) ^ inverse) & 1;
                          return (truth_table >> (2 * holds + ((c ^ flip) & 1)) & 1) * if_true;
                        });
  }
}

/// What `set` writes for true, after taking its type; 1 for setp.
inline u32 take_truth(Decoder& d) {
  if (d.name() == "setp") return 1;
  const Type type = d.take_type();
  if (!type.is_float()) return low_bits(type.bits);
  if (type.bits == 32) return std::bit_cast<u32>(1.0F);
  return type.kind == Type::bfloat ? 0x3f80 : 0x3c00;
}

}  // namespace ridgeline::emulator
