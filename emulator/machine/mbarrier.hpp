// An mbarrier: 8 bytes of shared memory, in a layout of the emulator's own.
#pragma once

#include "emulator/machine/grid.hpp"

namespace ridgeline::emulator {

class Mbarrier {
 public:
  /// Faults unless there is an initialised barrier at `place`, in a block that is still running.
  explicit Mbarrier(SharedPlace place)
      : place_(place), state_(load<State>(place.block->shared().read(place.offset, 8))) {
    if (place.block->exited()) fault("%s has exited while its mbarrier is still a target", place.block->name().c_str());
    if (state_.mark != kMark || state_.expected == 0) fault("%s is not initialised", name().c_str());
  }

  static void init(SharedPlace place, u32 count) {
    if (count < 1 || count > kMost) fault("an mbarrier counts 1 to %u arrivals, not %u", kMost, count);
    store(place.block->shared().write(place.offset, 8, 0), State{0, count & kMost, count & kMost, 0, kMark});
  }

  static void check(SharedPlace place) { const Mbarrier checked(place); }

  void invalidate() const { store(place_.block->shared().at(place_.offset), ~u64{0}); }

  /// That of the phase under way.
  [[nodiscard]] u32 parity() const { return state_.parity; }

  /// Takes arrivals, or with a negative number asks for more, and expects `bytes` more.
  void update(i64 arrivals, i64 bytes) {
    const i64 pending = static_cast<i64>(state_.pending) - arrivals;
    const i64 outstanding = state_.bytes + bytes;
    if (pending < 0)
      fault("%s gets more arrivals than the %u of a phase", name().c_str(), static_cast<u32>(state_.expected));
    if (pending > kMost || outstanding > kMost || -outstanding > kMost) {
      fault("%s overflows: %ld arrivals and %ld bytes are pending", name().c_str(), pending, outstanding);
    }
    state_.pending = pending;
    state_.bytes = outstanding;
    if (pending == 0 && outstanding == 0) {
      state_.parity ^= 1;
      state_.pending = state_.expected;
      Races::Phases& clocks = place_.block->cluster().races.mbarrier(place_);
      clocks.complete = clocks.arrived;
      place_.block->wake();
    }
    store(place_.block->shared().at(place_.offset), state_);
    place_.block->cluster().grid().note_progress();
  }

  void expect_fewer(u32 arrivals) { state_.expected -= arrivals; }

  [[nodiscard]] std::string describe() const {
    return text("%s, in a phase of parity %u, lacks %u of %u arrivals and %d bytes", name().c_str(), parity(),
                static_cast<u32>(state_.pending), static_cast<u32>(state_.expected), static_cast<int>(state_.bytes));
  }

 private:
  static constexpr u32 kMost = (1U << 20) - 1;
  static constexpr u32 kMark = 2;

  struct State {
    u64 parity : 1;
    u64 expected : 20;
    u64 pending : 20;
    i64 bytes : 21;
    u64 mark : 2;
  };

  [[nodiscard]] std::string name() const { return text("the mbarrier at byte %d", SharedMemory::place(place_.offset)); }

  SharedPlace place_;
  State state_;
};

}  // namespace ridgeline::emulator
