// The instructions with which a kernel makes or changes a tensor map.
#include "emulator/isa/addressing.hpp"
#include "emulator/isa/product.hpp"
#include "emulator/machine/tensor_map.hpp"

namespace ridgeline::emulator {
namespace {

constexpr u32 kMapBytes = 128;

/// In ordinary accesses of 16 bytes, so that bounds and races are checked.
void move_bytes(Warp& warp, const Address& address, u32 lane, std::span<std::byte> bytes, bool writes) {
  const u64 start = address.of(warp, lane);
  check_alignment(start, kMapBytes / 2);
  for (u32 at = 0; at < bytes.size(); at += kChunk) {
    std::byte* const memory = reach(warp, address.space, start + at, lane, kChunk, writes);
    std::memcpy(writes ? memory : &bytes[at], writes ? &bytes[at] : memory, kChunk);
  }
}

void replace_field(Decoder& d) {
  d.ignore({"tile", "b1024"});
  const int field = d.take_one_of({"global_address", "rank", "box_dim", "global_dim", "global_stride", "element_stride",
                                   "elemtype", "interleave_layout", "swizzle_mode", "fill_mode"});
  if (field < 0) Decoder::unsupported("this field");
  const Address address = d.address(d.term(0), d.take_space());
  const u64 axis = d.count() > 2 ? d.term(1).value : 0;
  d.emit([=, value = d.in(d.count() - 1, d.take_type().wide())](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      TensorMap::Encoded map{};
      move_bytes(warp, address, lane, std::as_writable_bytes(std::span(map)), false);
      map = TensorMap::replaced(map, static_cast<TensorMap::Field>(field), axis, warp.get(value, lane));
      move_bytes(warp, address, lane, std::as_writable_bytes(std::span(map)), true);
    }
  });
}

void publish_map(Decoder& d) {
  ignore_hints(d);
  d.take("tensormap::generic");
  const Address to = d.address(d.term(0), d.take_space());
  const Address from = d.address(d.term(1), d.take_space());
  emit_aligned(d, [=](Warp& warp) {
    std::array<std::byte, kMapBytes> map{};
    move_bytes(warp, from, 0, map, false);
    move_bytes(warp, to, 0, map, true);
  });
}

}  // namespace

bool decode_map_edit(Decoder& d) {
  if (d.name() != "tensormap") return false;
  if (d.take("cp_fenceproxy")) {
    publish_map(d);
  } else {
    d.take("replace");
    replace_field(d);
  }
  return true;
}

}  // namespace ridgeline::emulator
