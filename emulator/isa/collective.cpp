// Instructions in which the lanes of a warp exchange values.
#include "emulator/isa/reduction.hpp"
#include "emulator/machine/grid.hpp"

namespace ridgeline::emulator {
namespace {

Operand take_members(Decoder& d) {
  d.take("sync");
  const Operand members = d.in(d.count() - 1);
  d.meet(Meeting::members, members);
  return members;
}

// The results of a statement whose first operand is `value` or `value|predicate`.
std::array<Operand, 2> take_results(Decoder& d) {
  const std::vector<Operand> results = d.outs(d.term(0));
  return {results.front(), results.size() == 2 ? results[1] : Operand{}};
}

// Emits `results = compute(warp, lane, members)`, where the members are those that run along with the lane.
template <class Compute>
void emit_collective(Decoder& d, Compute compute) {
  d.emit([=, members = take_members(d), results = take_results(d)](Warp& warp, Mask lanes) {
    std::array<u32, kLanes> values{};
    std::array<u32, kLanes> flags{};
    for (const u32 lane : Each(lanes)) {
      const std::pair<u32, bool> result = compute(warp, lane, warp.lanes<u32>(members)[lane] & lanes);
      values[lane] = result.first;
      flags[lane] = result.second ? 1 : 0;
    }
    warp.assign(results[0], lanes, values);
    warp.assign(results[1], lanes, flags);
  });
}

void shuffle(Decoder& d) {
  const int mode = d.take_one_of({"up", "down", "bfly", "idx"});
  d.take_type();
  emit_collective(d, [=, a = d.in(1), b = d.in(2), c = d.in(3)](const Warp& warp, u32 lane, Mask members) {
    const u32 offset = warp.lanes<u32>(b)[lane] & 31;
    const u32 segment = warp.lanes<u32>(c)[lane] >> 8 & 31;
    const auto limit = static_cast<int>((lane & segment) | (warp.lanes<u32>(c)[lane] & 31 & ~segment));
    u32 wanted = mode == 2 ? lane ^ offset : (lane & segment) | (offset & ~segment);
    if (mode < 2) wanted = mode == 0 ? lane - offset : lane + offset;
    const bool valid = mode == 0 ? static_cast<int>(wanted) >= limit : static_cast<int>(wanted) <= limit;
    const u32 source = valid ? wanted : lane;
    if ((members >> source & 1) != 0) return std::pair(warp.lanes<u32>(a)[source], valid);
    const Launch& launch = warp.grid().launch();
    if (launch.watcher != nullptr) {
      launch.watcher->note_suspicion(
          "a shuffle reads a lane outside its mask. That value is undefined, and NaN here\nat " +
          launch.program->place(warp.pc()));
    }
    return std::pair(~0U, valid);
  });
}

void vote(Decoder& d) {
  const int mode = d.take_one_of({"all", "any", "uni", "ballot"});
  d.take_type();
  emit_collective(d, [=, predicate = d.in(1)](const Warp& warp, u32, Mask members) {
    const Mask ayes = warp.holds(predicate) & members;
    return std::pair(std::array{u32{ayes == members}, u32{ayes != 0}, u32{ayes == members || ayes == 0}, ayes}[mode],
                     false);
  });
}

void match(Decoder& d) {
  const bool all = d.take_one_of({"any", "all"}) == 1;
  emit_collective(d, [=, a = d.in(1, d.take_type().wide())](const Warp& warp, u32 lane, Mask members) {
    Mask same = 0;
    for (const u32 other : Each(members)) same |= warp.get(a, other) == warp.get(a, lane) ? Mask{1} << other : 0;
    return std::pair(all && same != members ? 0 : same, same == members);
  });
}

void reduce(Decoder& d) {
  emit_collective(d, [reduction = Reduction(d), a = d.in(1)](const Warp& warp, u32, Mask members) {
    u32 result = warp.get(a, first_lane(members));
    for (const u32 other : Each(members & (members - 1)))
      reduction.apply(reinterpret_cast<std::byte*>(&result), warp.get(a, other));
    return std::pair(result, false);
  });
}

void elect(Decoder& d) {
  emit_collective(d, [](const Warp&, u32 lane, Mask members) {
    return std::pair(first_lane(members), lane == first_lane(members));
  });
}

void active_mask(Decoder& d) {
  d.take_type();
  d.emit([to = d.out(0)](Warp& warp, Mask lanes) { warp.set_all(to, lanes, lanes); });
}

}  // namespace

bool decode_collective(Decoder& d) {
  return dispatch(d, {{"shfl", shuffle},
                      {"vote", vote},
                      {"match", match},
                      {"redux", reduce},
                      {"elect", elect},
                      {"activemask", active_mask}});
}

}  // namespace ridgeline::emulator
