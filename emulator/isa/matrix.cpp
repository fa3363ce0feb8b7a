// The tensor cores' instructions, and those that move their fragments.
#include <cstdio>

#include "emulator/isa/addressing.hpp"
#include "emulator/isa/product.hpp"

namespace ridgeline::emulator {
namespace {

// 8 x 8 elements of 16 bits, row after row, which is also how a register holds them.
using Matrix = std::array<u16, 64>;

Matrix transposed(const Matrix& matrix) {
  Matrix result;
  for (u32 at = 0; at < matrix.size(); ++at) result[at] = matrix[at % 8 * 8 + at / 8];
  return result;
}

Address take_matrix_rows(Decoder& d, std::size_t operand) {
  d.ignore({"m8n8", "x1", "x2", "x4", "b16"});
  return d.address(d.term(operand), d.take_space());
}

void load_matrices(Decoder& d) {
  emit_aligned(d, [rows = take_matrix_rows(d, 1), turns = d.take("trans"), to = d.outs(d.term(0))](Warp& warp) {
    std::array<Matrix, 4> matrices;
    for (u32 lane = 0; lane < 8 * to.size(); ++lane) {
      const u32 offset = shared_place(warp, rows, lane, kChunk).offset;
      std::memcpy(&matrices[lane / 8][lane % 8 * 8], warp.block().shared().read(offset, kChunk), kChunk);
      warp.block().cluster().races.access(warp, {&warp.block(), offset}, kChunk, {});
    }
    for (u32 index = 0; index < to.size(); ++index) {
      store(warp.lanes<u32>(to[index]), turns ? transposed(matrices[index]) : matrices[index]);
    }
  });
}

void store_matrices(Decoder& d) {
  emit_aligned(d, [rows = take_matrix_rows(d, 0), turns = d.take("trans"), from = d.ins(d.term(1))](Warp& warp) {
    for (u32 index = 0; index < from.size(); ++index) {
      auto matrix = load<Matrix>(warp.lanes<u32>(from[index]));
      if (turns) matrix = transposed(matrix);
      for (u32 row = 0; row < 8; ++row) {
        const u32 offset = shared_place(warp, rows, 8 * index + row, kChunk).offset;
        std::memcpy(warp.block().shared().write(offset, kChunk, warp.block().cluster().proxy_epoch), &matrix[8 * row],
                    kChunk);
        warp.block().cluster().races.access(warp, {&warp.block(), offset}, kChunk, {.writes = true});
      }
    }
  });
}

void move_matrix(Decoder& d) {
  d.ignore({"m8n8", "trans", "b16"});
  emit_aligned(d, [to = d.out(0), from = d.in(1)](Warp& warp) {
    store(warp.lanes<u32>(to), transposed(load<Matrix>(warp.lanes<u32>(from))));
  });
}

// Each register holds 16 bytes of 8 lines. The registers go through the lines first, and then along K.
void gather_fragments(const Warp& warp, const std::vector<Operand>& registers, std::span<Line> lines) {
  const u32 groups = lines.size() / 8;
  for (u32 index = 0; index < registers.size(); ++index) {
    for (u32 line = 0; line < 8; ++line) {
      std::memcpy(&lines[index % groups * 8 + line][index / groups * kChunk],
                  warp.lanes<u32>(registers[index]) + 4 * line, kChunk);
    }
  }
}

void take_bit_operation(Decoder& d) {
  if (d.take("popc") && !d.take("and")) Decoder::unsupported("xor.popc");
}

void multiply_in_warp(Decoder& d) {
  if (d.take_prefixed("m16n8k").empty() || !d.take("row") || !d.take("col")) Decoder::unsupported("this shape");
  take_bit_operation(d);
  const std::array types{d.take_type(), d.take_type(), d.take_type(), d.take_type()};
  if (types[0].bits != types[3].bits) Decoder::unsupported("sums of two types");
  const std::array from{d.ins(d.term(1)), d.ins(d.term(2)), d.ins(d.term(3))};
  emit_aligned(d, [=, to = d.outs(d.term(0)), product = Product(types[0], types[1], types[2], false)](Warp& warp) {
    std::array<Line, kProductRows> a{};
    std::array<Line, 8> b{};
    gather_fragments(warp, from[0], a);
    gather_fragments(warp, from[1], b);
    product.run(warp, a, b, from[2], to, kAllLanes);
  });
}

// An operand of wgmma in shared memory.
class Descriptor {
 public:
  Descriptor(Warp& warp, u64 bits, std::vector<u32>& reads)
      : memory_(warp.block().shared()),
        epoch_(warp.block().cluster().proxy_epoch),
        reads_(reads),
        start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        span_(bits >> 62 == 0 ? kChunk : 256 >> (bits >> 62)) {
    if ((bits >> 49 & 7) != 0) Decoder::unsupported("a descriptor's base offset");
  }

  void gather(u32 first, std::span<Line> lines, bool mn_major) {
    if (mn_major) {
      for (u32 line = 0; line < lines.size(); line += 8) gather_across(first + line, lines.subspan(line, 8));
      return;
    }
    for (u32 line = 0; line < lines.size(); ++line) {
      const u32 address = start_ + (first + line) / 8 * stride_ + line % 8 * span_;
      std::memcpy(lines[line].data(), chunk(address), kChunk);
      std::memcpy(&lines[line][kChunk], chunk(address + (span_ == kChunk ? leading_ : kChunk)), kChunk);
    }
  }

 private:
  static u32 field(u64 bits, u32 position) { return (bits >> position & 0x3fff) * kChunk; }

  const std::byte* chunk(u32 address) {
    return memory_.begin_async_read(reads_.emplace_back(swizzled(address, span_)), epoch_);
  }

  // Eight lines of 16-bit elements, of which a chunk holds one value of K each.
  void gather_across(u32 first, std::span<Line> lines) {
    const u32 next_lines = span_ == kChunk ? stride_ : leading_;
    const u32 next_depths = span_ == kChunk ? leading_ : stride_;
    const u32 address = start_ + 2 * first / span_ * next_lines + 2 * first % span_;
    for (u32 k = 0; k < 16; ++k) {
      const std::byte* const values = chunk(address + k / 8 * next_depths + k % 8 * span_);
      for (u32 line = 0; line < 8; ++line) std::memcpy(&lines[line][2 * k], values + 2 * line, 2);
    }
  }

  SharedMemory& memory_;
  u32 epoch_;
  std::vector<u32>& reads_;
  u32 start_;
  u32 leading_;
  u32 stride_;
  u32 span_;
};

// The result is there at once; what keeps it honest is that its registers and shared memory are off limits until it
// is waited for.
void multiply_in_group(Decoder& d) {
  u32 columns = 0;
  if (std::sscanf(std::string(d.take_prefixed("m64n")).c_str(), "m64n%u", &columns) != 1)
    Decoder::unsupported("this shape");
  take_bit_operation(d);
  const std::array types{d.take_type(), d.take_type(), d.take_type()};
  const bool a_in_registers = d.term(1).kind == Term::Kind::list;
  const auto option = [&](std::size_t index) { return index < d.count() ? static_cast<i64>(d.term(index).value) : 0; };
  const Product product(types[0], types[1], types[2], option(4) * option(5) < 0);
  const bool a_mn_major = !a_in_registers && option(6) != 0;
  const bool b_mn_major = option(a_in_registers ? 6 : 7) != 0;
  d.instruction().is_wgmma = true;
  emit_aligned(d, [=, sums = d.outs(d.term(0)), a = d.ins(d.term(1), !a_in_registers), b = d.in(2, true),
                   adds = d.in(3)](Warp& warp) {
    if ((warp.index() | (kGroupWarps - 1)) >= warp.block().warps().size()) fault("wgmma needs a whole warpgroup");
    Multiplies& state = warp.multiplies;
    ++state.issued;
    if (std::exchange(state.is_awaited, false)) {
      warp.grid().note_progress();
      warp.block().wake();
    }
    std::vector<u32>& reads = state.running.emplace_back(Multiplies::Reads{state.open_group, {}}).offsets;
    reads.reserve(2 * (kProductRows + columns));
    state.uses.resize(warp.grid().launch().program->slots);
    std::array<Line, kProductRows> rows;
    std::array<Line, kMostProductColumns> lines;
    if (a_in_registers) {
      gather_fragments(warp, a, rows);
      for (const Operand input : a)
        state.uses[input.constant ? 0 : input.slot].as_input = input.constant ? 0 : state.open_group;
    } else {
      Descriptor(warp, warp.uniform(a[0], kAllLanes), reads)
          .gather(warp.index() % kGroupWarps * kProductRows, rows, a_mn_major);
    }
    Descriptor(warp, warp.uniform(b, kAllLanes), reads).gather(0, std::span(lines).first(columns), b_mn_major);
    product.run(warp, rows, std::span(lines).first(columns), sums, sums, warp.holds(adds));
    for (const Operand sum : sums) state.uses[sum.slot].as_sum = state.open_group;
  });
}

// A wgmma is the whole warpgroup's: once one warp has waited for it, none is still reading its shared memory. CUTLASS's
// pipelines rely on that when one thread releases a stage.
void wait_for_multiplies(Warp& warp, u32 newest_groups) {
  Multiplies& state = warp.multiplies;
  const u32 last_group = std::max(state.finished_group + newest_groups + 1, state.open_group) - 1 - newest_groups;
  const auto is_later = [&](const Multiplies::Reads& reads) { return reads.group > last_group; };
  const u32 finished = state.issued - static_cast<u32>(std::ranges::count_if(state.running, is_later));
  std::deque<Warp>& warps = warp.block().warps();
  const u32 first = warp.index() / kGroupWarps * kGroupWarps;
  const std::size_t end = std::min<std::size_t>(first + kGroupWarps, warps.size());
  for (u32 index = first; index < end; ++index) {
    Multiplies& other = warps[index].multiplies;
    if (other.issued >= finished || warps[index].alive() == 0) continue;
    other.is_awaited = true;
    return warp.retry();
  }
  for (u32 index = first; index < end; ++index) {
    Multiplies& other = warps[index].multiplies;
    std::size_t number = other.issued - other.running.size();
    for (auto reads = other.running.begin(); reads != other.running.end() && number++ < finished; ++reads) {
      for (const u32 offset : std::exchange(reads->offsets, {})) warp.block().shared().end_async_read(offset);
    }
  }
  state.finished_group = last_group;
  while (!state.running.empty() && !is_later(state.running.front())) state.running.pop_front();
}

void wgmma(Decoder& d) {
  if (d.take("mma_async")) return multiply_in_group(d);
  if (d.take("commit_group")) return emit_aligned(d, [](Warp& warp) { ++warp.multiplies.open_group; });
  if (d.take("fence")) return emit_aligned(d, [](Warp&) {});
  d.take("wait_group");
  emit_aligned(d, [newest = d.term(0).value](Warp& warp) { wait_for_multiplies(warp, newest); });
}

}  // namespace

bool decode_matrix(Decoder& d) {
  return dispatch(d, {{"ldmatrix", load_matrices},
                      {"stmatrix", store_matrices},
                      {"movmatrix", move_matrix},
                      {"mma", multiply_in_warp},
                      {"wgmma", wgmma}});
}

}  // namespace ridgeline::emulator
