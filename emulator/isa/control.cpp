// Branches, calls, and the few functions that the driver provides.
#include <cstdio>

#include "emulator/isa/addressing.hpp"

namespace ridgeline::emulator {
namespace {

template <class T>
T read(Warp& warp, u32 lane, u64 address, Space space = Space::generic) {
  return load<T>(reach(warp, space, address, lane, sizeof(T), false));
}

std::string read_string(Warp& warp, u32 lane, u64 address) {
  std::string result;
  while (const char letter = read<char>(warp, lane, address++)) result += letter;
  return result;
}

// `values` is the generic address of the next argument.
std::string format_value(Warp& warp, u32 lane, const std::string& conversion, u64& values) {
  const auto next = [&]<class T>(T) {
    values = round_up(values, sizeof(T)) + sizeof(T);
    return read<T>(warp, lane, values - sizeof(T));
  };
  if (conversion.back() == '%') return "%";
  if (conversion.back() == 's') return text(conversion.c_str(), read_string(warp, lane, next(u64{})).c_str());
  if (conversion.find_first_of("aAeEfFgG") != std::string::npos) return text(conversion.c_str(), next(double{}));
  if (conversion.find_first_of("lzp") != std::string::npos) return text(conversion.c_str(), next(u64{}));
  return text(conversion.c_str(), next(u32{}));
}

void print(Warp& warp, u32 lane, const std::vector<u64>& arguments) {
  const std::string format = read_string(warp, lane, read<u64>(warp, lane, arguments.at(0), Space::local));
  u64 values = read<u64>(warp, lane, arguments.at(1), Space::local);
  std::string output;
  for (std::size_t at = 0; at < format.size(); ++at) {
    const std::size_t end = format[at] == '%' ? format.find_first_not_of("#+- .0123456789hlz", at + 1) : at;
    if (end >= format.size() || format[end] == 'n' || format[end] == '*')
      fault("printf cannot follow '%s'", format.c_str());
    output += end == at ? format.substr(at, 1) : format_value(warp, lane, format.substr(at, end + 1 - at), values);
    at = end;
  }
  std::fputs(output.c_str(), stdout);
}

void fail_assertion(Warp& warp, u32 lane, const std::vector<u64>& arguments) {
  const auto string = [&](u32 index) {
    return read_string(warp, lane, read<u64>(warp, lane, arguments.at(index), Space::local));
  };
  fault("%s:%u: the assertion `%s` fails in lane %u", string(1).c_str(),
        read<u32>(warp, lane, arguments.at(2), Space::local), string(0).c_str(), lane);
}

void call(Decoder& d) {
  d.take("uni");
  const std::size_t at = d.term(0).kind == Term::Kind::list ? 1 : 0;
  const std::string_view name = d.term(at).name;
  const std::vector<Term> none;
  const std::vector<Term>& arguments = at + 1 < d.count() ? d.term(at + 1).items : none;
  if (d.call(name, at == 1 ? d.term(0).items : none, arguments)) return;
  if (name != "vprintf" && name != "__assertfail") Decoder::unsupported("indirect calls and this external function");
  d.emit(
      [function = name == "vprintf" ? print : fail_assertion, places = d.ins(d.term(at + 1))](Warp& warp, Mask lanes) {
        std::vector<u64> offsets;
        offsets.reserve(places.size());
        for (const Operand place : places) offsets.push_back(warp.get(place, 0));
        for (const u32 lane : Each(lanes)) function(warp, lane, offsets);
      });
}

void branch(Decoder& d) {
  d.take("uni");
  d.add_target(d.term(0));
  d.emit_jump();
}

void branch_by_index(Decoder& d) {
  d.ignore({"idx", "uni"});
  d.add_target(d.term(1));
  d.instruction().falls_through = d.instruction().guarded;
  d.emit([index = d.in(0), count = d.instruction().targets.size()](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      if (warp.get(index, lane) >= count) fault("out of bounds: branch %lu of %zu", warp.get(index, lane), count);
      warp.jump(Mask{1} << lane, warp.get(index, lane));
    }
  });
}

void leave(Decoder& d) {
  d.take("uni");
  if (d.name() == "ret" && d.target_return()) return d.emit_jump();
  d.instruction().falls_through = d.instruction().guarded;
  d.emit([](Warp& warp, Mask lanes) { warp.exit(lanes); });
}

void trap(Decoder& d) {
  d.instruction().falls_through = d.instruction().guarded;
  d.emit([](Warp&, Mask lanes) { fault("lane %u traps", first_lane(lanes)); });
}

void sleep(Decoder& d) {
  d.take_type();
  d.emit([](Warp& warp, Mask) { warp.yield(); });
}

}  // namespace

bool decode_control(Decoder& d) {
  return dispatch(d, {{"bra", branch},
                      {"brx", branch_by_index},
                      {"call", call},
                      {"ret", leave},
                      {"exit", leave},
                      {"trap", trap},
                      {"brkpt", trap},
                      {"nanosleep", sleep}});
}

}  // namespace ridgeline::emulator
