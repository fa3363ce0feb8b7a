// An asynchronous copy. It claims its shared memory when it is issued, and moves the bytes only when it must.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

class Block;

/// A byte of some block's shared memory.
struct SharedPlace {
  Block* block = nullptr;
  u32 offset = 0;
};

class Transfer {
 public:
  /// Up to 16 bytes of shared memory, of which the first `present` have a counterpart at `other`.
  struct Piece {
    std::byte* other;
    u32 offset;
    u8 bytes;
    u8 present;
  };
  /// Joins a stored element with the one in memory.
  using Combine = std::function<void(std::byte* to, const std::byte* from, u32 bytes)>;

  static std::shared_ptr<Transfer> load(Block& target, std::vector<Piece> pieces, bool async_proxy);
  static std::shared_ptr<Transfer> store(Block& source, std::vector<Piece> pieces, Combine combine);

  /// A store reads its source, which is then free.
  void read();
  void finish();
  [[nodiscard]] bool has_read() const { return has_read_; }
  [[nodiscard]] bool finished() const { return finished_; }

  std::array<std::byte, 16> filler{};              ///< written where a load has nothing to read
  std::vector<std::shared_ptr<Transfer>> earlier;  ///< finished along with this one
  SharedPlace barrier;                             ///< told when it finishes, if there is one
  u32 barrier_bytes = 0;
  u32 barrier_arrivals = 0;
  std::vector<u32> issuer_clock;  ///< which that barrier passes on; see races.hpp
  bool is_signalled = false;      ///< A later copy tells an mbarrier of this one too.

 private:
  void land();

  Block* block_ = nullptr;
  std::vector<Piece> pieces_;
  std::vector<std::byte> staged_;
  Combine combine_;
  bool is_store_ = false;
  bool async_proxy_ = true;
  bool has_read_ = false;
  bool finished_ = false;
};

}  // namespace ridgeline::emulator
