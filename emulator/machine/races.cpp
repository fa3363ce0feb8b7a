#include "emulator/machine/races.hpp"

#include <algorithm>

#include "emulator/machine/grid.hpp"

namespace ridgeline::emulator {

void join(Clock& into, const Clock& other) {
  if (into.size() < other.size()) into.resize(other.size());
  for (std::size_t warp = 0; warp < other.size(); ++warp) into[warp] = std::max(into[warp], other[warp]);
}

u32 Races::number_of(const Warp& warp) const { return warp.block().rank() * warps_per_block_ + warp.index(); }

Races::State& Races::state_of(const Warp& warp) {
  State& state = warps_[number_of(warp)];
  if (state.now.empty()) {
    state.now.resize(warps_.size());
    state.now[number_of(warp)] = 1;
  }
  return state;
}

Races::Records& Races::records_at(SharedPlace place) {
  std::vector<Records>& chunks = chunks_[place.block->rank()];
  if (chunks.size() <= place.offset / kChunk) chunks.resize(place.offset / kChunk + 1);
  return chunks[place.offset / kChunk];
}

Races::Phases& Races::mbarrier(SharedPlace place) {
  return mbarriers_[place.block->rank() << kSharedOffsetBits | place.offset];
}

void Races::check(const Records& records, const Clock& now, u32 offset, u16 bytes, Access access) {
  const auto is_known = [&](const Record& record) { return record.time <= now[record.number]; };
  // Where a byte has several writes, they left one value, and a reader needs only one of them.
  for (const Record& record : records) {
    if (!access.writes && record.access.writes && !record.access.is_strong && is_known(record)) bytes &= ~record.bytes;
  }
  for (const Record& record : records) {
    const u32 common = record.bytes & bytes;
    const bool conflicts = (access.writes || record.access.writes) && !(access.is_strong && record.access.is_strong);
    if (common == 0 || !conflicts || is_known(record)) continue;
    fault("race: byte %d of shared memory is %s with no barrier since it was %s\n  by %s, at %s",
          SharedMemory::place(offset / kChunk * kChunk + std::countr_zero(common)), access.writes ? "written" : "read",
          record.access.writes ? "written" : "read", record.warp->name().c_str(),
          record.warp->grid().launch().program->place(record.pc).c_str());
  }
}

void Races::access(const Warp& warp, SharedPlace place, u32 bytes, Access access) {
  const Clock& now = state_of(warp).now;
  const u32 number = number_of(warp);
  const u16 mask = SharedMemory::byte_mask(place.offset, bytes);
  Records& records = records_at(place);
  if (!access.is_silent) check(records, now, place.offset, mask, access);

  // Whatever races with a record that this access follows and stands for, races with this access too.
  Record* same = nullptr;
  for (Record& record : records) {
    const bool is_alike = record.access.writes == access.writes && record.access.is_strong == access.is_strong;
    if (is_alike && record.number == number && record.time == now[number] && record.pc == warp.pc()) {
      same = &record;
    } else if (access.is_silent
                   ? is_alike && record.number == number && record.access.is_silent
                   : record.time <= now[record.number] && (is_alike || (access.writes && !access.is_strong))) {
      record.bytes &= ~mask;
    }
  }
  if (same != nullptr) {
    same->bytes |= mask;
  } else {
    records.push_back({&warp, number, now[number], warp.pc(), mask, access});
  }
  std::erase_if(records, [](const Record& record) { return record.bytes == 0; });
}

void Races::begin_copy(SharedPlace place, u32 bytes) {
  if (chunks_[place.block->rank()].size() <= place.offset / kChunk) return;
  const u16 mask = SharedMemory::byte_mask(place.offset, bytes);
  Records& records = records_at(place);
  check(records, state_of(*running).now, place.offset, mask, {.writes = true});
  for (Record& record : records) record.bytes &= ~mask;
  std::erase_if(records, [](const Record& record) { return record.bytes == 0; });
}

void Races::release(const Warp& warp, Clock& clock) {
  Clock& now = state_of(warp).now;
  join(clock, now);
  ++now[number_of(warp)];
}

void Races::fence(const Warp& warp) {
  State& state = state_of(warp);
  join(state.now, state.observed);
  release(warp, state.fenced);
}

void Races::write_flag(const Warp& warp, u64 address, bool releases) {
  const Clock& fenced = state_of(warp).fenced;
  if (releases) {
    release(warp, flags_[address]);
  } else if (!fenced.empty()) {
    join(flags_[address], fenced);
  }
}

void Races::read_flag(const Warp& warp, u64 address, bool acquires) {
  const auto flag = flags_.find(address);
  if (flag != flags_.end()) join(acquires ? state_of(warp).now : state_of(warp).observed, flag->second);
}

}  // namespace ridgeline::emulator
