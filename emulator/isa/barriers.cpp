// Barriers of every kind, fences, and the handing over of registers.
#include "emulator/isa/addressing.hpp"
#include "emulator/machine/mbarrier.hpp"

namespace ridgeline::emulator {
namespace {

void cluster_barrier(Decoder& d) {
  ignore_hints(d);
  d.meet(Meeting::warp);
  if (d.take("arrive")) {
    return d.emit([](Warp& warp, Mask) {
      if (warp.cluster_arrivals++ != warp.cluster_waits) fault("the warp arrives again before barrier.cluster.wait");
      Cluster& cluster = warp.block().cluster();
      cluster.races.release(warp, cluster.barrier_clocks.arrived);
      cluster.update_barrier();
      warp.grid().note_progress();
    });
  }
  d.take("wait");
  d.emit([](Warp& warp, Mask) {
    Cluster& cluster = warp.block().cluster();
    if (cluster.barrier_phases <= warp.cluster_waits) return warp.retry();
    cluster.races.acquire(warp, cluster.barrier_clocks.complete);
    ++warp.cluster_waits;
  });
}

void barrier(Decoder& d) {
  d.ignore({"aligned", "cta"});
  if (d.take("cluster")) return cluster_barrier(d);
  const bool waits = d.take_one_of({"sync", "red", "arrive"}) != 2;
  if (d.take("warp")) {
    d.meet(Meeting::members_anywhere, d.in(0));
    return d.emit_nothing();
  }
  const auto reduction = static_cast<Block::Reduction>(1 + d.take_one_of({"and", "or", "popc"}));
  const std::size_t reduces = reduction == Block::Reduction::none ? 0 : 1;
  d.ignore({"pred", "u32"});
  const Operand id = d.in(reduces);
  const Operand threads = d.count() == 2 + 2 * reduces ? d.in(reduces + 1) : d.constant(0);
  const Operand vote = reduces == 1 ? d.in(d.count() - 1) : d.constant(0);
  d.meet(Meeting::warp);
  d.emit([=](Warp& warp, Mask lanes) {
    if (lanes != warp.alive()) fault("only lanes %#x of the warp come to a barrier", lanes);
    warp.at_barrier = waits;
    warp.block().arrive(warp, warp.uniform(id, lanes), warp.uniform(threads, lanes), reduction,
                        warp.holds(vote) & lanes);
  });
  if (!waits) return;
  d.emit([to = reduces == 1 ? d.out(0) : Operand{}](Warp& warp, Mask lanes) {
    if (warp.at_barrier) return warp.retry();
    if (to.slot != 0) warp.set_all(to, lanes, warp.barrier_result);
  });
}

void mbarrier_arrive(Decoder& d, Space space, bool drops) {
  const bool expects = d.take("expect_tx");
  d.take("noComplete");
  const Operand state = d.out(0, true);
  const Address address = d.address(d.term(1), space);
  const Operand count = d.count() > 2 && !expects ? d.in(2) : d.constant(1);
  const Operand bytes = expects ? d.in(2) : d.constant(0);
  d.emit([=](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const SharedPlace place = shared_place(warp, address, lane, sizeof(u64));
      Mbarrier barrier(place);
      Races& races = warp.block().cluster().races;
      races.release(warp, races.mbarrier(place).arrived);
      const u32 parity = barrier.parity();
      if (drops) barrier.expect_fewer(warp.get(count, lane));
      barrier.update(warp.lanes<u32>(count)[lane], warp.lanes<u32>(bytes)[lane]);
      warp.set(state, lane, parity);
    }
  });
}

void mbarrier_wait(Decoder& d, Space space) {
  const Operand done = d.out(0);
  const Address address = d.address(d.term(1), space);
  const Operand phase = d.in(2, !d.take("parity"));
  d.emit([=](Warp& warp, Mask lanes) {
    Races& races = warp.block().cluster().races;
    u32 acquired = 0;
    for (const u32 lane : Each(lanes)) {
      const SharedPlace place = shared_place(warp, address, lane, sizeof(u64));
      const Mbarrier barrier(place);
      const bool passed = barrier.parity() != (warp.get(phase, lane) & 1);
      warp.set(done, lane, passed ? 1 : 0);
      if (passed && std::exchange(acquired, place.offset) != place.offset)
        races.acquire(warp, races.mbarrier(place).complete);
      if (passed) continue;
      warp.yield();
      if (warp.grid().is_deadlocked()) warp.grid().note_obstacle(warp.block().name() + ": " + barrier.describe());
    }
  });
}

void mbarrier(Decoder& d) {
  const Space space = d.take_space();
  ignore_hints(d);
  d.take("b64");
  if (const int arrives = d.take_one_of({"arrive", "arrive_drop"}); arrives >= 0)
    return mbarrier_arrive(d, space, arrives == 1);
  if (d.take_one_of({"try_wait", "test_wait"}) >= 0) return mbarrier_wait(d, space);
  const int operation = d.take_one_of({"init", "inval", "expect_tx", "complete_tx"});
  if (operation < 0) Decoder::unsupported();
  const Address address = d.address(d.term(0), space);
  d.emit([=, operand = d.count() > 1 ? d.in(1) : Operand{}](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const SharedPlace place = shared_place(warp, address, lane, sizeof(u64));
      const i64 value = warp.lanes<u32>(operand)[lane];
      if (operation == 0) Mbarrier::init(place, value);
      if (operation == 1) Mbarrier(place).invalidate();
      if (operation >= 2) Mbarrier(place).update(0, operation == 2 ? value : -value);
    }
  });
}

void publish(Warp& warp) {
  if (warp.block().admits_next_kernel) return;
  for (const AddressRange& range : warp.first_writes)
    require_allocation(range.start, range.bytes).published.push_back(range);
  warp.first_writes.clear();
}

void fence(Decoder& d) {
  const bool publishes = (d.has("gpu") || d.has("sys") || d.has("gl")) && !d.has("acquire");
  ignore_hints(d);
  const bool orders = !d.has("proxy") && !d.has("mbarrier_init");
  d.ignore({"gl", "mbarrier_init", "proxy", "alias", "tensormap::generic", "sync_restrict::shared::cta"});
  const Space space = d.take_space();
  if (orders) {
    return d.emit([publishes](Warp& warp, Mask) {
      warp.block().cluster().races.fence(warp);
      if (publishes) publish(warp);
    });
  }
  if (!d.take("async") || space == Space::global) return d.emit_nothing();
  d.emit([](Warp& warp, Mask) { ++warp.block().cluster().proxy_epoch; });
}

void grid_dependency(Decoder& d) {
  if (d.take_one_of({"wait", "launch_dependents"}) != 0)
    return d.emit([](Warp& warp, Mask) { warp.block().admits_next_kernel = true; });
  d.emit([](Warp& warp, Mask) { warp.block().follows_earlier_kernels = true; });
}

void set_register_limit(Decoder& d) {
  d.ignore({"sync", "aligned", "u32"});
  d.meet(Meeting::warp);
  d.emit([raises = d.take_one_of({"inc", "dec"}) == 0, limit = static_cast<u32>(d.term(0).value)](Warp& warp, Mask) {
    Block& block = warp.block();
    if (raises ? limit < warp.register_limit : limit > warp.register_limit) {
      fault("setmaxnreg goes the wrong way, from %u to %u registers", warp.register_limit, limit);
    }
    if (limit > warp.register_limit + block.spare_registers) {
      if (warp.grid().is_deadlocked())
        warp.grid().note_obstacle(block.name() + ": setmaxnreg asks for more registers than the block has");
      return warp.retry();
    }
    block.spare_registers += std::exchange(warp.register_limit, limit) - limit;
    block.wake();
    warp.grid().note_progress();
  });
}

}  // namespace

bool decode_barrier(Decoder& d) {
  return dispatch(d, {{"bar", barrier},
                      {"barrier", barrier},
                      {"mbarrier", mbarrier},
                      {"fence", fence},
                      {"membar", fence},
                      {"griddepcontrol", grid_dependency},
                      {"setmaxnreg", set_register_limit}});
}

}  // namespace ridgeline::emulator
