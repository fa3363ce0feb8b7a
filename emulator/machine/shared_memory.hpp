// A block's shared memory, which knows what asynchronous work is using each 16 bytes of it.
#pragma once

#include <vector>

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

/// A shared address is the block's rank in its cluster, above these bits of offset.
inline constexpr u32 kSharedOffsetBits = 24;
/// The system keeps the offsets below this.
inline constexpr u32 kSharedStart = 1024;
inline constexpr u32 kChunk = 16;

/// Accesses lie within one aligned chunk of 16 bytes. `epoch` counts the cluster's proxy fences from 1.
class SharedMemory {
 public:
  explicit SharedMemory(u32 end) : bytes_(end, std::byte{kPoison}), chunks_(end / kChunk + 1) {}

  [[nodiscard]] std::byte* at(u32 offset) { return &bytes_[offset]; }

  void check_bounds(u32 offset, u32 bytes) const {
    if (offset < kSharedStart || u64{offset} + bytes > bytes_.size()) {
      fault("out of bounds: %u bytes at byte %d of the block's %zu of shared memory", bytes, place(offset),
            bytes_.size() - kSharedStart);
    }
  }

  const std::byte* read(u32 offset, u32 bytes) {
    check_bounds(offset, bytes);
    if ((chunks_[offset / kChunk].incoming & byte_mask(offset, bytes)) != 0) {
      fault("race: byte %d of shared memory is read before the copy into it has been waited for", place(offset));
    }
    return at(offset);
  }

  std::byte* write(u32 offset, u32 bytes, u32 epoch) {
    Chunk& chunk = unread_chunk(offset, bytes);
    if ((chunk.incoming & byte_mask(offset, bytes)) != 0) {
      fault("race: byte %d of shared memory is written before the copy into it has been waited for", place(offset));
    }
    chunk.written_in = epoch;
    return at(offset);
  }

  void begin_async_write(u32 offset, u32 bytes) { unread_chunk(offset, bytes).incoming |= byte_mask(offset, bytes); }

  /// `epoch` is 0 for a write through the async proxy, which needs no fence.
  std::byte* end_async_write(u32 offset, u32 bytes, u32 epoch) {
    Chunk& chunk = chunks_[offset / kChunk];
    chunk.incoming &= ~byte_mask(offset, bytes);
    chunk.written_in = epoch;
    return at(offset);
  }

  const std::byte* begin_async_read(u32 offset, u32 epoch) {
    const std::byte* const bytes = read(offset, kChunk);
    Chunk& chunk = chunks_[offset / kChunk];
    if (chunk.written_in == epoch) {
      fault("wgmma or TMA reads byte %d of shared memory with no fence.proxy.async since it was written",
            place(offset));
    }
    ++chunk.readers;
    return bytes;
  }

  void end_async_read(u32 offset) { --chunks_[offset / kChunk].readers; }

  static u16 byte_mask(u32 offset, u32 bytes) { return ((1U << bytes) - 1) << offset % kChunk; }

  /// An offset as the kernel's author counts it.
  static int place(u32 offset) { return static_cast<int>(offset - kSharedStart); }

 private:
  struct Chunk {
    u16 incoming = 0;  // a bit for each byte
    u16 readers = 0;
    u32 written_in = 0;
  };

  Chunk& unread_chunk(u32 offset, u32 bytes) {
    check_bounds(offset, bytes);
    Chunk& chunk = chunks_[offset / kChunk];
    if (chunk.readers != 0) {
      fault(
          "race: byte %d of shared memory is overwritten before the wgmma or bulk copy that reads it has been waited "
          "for",
          place(offset));
    }
    return chunk;
  }

  std::vector<std::byte> bytes_;
  std::vector<Chunk> chunks_;
};

}  // namespace ridgeline::emulator
