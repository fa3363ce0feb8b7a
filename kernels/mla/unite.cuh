// Makes one list of those of neighbouring query tokens, so that a token which several of them select is gathered once.
//
// A block puts a group's slots into a hash table, where each collects a bit for every query token that has it. The
// first of those then writes the entry. So the order of a united list depends only on the lists, not on the table's
// races.
//
// Every block first tries the same group, and so all agree on whether uniting pays for this launch.
#pragma once

#include "mla/sparse_batch.cuh"
#include "sm90/warp.cuh"

namespace ridgeline::mla {

RIDGELINE_DEVICE u32 hash_of(u32 slot, u32 places) {
  constexpr u32 kGoldenRatio = 0x9e3779b1;
  return __umulhi(slot * kGoldenRatio, places);
}

RIDGELINE_DEVICE Query first_query_of(const UniteParams& params, i32 group) {
  return {params.request_groups.quotient(group), params.request_groups.remainder(group) * params.group_queries};
}

class Uniter {
 public:
  struct Counts {
    i32 united;
    i32 apart;
  };

  RIDGELINE_DEVICE Uniter(const UniteParams& params, u32* table) : params_(params), table_(table) {}

  /// Counts a group's entries. `write` may follow.
  RIDGELINE_DEVICE Counts take(i32 group) {
    read(group);
    for (u32 chunk = threadIdx.x; chunk < kUniteTableEntries / 4; chunk += kUniteThreads) {
      reinterpret_cast<uint4*>(table_)[chunk] = {};
    }
    __syncthreads();
    bool repeats = false;
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      if (turn == params_.turns) break;
      // Its place in the table stands in for an entry's slot.
      if (entries_[turn] != 0) entries_[turn] = insert(entries_[turn], repeats) | (entries_[turn] & ~kUnitedSlotMask);
    }
    // A slot that one list repeats counts each time, so such a group's lists are only laid end to end.
    const bool keeps_all = __syncthreads_or(repeats) != 0;
    i32 counts = 0;
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      if (turn == params_.turns) break;
      if (entries_[turn] == 0) continue;
      const u32 own = entries_[turn] & ~kUnitedSlotMask;
      const u32 all = table_[entries_[turn] & kUnitedSlotMask] & (keeps_all ? own | kUnitedSlotMask : ~0U);
      const bool is_first = (all & (own - 1) & ~kUnitedSlotMask) == 0;
      entries_[turn] = is_first ? all : 0;
      counts += kApart + (is_first ? 1 : 0);
    }
    __shared__ i32 of_warps[kWarp];
    counts = sum_in_warp(counts);
    if (lane_index() == 0) of_warps[threadIdx.x / kWarp] = counts;
    __syncthreads();
    const i32 of_warp = of_warps[lane_index()];
    before_warp_ = sum_in_warp(lane_index() < threadIdx.x / kWarp ? of_warp : 0) % kApart;
    const i32 total = sum_in_warp(of_warp);
    return {total % kApart, total / kApart};
  }

  RIDGELINE_DEVICE void write(u32* list) const {
    u32 place = before_warp_;
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      if (turn == params_.turns) break;
      const u32 entry = entries_[turn];
      const u32 writers = __ballot_sync(kAllLanes, entry != 0);
      if (entry != 0) list[place + __popc(writers & ((1U << lane_index()) - 1))] = entry;
      place += __popc(writers);
    }
  }

 private:
  static constexpr int kEach = kMaxUnitedEntries / kUniteThreads;
  static constexpr i32 kApart = 2 * kMaxUnitedEntries;  ///< The two counts share a word, and this is one of the upper.

  /// Each warp reads from one list. An entry is 0 where there is no token.
  RIDGELINE_DEVICE void read(i32 group) {
    const SlotList& list = params_.list;
    const i32 thread = opaque(threadIdx.x);
    const i32 member = params_.member_threads.quotient(thread);
    Query query = first_query_of(params_, group);
    query.token += member;
    const i32 topk = member < params_.group_queries && query.token < params_.q_len ? list.topk : 0;
    const i32* const indices = query.in(list.indices);
    const i32 first = params_.member_threads.remainder(thread);
    // No load depends on another, so that all are on their way together.
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      const i32 index = first + turn * params_.member_threads.value;
      entries_[turn] = index < topk ? indices[index] : 0;
    }
    const i32 length = topk > 0 ? query.length(list) : 0;
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      if (turn == params_.turns) break;
      const bool counts = first + turn * params_.member_threads.value < length && entries_[turn] < list.slots;
      entries_[turn] = counts ? entries_[turn] | (kUnitedSlotMask + 1) << member : 0;
    }
  }

  /// Returns the entry's place in the table.
  RIDGELINE_DEVICE u32 insert(u32 entry, bool& repeats) const {
    const u32 slot = entry & kUnitedSlotMask;
    for (u32 place = hash_of(slot, kUniteTableEntries);; place = (place + 1) % kUniteTableEntries) {
      const u32 found = atomicCAS(table_ + place, 0U, entry);
      if (found == 0) return place;
      if ((found & kUnitedSlotMask) != slot) continue;
      repeats |= (atomicOr(table_ + place, entry) & entry & ~kUnitedSlotMask) != 0;
      return place;
    }
  }

  const UniteParams& params_;
  u32* table_;
  u32 entries_[kEach];
  i32 before_warp_;
};

/// A quick test that rules out lists with little in common: whether a third of the second list of a group may be in its
/// first. Each slot of the first sets a bit.
RIDGELINE_DEVICE bool may_share_much(const UniteParams& params, i32 group, u32* bits) {
  constexpr u32 kWords = 8 * kUniteThreads;
  const SlotList& list = params.list;
  const Query first = first_query_of(params, group);
  const Query second{first.request, min(first.token + 1, params.q_len - 1)};
  const u32 probe = threadIdx.x < second.length(list) ? second.in(list.indices)[threadIdx.x] : list.slots;
  const i32 length = first.length(list);
#pragma unroll
  for (u32 chunk = 0; chunk < kWords / 4; chunk += kUniteThreads)
    reinterpret_cast<uint4*>(bits)[chunk + threadIdx.x] = {};
  __syncthreads();
#pragma unroll 2
  for (i32 index = threadIdx.x; index < length; index += kUniteThreads) {
    const u32 bit = hash_of(first.in(list.indices)[index], kWords * kWarp);
    atomicOr(bits + bit / kWarp, 1U << bit % kWarp);
  }
  const int probes = __syncthreads_count(probe < list.slots);
  const u32 bit = hash_of(probe, kWords * kWarp);
  return 3 * __syncthreads_count(probe < list.slots && (bits[bit / kWarp] >> bit % kWarp & 1) != 0) >= probes;
}

__global__ void __launch_bounds__(kUniteThreads, 1) unite(const __grid_constant__ UniteParams params) {
  RIDGELINE_MARK_KERNEL();
  auto* const table = reinterpret_cast<u32*>(dynamic_shared_memory());
  Uniter uniter(params, table);
  const auto choose = [&](bool unites) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *params.is_united = unites ? 1 : 0;
  };
  wait_for_earlier_kernels();
  // A prompt's first tokens select all that there is, and say nothing of the rest.
  i32 index = params.groups - 1 - params.groups / 4;
  if (!may_share_much(params, params.first_group + index, table)) return choose(false);
#pragma unroll 1
  for (i32 next = blockIdx.x; index < params.groups; index = next, next += gridDim.x) {
    const Uniter::Counts counts = uniter.take(params.first_group + index);
    if (next == blockIdx.x) {
      const bool pays = static_cast<float>(counts.united) <= params.most_share * static_cast<float>(counts.apart);
      choose(pays);
      if (!pays) return;
    } else {
      uniter.write(params.lists + i64{index} * params.group_queries * params.list.topk);
      if (threadIdx.x == 0) params.lengths[index] = counts.united;
    }
  }
}

}  // namespace ridgeline::mla
