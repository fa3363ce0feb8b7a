// cp.async, and the bulk and tensor copies of TMA.
#include <algorithm>

#include "emulator/isa/addressing.hpp"
#include "emulator/isa/reduction.hpp"
#include "emulator/machine/mbarrier.hpp"
#include "emulator/machine/tensor_map.hpp"

namespace ridgeline::emulator {
namespace {

using Pieces = std::vector<Transfer::Piece>;

void copy_async(Decoder& d) {
  const bool has_policy = d.take("L2::cache_hint");
  ignore_hints(d);
  const Address to = d.address(d.term(0), d.take_space());
  const Address from = d.address(d.term(1), d.take_space());
  const u8 bytes = d.term(2).value;
  const bool has_size = d.count() > (has_policy ? 4 : 3);
  const bool is_flag = has_size && d.is_predicate(d.term(3));
  const Operand size = has_size ? d.in(3) : d.constant(bytes);
  d.emit([=](Warp& warp, Mask lanes) {
    Pieces pieces;
    const Mask ignored = is_flag ? warp.holds(size) : 0;
    for (const u32 lane : Each(lanes)) {
      const u64 present = is_flag ? (~ignored >> lane & 1) * bytes : warp.get(size, lane);
      if (present > bytes) fault("cp.async reads %lu bytes into %u", present, bytes);
      if (present != 0) check_alignment(from.of(warp, lane), bytes);
      std::byte* const source = present == 0 ? nullptr : warp.grid().global(warp, from.of(warp, lane), present, false);
      pieces.push_back({source, shared_place(warp, to, lane, bytes).offset, bytes, static_cast<u8>(present)});
    }
    warp.copies.add(Transfer::load(warp.block(), std::move(pieces), false), lanes);
  });
}

void arrive_after_copies(Decoder& d) {
  d.ignore({"arrive", "b64"});
  const bool counts_itself = !d.take("noinc");
  d.emit([=, address = d.address(d.term(0), d.take_space())](Warp& warp, Mask lanes) {
    std::shared_ptr<Transfer> signal;
    for (const u32 lane : Each(lanes)) {
      const SharedPlace place = shared_place(warp, address, lane, sizeof(u64));
      Mbarrier(place).update(counts_itself ? -1 : 0, 0);
      if (signal == nullptr || signal->barrier.offset != place.offset) {
        signal = std::make_shared<Transfer>();
        signal->earlier = warp.copies.older_than(lanes, -1);
        for (const std::shared_ptr<Transfer>& copy : signal->earlier) copy->is_signalled = true;
        signal->barrier = place;
        warp.grid().start(signal, warp);
        warp.copies.add(signal, lanes);  // Like a copy, it is done by the time that the warp exits.
      }
      ++signal->barrier_arrivals;
    }
  });
}

bool decode_groups(Decoder& d, CopyGroups Warp::*groups) {
  const int operation = d.take_one_of({"commit_group", "wait_group", "wait_all"});
  if (operation == 0) d.emit([=](Warp& warp, Mask lanes) { (warp.*groups).commit(lanes); });
  if (operation <= 0) return operation == 0;
  const int newest = operation == 1 ? static_cast<int>(d.term(0).value) : -1;
  d.emit([=, wait = d.take("read") ? &Transfer::read : &Transfer::finish](Warp& warp, Mask lanes) {
    for (const auto& transfer : (warp.*groups).older_than(lanes, newest)) (*transfer.*wait)();
  });
  return true;
}

// The side of a bulk copy that is not the shared memory at hand: a run of bytes, or a box of a tensor.
class FarSide {
 public:
  FarSide(Decoder& d, const Term& term, Space space) : address_(d.address(term, space)) {
    if (!d.take("tensor")) {
      size_ = d.in(2);
      return;
    }
    d.ignore({"1d", "2d", "3d", "4d", "5d", "tile"});
    coordinates_ = d.ins(term.items.at(1));
  }

  [[nodiscard]] bool is_tensor() const { return !coordinates_.empty(); }
  [[nodiscard]] u32 alignment() const { return is_tensor() ? 128 : kChunk; }

  [[nodiscard]] TensorMap map(Warp& warp, u32 lane) const {
    const u64 address = address_.of(warp, lane);
    check_alignment(address, 64);
    using Encoded = TensorMap::Encoded;
    const auto map = TensorMap::decode(load<Encoded>(warp.grid().global(warp, address, sizeof(Encoded), false)));
    if (!map) fault("there is no tensor map at %#lx", address);
    if (map->rank != coordinates_.size())
      fault("%zu coordinates for a tensor of rank %u", coordinates_.size(), map->rank);
    return *map;
  }

  [[nodiscard]] Pieces pieces(Warp& warp, u32 lane, u32 offset, bool writes) const {
    if (is_tensor()) return box_pieces(warp, lane, offset, writes);
    const u64 bytes = warp.get(size_, lane);
    if (bytes % kChunk != 0) fault("misaligned: a bulk copy of %lu bytes, which is not a multiple of 16", bytes);
    check_alignment(address_.of(warp, lane), kChunk);
    if (bytes == 0) return {};
    std::byte* const start = warp.grid().global(warp, address_.of(warp, lane), bytes, writes);
    Pieces pieces;
    for (u32 at = 0; at < bytes; at += kChunk) pieces.push_back({start + at, offset + at, kChunk, kChunk});
    return pieces;
  }

 private:
  using Point = std::array<i64, TensorMap::kMostDimensions>;

  // The global address of the start of the tensor's row that holds a row of the box; 0 if there is none.
  static u64 row_address(const TensorMap& map, const Point& corner, u32 row) {
    u64 address = map.base;
    for (u32 axis = 1; axis < map.rank; row /= map.box[axis++]) {
      const u64 index = corner[axis] + row % map.box[axis];
      if (index >= map.extents[axis]) return 0;
      address += index * map.stride_bytes[axis];
    }
    return address;
  }

  [[nodiscard]] Pieces box_pieces(Warp& warp, u32 lane, u32 offset, bool writes) const {
    const TensorMap tensor = map(warp, lane);
    Point corner{};
    for (u32 axis = 0; axis < tensor.rank; ++axis) corner[axis] = sign_extend(warp.get(coordinates_[axis], lane), 32);
    if (writes && std::ranges::min(corner) < 0) fault("a TMA store starts at a negative coordinate");
    const i64 first = corner[0] * tensor.element_bytes;
    if (first % kChunk != 0)
      fault("misaligned: a box starts %ld bytes into a row, which is not a multiple of 16", first);
    const u32 row_bytes = tensor.box[0] * tensor.element_bytes;
    if (tensor.swizzle_bytes > kChunk && row_bytes != tensor.swizzle_bytes)
      Decoder::unsupported("a box narrower than its swizzle");
    const auto end = static_cast<i64>(tensor.extents[0] * tensor.element_bytes);
    const u32 rows = u32{tensor.box[1]} * tensor.box[2] * tensor.box[3] * tensor.box[4];
    Pieces pieces;
    pieces.reserve(rows * row_bytes / kChunk);
    for (u32 row = 0; row < rows; ++row) {
      const u64 address = row_address(tensor, corner, row);
      for (i64 at = first; at < first + row_bytes; at += kChunk, offset += kChunk) {
        const u8 present = address == 0 || at < 0 ? 0 : std::clamp<i64>(end - at, 0, kChunk);
        std::byte* const other = present == 0 ? nullptr : warp.grid().global(warp, address + at, present, writes);
        pieces.push_back({other, swizzled(offset, tensor.swizzle_bytes), kChunk, present});
      }
    }
    return pieces;
  }

  Address address_;
  Operand size_;
  std::vector<Operand> coordinates_;
};

void start_load(Warp& warp, Pieces pieces, SharedPlace barrier, bool fills_with_nan) {
  Mbarrier::check(barrier);
  const u32 bytes = pieces.size() * kChunk;
  auto transfer = Transfer::load(*barrier.block, std::move(pieces), true);
  if (fills_with_nan) transfer->filler.fill(std::byte{kPoison});
  transfer->barrier = barrier;
  transfer->barrier_bytes = bytes;
  warp.grid().start(std::move(transfer), warp);
}

void bulk_load(Decoder& d, Space space) {
  const Address to = d.address(d.term(0), space);
  const FarSide from(d, d.term(1), Space::global);
  const std::size_t next = from.is_tensor() ? 2 : 3;
  const Address signal = d.address(d.term(next), space);
  const bool multicasts = d.take("multicast::cluster");
  d.emit([=, blocks = multicasts ? d.in(next + 1) : Operand{}](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const SharedPlace target = shared_place(warp, to, lane, from.alignment());
      const SharedPlace barrier = shared_place(warp, signal, lane, sizeof(u64));
      if (!multicasts && barrier.block != target.block) fault("a copy and its mbarrier are in different blocks");
      const Pieces pieces = from.pieces(warp, lane, target.offset, false);
      for (const u32 rank : Each(multicasts ? warp.get(blocks, lane) & 0xffff : 1U << target.block->rank())) {
        start_load(warp, pieces, {&warp.block().cluster().peer(rank), barrier.offset},
                   from.is_tensor() && from.map(warp, lane).fills_with_nan);
      }
    }
  });
}

void bulk_between_blocks(Decoder& d) {
  const Address to = d.address(d.term(0), Space::cluster);
  const Address from = d.address(d.term(1), Space::shared);
  d.emit([=, size = d.in(2), signal = d.address(d.term(3), Space::cluster)](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const SharedPlace target = shared_place(warp, to, lane, kChunk);
      const SharedPlace barrier = shared_place(warp, signal, lane, sizeof(u64));
      if (barrier.block != target.block) fault("a copy and its mbarrier are in different blocks");
      const u32 source = shared_place(warp, from, lane, kChunk).offset;
      const u32 bytes = warp.get(size, lane);
      check_alignment(bytes, kChunk);
      Pieces reads;
      Pieces writes;
      for (u32 at = 0; at < bytes; at += kChunk) {
        reads.push_back({nullptr, source + at, kChunk, 0});
        writes.push_back({warp.block().shared().at(0) + source + at, target.offset + at, kChunk, kChunk});
      }
      auto transfer = Transfer::load(*target.block, std::move(writes), true);
      transfer->earlier = {Transfer::store(warp.block(), std::move(reads), nullptr)};
      transfer->barrier = barrier;
      transfer->barrier_bytes = bytes;
      warp.grid().start(std::move(transfer), warp);
    }
  });
}

Transfer::Combine combine_with(Reduction reduction) {
  return [=](std::byte* to, const std::byte* from, u32 bytes) {
    for (u32 at = 0; at < bytes; at += reduction.type().bytes()) {
      u64 operand = 0;
      std::memcpy(&operand, from + at, reduction.type().bytes());
      reduction.apply(to + at, operand);
    }
  };
}

Type element_of(const TensorMap& map) {
  constexpr std::array kKinds{Type::unsigned_int, Type::signed_int, Type::ieee, Type::bfloat};
  return {kKinds.at(static_cast<std::size_t>(map.element)), 8U * map.element_bytes};
}

void bulk_store(Decoder& d, bool reduces) {
  const FarSide to(d, d.term(0), Space::global);
  const Address from = d.address(d.term(1), Space::shared);
  const auto reduction = reduces ? std::optional<Reduction>(d) : std::nullopt;
  d.emit([=](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      Transfer::Combine combine;
      if (reduction)
        combine = combine_with(to.is_tensor() ? reduction->of(element_of(to.map(warp, lane))) : *reduction);
      Pieces pieces = to.pieces(warp, lane, shared_place(warp, from, lane, to.alignment()).offset, true);
      warp.bulk_copies.add(Transfer::store(warp.block(), std::move(pieces), std::move(combine)), Mask{1} << lane);
    }
  });
}

void bulk_prefetch(Decoder& d) {
  d.take_space();
  if (d.has("tensor")) {
    return d.emit([from = FarSide(d, d.term(0), Space::global)](Warp& warp, Mask lanes) {
      for (const u32 lane : Each(lanes)) static_cast<void>(from.map(warp, lane));
    });
  }
  d.emit([address = d.address(d.term(0), Space::global), size = d.in(1)](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) check_alignment(address.of(warp, lane) | warp.get(size, lane), kChunk);
  });
}

void bulk(Decoder& d) {
  if (decode_groups(d, &Warp::bulk_copies)) return;
  ignore_hints(d);
  if (d.take("prefetch")) return bulk_prefetch(d);
  d.ignore({"mbarrier::complete_tx::bytes", "bulk_group"});
  const Space to = d.take_space();
  const Space from = d.take_space();
  if (to == Space::global) return bulk_store(d, d.take("reduce"));
  return from == Space::global ? bulk_load(d, to) : bulk_between_blocks(d);
}

}  // namespace

bool decode_copy(Decoder& d) {
  if (d.name() != "cp" || !d.take("async")) return false;
  if (d.take("bulk")) {
    bulk(d);
  } else if (d.take("mbarrier")) {
    arrive_after_copies(d);
  } else if (!decode_groups(d, &Warp::copies)) {
    copy_async(d);
  }
  return true;
}

}  // namespace ridgeline::emulator
