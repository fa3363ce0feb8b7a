// Blocks and clusters: who a thread is, and the barriers that count warps.
#include <algorithm>

#include "emulator/machine/grid.hpp"

namespace ridgeline::emulator {
namespace {

Dim3 unflatten(u64 number, const Dim3& extent) {
  return {static_cast<u32>(number % extent[0]), static_cast<u32>(number / extent[0] % extent[1]),
          static_cast<u32>(number / extent[0] / extent[1])};
}

Dim3 clusters_in(const Launch& launch) {
  return {launch.grid[0] / launch.cluster[0], launch.grid[1] / launch.cluster[1], launch.grid[2] / launch.cluster[2]};
}

u32 dynamic_shared_start(const Program& program) {
  return round_up(kSharedStart + program.static_shared_bytes, program.dynamic_shared_alignment);
}

u32 shared_end(const Launch& launch) {
  if (launch.dynamic_shared_bytes == 0) return kSharedStart + launch.program->static_shared_bytes;
  return dynamic_shared_start(*launch.program) + launch.dynamic_shared_bytes;
}

}  // namespace

Block::Block(Cluster& cluster, u32 rank)
    : cluster_(cluster),
      rank_(rank),
      in_cluster_(unflatten(rank, cluster.grid().launch().cluster)),
      shared_(shared_end(cluster.grid().launch())) {
  const Launch& launch = cluster.grid().launch();
  for (u32 axis = 0; axis < 3; ++axis) index_[axis] = cluster.index()[axis] * launch.cluster[axis] + in_cluster_[axis];
  const u32 threads = volume(launch.block);
  for (; running_warps_ * kLanes < threads; ++running_warps_) {
    Warp& warp =
        warps_.emplace_back(*this, running_warps_, static_cast<Mask>(low_bits(threads - running_warps_ * kLanes)));
    fill_presets(warp);
    cluster.grid().make_ready(warp);
  }
}

std::string Block::name() const { return text("block (%u, %u, %u)", index_[0], index_[1], index_[2]); }

void Block::fill_presets(Warp& warp) const {
  const Program& program = *cluster_.grid().launch().program;
  for (const Preset& preset : program.presets) {
    const Operand operand{.slot = preset.slot, .wide = preset.wide};
    if (preset.name.empty()) {
      const u32 start = preset.after_static_shared ? dynamic_shared_start(program) : kSharedStart;
      warp.set_all(operand, kAllLanes, (rank_ << kSharedOffsetBits) + start + preset.offset);
    } else if (preset.name.starts_with("%tid") || preset.name.starts_with("%lane")) {
      for (u32 lane = 0; lane < kLanes; ++lane) {
        warp.set(operand, lane, special_register(preset.name, warp.index() * kLanes + lane));
      }
    } else {
      warp.set_all(operand, kAllLanes, special_register(preset.name, warp.index() * kLanes));
    }
  }
}

u32 Block::special_register(const std::string& name, u32 thread) const {
  const Launch& launch = cluster_.grid().launch();
  const std::string_view stem = std::string_view(name).substr(0, name.find('.'));
  const std::initializer_list<std::pair<std::string_view, Dim3>> vectors = {{"%tid", unflatten(thread, launch.block)},
                                                                            {"%ntid", launch.block},
                                                                            {"%ctaid", index_},
                                                                            {"%nctaid", launch.grid},
                                                                            {"%clusterid", cluster_.index()},
                                                                            {"%nclusterid", clusters_in(launch)},
                                                                            {"%cluster_ctaid", in_cluster_},
                                                                            {"%cluster_nctaid", launch.cluster}};
  for (const auto& [known, value] : vectors) {
    if (stem == known) return value.at(name.back() - 'x');
  }
  const u32 lane = thread % kLanes;
  const std::initializer_list<std::pair<std::string_view, u64>> scalars = {
      {"%laneid", lane},
      {"%warpid", thread / kLanes},
      {"%lanemask_eq", 1U << lane},
      {"%lanemask_lt", low_bits(lane)},
      {"%lanemask_le", low_bits(lane + 1)},
      {"%lanemask_gt", ~low_bits(lane + 1)},
      {"%lanemask_ge", ~low_bits(lane)},
      {"%cluster_ctarank", rank_},
      {"%cluster_nctarank", volume(launch.cluster)},
      {"%smid", (cluster_.number() * volume(launch.cluster) + rank_) % launch.sm_count},
      {"%nsmid", launch.sm_count},
      {"%dynamic_smem_size", launch.dynamic_shared_bytes},
      {"%total_smem_size", shared_end(launch) - kSharedStart}};
  for (const auto& [known, value] : scalars) {
    if (stem == known) return value;
  }
  fault("the emulator does not know the register %s", name.c_str());
}

void Block::arrive(Warp& warp, u32 barrier, u32 threads, Reduction reduction, Mask votes) {
  if (barrier >= barriers_.size()) fault("a block has barriers 0 to 15, not %u", barrier);
  if (threads % kLanes != 0 || threads > warps_.size() * kLanes) {
    fault("a barrier cannot count %u threads in a block of %zu warps", threads, warps_.size());
  }
  NamedBarrier& state = barriers_[barrier];
  const u32 bit = 1U << warp.index();
  const auto counted = [&](u32 count) { return count == 0 ? running_warps_ * kLanes : count; };
  if (state.arrived != 0 && (counted(state.threads) != counted(threads) || state.reduction != reduction)) {
    fault("barrier %u is in use for %u threads, and this warp comes for %u or with another reduction", barrier,
          counted(state.threads), counted(threads));
  }
  // A warp that arrives and then waits counts twice. FlashAttention-3 opens its first turn that way.
  if ((state.arrived & bit) != 0 && (!warp.at_barrier || threads == 0))
    fault("the warp arrives twice in one phase of barrier %u", barrier);
  ++state.arrivals;
  state.threads = threads;
  state.reduction = reduction;
  state.arrived |= bit;
  state.waiting |= warp.at_barrier ? bit : 0;
  state.voters += std::popcount(warp.alive());
  state.votes += std::popcount(votes);
  cluster_.races.release(warp, state.clock);
  cluster_.grid().note_progress();
  open_if_complete(state);
}

void Block::open_if_complete(NamedBarrier& barrier) {
  const u32 wanted = barrier.threads == 0 ? running_warps_ : barrier.threads / kLanes;
  if (barrier.arrived == 0 || barrier.arrivals < wanted) return;
  u32 result = barrier.votes;
  if (barrier.reduction == Reduction::all) result = barrier.votes == barrier.voters ? 1 : 0;
  if (barrier.reduction == Reduction::any) result = barrier.votes != 0 ? 1 : 0;
  join(barrier.clock, exits_);
  for (const u32 index : Each(barrier.waiting)) {
    cluster_.races.acquire(warps_[index], barrier.clock);
    warps_[index].at_barrier = false;
    warps_[index].barrier_result = result;
  }
  barrier = {};
  wake();
}

void Block::retire(Warp& warp) {
  for (const auto& copy : warp.copies.older_than(kAllLanes, -1)) copy->finish();
  if (!warp.multiplies.running.empty()) fault("the warp exits before wgmma.wait_group");

  --running_warps_;
  cluster_.races.release(warp, exits_);
  join(cluster_.barrier_clocks.arrived, exits_);
  for (NamedBarrier& barrier : barriers_) open_if_complete(barrier);
  cluster_.update_barrier();
  wake();
  if (running_warps_ != 0) return;
  for (Warp& each : warps_) {
    const Warp& leader = warps_[each.index() / kGroupWarps * kGroupWarps];
    if (each.multiplies.issued != leader.multiplies.issued || each.register_limit != leader.register_limit) {
      fault("warps %u and %u of a warpgroup have not run the same wgmma and setmaxnreg", leader.index(), each.index());
    }

    for (auto& copy : each.bulk_copies.older_than(kAllLanes, -1)) {
      if (!copy->has_read()) fault("the block exits before cp.async.bulk.wait_group: a store still reads its memory");
      cluster_.grid().finish_at_end(std::move(copy));
    }
  }
}

void Block::wake() {
  for (Warp* const warp : sleepers) cluster_.grid().make_ready(*warp);
  sleepers.clear();
}

Cluster::Cluster(Grid& grid, u64 number)
    : races(volume(grid.launch().cluster), round_up(volume(grid.launch().block), kLanes) / kLanes),
      grid_(grid),
      number_(number),
      index_(unflatten(number, clusters_in(grid.launch()))) {
  for (u32 rank = 0; rank < volume(grid.launch().cluster); ++rank)
    by_rank_.push_back(&blocks_.emplace_back(*this, rank));
}

Block& Cluster::peer(u32 rank) const {
  if (rank >= by_rank_.size()) fault("out of bounds: block %u of a cluster of %zu", rank, by_rank_.size());
  Block& block = *by_rank_[rank];
  if (block.exited()) fault("%s has exited while its shared memory is still a target", block.name().c_str());
  return block;
}

bool Cluster::exited() const { return std::ranges::all_of(blocks_, &Block::exited); }

void Cluster::update_barrier() {
  for (Block& block : blocks_) {
    for (const Warp& warp : block.warps()) {
      if (warp.alive() != 0 && warp.cluster_arrivals <= barrier_phases) return;
    }
  }
  ++barrier_phases;
  barrier_clocks.complete = barrier_clocks.arrived;
  for (Block& block : blocks_) block.wake();
}

}  // namespace ridgeline::emulator
