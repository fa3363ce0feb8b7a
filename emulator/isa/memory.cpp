// Loads, stores, atomics, and conversions between state spaces.
#include "emulator/isa/addressing.hpp"
#include "emulator/isa/elementwise.hpp"
#include "emulator/isa/reduction.hpp"

namespace ridgeline::emulator {
namespace {

template <class Decode>
void with_element(Decoder& d, Decode decode) {
  d.ignore({"v2", "v4", "v8"});
  const Type type = d.take_type();
  if (type.bytes() == 1) return type.is_signed() ? decode(i8{}) : decode(u8{});
  if (type.bytes() == 2) return type.is_signed() ? decode(i16{}) : decode(u16{});
  if (type.bytes() == 4) return type.is_signed() ? decode(i32{}) : decode(u32{});
  decode(u64{});
}

/// Tells the search for races of an instruction's accesses.
class Ordering {
 public:
  /// Made before the modifiers are taken.
  Ordering(const Decoder& d, bool reads, bool writes)
      : reads_(reads),
        writes_(writes),
        acquires_(d.has("acquire") || d.has("acq_rel")),
        releases_(d.has("release") || d.has("acq_rel")),
        is_strong_((reads && writes) || acquires_ || releases_ || d.has("volatile") || d.has("relaxed")) {}

  [[nodiscard]] bool is_strong() const { return is_strong_; }

  /// `silent` are the lanes that write what is there already.
  void note(Warp& warp, const Address& address, Mask lanes, u32 bytes, Mask silent = 0) const {
    if (!is_strong_ && !may_be_shared(address)) return;
    Races& races = warp.block().cluster().races;
    for (const u32 lane : Each(lanes)) {
      u64 value = address.of(warp, lane);
      if (address.space == Space::generic ? space_of(value) == Space::cluster : may_be_shared(address)) {
        races.access(warp, shared_place(warp, address.space, value), bytes,
                     {writes_, is_strong_, (silent >> lane & 1) != 0});
        value |= kSharedWindow;
      }
      if (is_strong_ && reads_) races.read_flag(warp, value, acquires_);
      if (is_strong_ && writes_) races.write_flag(warp, value, releases_);
    }
  }

  static bool may_be_shared(const Address& address) {
    return address.space == Space::shared || address.space == Space::cluster || address.space == Space::generic;
  }

 private:
  bool reads_;
  bool writes_;
  bool acquires_;
  bool releases_;
  bool is_strong_;
};

void load_values(Decoder& d) {
  const Ordering ordering(d, true, false);
  ignore_hints(d);
  const Address address = d.address(d.term(1), d.take_space());
  const std::vector<Operand> to = d.outs(d.term(0));
  with_element(d, [&]<class T>(T) {
    d.emit([=](Warp& warp, Mask lanes) {
      if (ordering.is_strong()) warp.poll(address.of(warp, first_lane(lanes)));
      const auto from = reach(warp, address, lanes, to.size() * sizeof(T), false);
      ordering.note(warp, address, lanes, to.size() * sizeof(T));
      u32 offset = 0;
      for (const Operand element : to) {
        const auto gather = [&, offset](auto* values) {
          for (const u32 lane : Each(lanes)) values[lane] = +load<T>(from[lane] + offset);
        };
        element.wide ? gather(warp.lanes<i64>(element)) : gather(warp.lanes<u32>(element));
        offset += sizeof(T);
      }
    });
  });
}

// st.async, to another block's shared memory.
void store_async(Decoder& d, const Address& address) {
  d.ignore({"mbarrier::complete_tx::bytes", "v2", "v4"});
  const Type type = d.take_type();
  const std::vector<Operand> from = d.ins(d.term(1), type.wide());
  const Address barrier = d.address(d.term(2), address.space);
  const u8 bytes = from.size() * type.bytes();
  d.emit([=](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const SharedPlace to = shared_place(warp, address, lane, bytes);
      auto transfer = Transfer::load(*to.block, {{nullptr, to.offset, bytes, 0}}, false);
      for (u32 index = 0; index < from.size(); ++index) {
        const u64 value = warp.get(from[index], lane);
        std::memcpy(&transfer->filler[index * type.bytes()], &value, type.bytes());
      }
      transfer->barrier = shared_place(warp, barrier, lane, sizeof(u64));
      transfer->barrier_bytes = bytes;
      warp.grid().start(std::move(transfer), warp);
    }
  });
}

void store_values(Decoder& d) {
  const Ordering ordering(d, false, true);
  ignore_hints(d);
  const Address address = d.address(d.term(0), d.take_space());
  if (d.take("async")) return store_async(d, address);
  with_element(d, [&]<class T>(T) {
    d.emit([=, from = d.ins(d.term(1), sizeof(T) == 8)](Warp& warp, Mask lanes) {
      const auto to = reach(warp, address, lanes, from.size() * sizeof(T), true);
      u32 offset = 0;
      Mask changing = 0;
      for (const Operand element : from) {
        const auto scatter = [&, offset](const auto* values) {
          for (const u32 lane : Each(lanes)) {
            changing |= Mask{load<T>(to[lane] + offset) != static_cast<T>(values[lane])} << lane;
            store(to[lane] + offset, static_cast<T>(values[lane]));
          }
        };
        element.wide ? scatter(warp.lanes<u64>(element)) : scatter(warp.lanes<u32>(element));
        offset += sizeof(T);
      }
      ordering.note(warp, address, lanes, offset, ~changing);
      if (address.space != Space::local) warp.grid().note_progress();
    });
  });
}

void atomic(Decoder& d) {
  const Ordering ordering(d, true, true);
  ignore_hints(d);
  d.ignore({"v2", "v4", "v8"});
  const std::size_t first = d.name() == "atom" ? 1 : 0;
  const Address address = d.address(d.term(first), d.take_space());
  const Reduction reduction(d);
  const Type type = reduction.type();
  const std::vector<Operand> from = d.ins(d.term(first + 1), type.wide());
  const std::vector<Operand> to = first == 1 ? d.outs(d.term(0)) : std::vector<Operand>(from.size());
  const Operand replacement = reduction.compares() ? d.in(3, type.wide()) : d.constant(0);
  d.emit([=](Warp& warp, Mask lanes) {
    const u64 watched = address.of(warp, first_lane(lanes));
    reach(warp, address, lanes, from.size() * type.bytes(), true);
    ordering.note(warp, address, lanes, from.size() * type.bytes());
    bool changed = false;
    for (const u32 lane : Each(lanes)) {
      std::byte* memory = reach(warp, address.space, address.of(warp, lane), lane, from.size() * type.bytes(), true);
      for (std::size_t index = 0; index < from.size(); ++index, memory += type.bytes()) {
        const u64 old = reduction.apply(memory, warp.get(from[index], lane), warp.get(replacement, lane));
        changed = changed || std::memcmp(memory, &old, type.bytes()) != 0;
        warp.set(to[index], lane, old);
      }
    }
    return changed ? warp.grid().note_progress() : warp.poll(watched);
  });
}

void convert_address(Decoder& d) {
  const bool to_generic = !d.take("to");
  const Space space = d.take_space();
  u64 window = space == Space::shared || space == Space::cluster ? kSharedWindow : 0;
  if (space == Space::local) window = kLocalWindow;
  d.take("u64");
  if (space == Space::param && to_generic) {
    // LLVM may keep only 32 bits of such an address.
    return map<u64, u64>(d, [start = d.parameters_address()](u64 address) { return start + u32(address - start); });
  }
  map<u64, u64>(d, [=](u64 address) { return to_generic ? address + window : address - window; });
}

void test_space(Decoder& d) {
  const Space wanted = d.take_space();
  if (wanted == Space::constant || wanted == Space::param) Decoder::unsupported("this space");
  d.emit([=, to = d.out(0), from = d.in(1, true)](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const u64 address = warp.get(from, lane);
      const bool own = address >> kSharedOffsetBits == (kSharedWindow >> kSharedOffsetBits | warp.block().rank());
      warp.set(to, lane, (wanted == Space::shared ? own : space_of(address) == wanted) ? 1 : 0);
    }
  });
}

void map_to_block(Decoder& d) {
  d.take_space();
  with_width(d, [&]<class T>(T) {
    map<T, T, u8>(
        d, [](T address, T rank) { return (address & ~(T{0xff} << kSharedOffsetBits)) | rank << kSharedOffsetBits; });
  });
}

void block_of_address(Decoder& d) {
  d.take_space();
  with_width(d, [&]<class T>(T) { map<u32, T>(d, [](u32 address) { return address >> kSharedOffsetBits; }); });
}

/// The line's values become undefined, and here NaN.
void discard(Decoder& d) {
  constexpr u32 kLineBytes = 128;
  d.ignore({"L2"});
  d.emit([address = d.address(d.term(0), d.take_space())](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const u64 line = address.of(warp, lane);
      check_alignment(line, kLineBytes);
      for (u32 offset = 0; offset < kLineBytes; offset += sizeof(u64))
        store(reach(warp, address.space, line + offset, lane, sizeof(u64), true), ~u64{0});
    }
  });
}

void hint(Decoder& d) {
  ignore_hints(d);
  d.ignore({"tensormap", "fractional", "range", "b64"});
  d.take_space();
  d.emit_nothing();
}

}  // namespace

bool decode_memory(Decoder& d) {
  return dispatch(d, {{"ld", load_values},
                      {"ldu", load_values},
                      {"st", store_values},
                      {"atom", atomic},
                      {"red", atomic},
                      {"cvta", convert_address},
                      {"isspacep", test_space},
                      {"mapa", map_to_block},
                      {"getctarank", block_of_address},
                      {"prefetch", hint},
                      {"prefetchu", hint},
                      {"discard", discard},
                      {"createpolicy", hint},
                      {"applypriority", hint}});
}

}  // namespace ridgeline::emulator
