// The wmma instructions. PTX leaves their fragments' layouts open. These follow mma's, as a 16 x 16 accumulator's does
// on the cards.
#include "emulator/isa/addressing.hpp"
#include "emulator/isa/formats.hpp"
#include "emulator/isa/product.hpp"

namespace ridgeline::emulator {
namespace {

struct WmmaShape {
  u32 m = 0;
  u32 n = 0;
  u32 k = 0;
};

/// A matrix in the registers of a warp. B counts as its transpose, so that the rows of both operands run along K.
class WmmaFragment {
 public:
  WmmaFragment(u32 rows, u32 columns, Type type, bool is_sum, std::vector<Operand> registers)
      : rows_(rows),
        columns_(columns),
        type_(type),
        bytes_(type.bytes()),
        run_(is_sum ? 2 : 4 / bytes_),
        registers_(std::move(registers)) {}

  [[nodiscard]] u32 rows() const { return rows_; }
  [[nodiscard]] u32 columns() const { return columns_; }
  [[nodiscard]] u32 bytes() const { return bytes_; }

  /// Calls `visit(row, column, lane, element)` for each element of each lane. fp16 operands hold some twice.
  template <class Visit>
  void for_each(const Warp& warp, const Visit& visit) const {
    const u32 groups = rows_ / 8;
    for (u32 index = 0; index < registers_.size() * 4 / bytes_; ++index) {
      const u32 tile = index % (rows_ * columns_ / kLanes) / run_;
      auto* const lanes = reinterpret_cast<std::byte*>(warp.lanes<u32>(registers_[index * bytes_ / 4]));
      for (u32 lane = 0; lane < kLanes; ++lane) {
        visit(tile % groups * 8 + lane / 4, (tile / groups * 4 + lane % 4) * run_ + index % run_, lane,
              lanes + 4 * lane + index * bytes_ % 4);
      }
    }
  }

  /// Row after row.
  [[nodiscard]] std::vector<double> read(const Warp& warp) const {
    std::vector<double> values(std::size_t{rows_} * columns_);
    const Format format(type_.is_float() ? type_ : Type{Type::ieee, 32});
    for_each(warp, [&](u32 row, u32 column, u32, const std::byte* element) {
      u64 bits = 0;
      std::memcpy(&bits, element, bytes_);
      const i64 integer = type_.is_signed() ? sign_extend(bits, type_.bits) : static_cast<i64>(bits);
      values[row * columns_ + column] = type_.is_float() ? format.decode(bits) : static_cast<double>(integer);
    });
    return values;
  }

  void write(const Warp& warp, const std::vector<double>& values) const {
    const Format format(type_.is_float() ? type_ : Type{Type::ieee, 32});
    for_each(warp, [&](u32 row, u32 column, u32, std::byte* element) {
      const double value = values[row * columns_ + column];
      const u64 bits = type_.is_float() ? format.encode(value) : static_cast<u64>(static_cast<i64>(value));
      std::memcpy(element, &bits, bytes_);
    });
  }

 private:
  u32 rows_;
  u32 columns_;
  Type type_;
  u32 bytes_;
  u32 run_;  // neighbours in a row that one lane holds
  std::vector<Operand> registers_;
};

void move_fragment(Decoder& d, WmmaShape shape, bool stores) {
  const int matrix = d.take_one_of({"a", "b", "c", "d"});
  const bool is_b = matrix == 1;
  const bool by_rows = (d.take_one_of({"row", "col"}) == 0) != is_b;
  const Address address = d.address(d.term(stores ? 0 : 1), d.take_space());
  const WmmaFragment fragment(is_b ? shape.n : shape.m, matrix < 2 ? shape.k : shape.n, d.take_type(), matrix >= 2,
                              stores ? d.ins(d.term(1)) : d.outs(d.term(0)));
  const Operand stride = d.count() > 2 ? d.in(2) : d.constant(by_rows ? fragment.columns() : fragment.rows());
  emit_aligned(d, [=](Warp& warp) {
    const u32 bytes = fragment.bytes();
    const u64 pitch = warp.uniform(stride, kAllLanes) * bytes;
    if (pitch % kChunk != 0) fault("misaligned: wmma's stride is %lu bytes, and not a multiple of 16", pitch);
    const u64 base = address.of(warp, 0);
    fragment.for_each(warp, [&](u32 row, u32 column, u32 lane, std::byte* element) {
      const u64 offset = by_rows ? row * pitch + u64{column} * bytes : column * pitch + u64{row} * bytes;
      std::byte* const memory = reach(warp, address.space, base + offset, lane, bytes, stores);
      std::memcpy(stores ? memory : element, stores ? element : memory, bytes);
    });
  });
}

void multiply_fragments(Decoder& d, WmmaShape shape) {
  d.ignore({"row", "row", "col", "col"});
  std::vector<Type> types;
  while (d.last_type()) types.push_back(d.take_type());
  if (types.size() == 2) types.insert(types.begin() + 1, 2, Type{Type::ieee, 16});
  const WmmaFragment a(shape.m, shape.k, types.at(1), false, d.ins(d.term(1)));
  const WmmaFragment b(shape.n, shape.k, types.at(2), false, d.ins(d.term(2)));
  const WmmaFragment from(shape.m, shape.n, types.at(3), true, d.ins(d.term(3)));
  const WmmaFragment to(shape.m, shape.n, types.at(0), true, d.outs(d.term(0)));
  emit_aligned(d, [=](Warp& warp) {
    const std::vector<double> rows = a.read(warp);
    const std::vector<double> columns = b.read(warp);
    std::vector<double> sums = from.read(warp);
    for (u32 at = 0; at < sums.size(); ++at) {
      for (u32 k = 0; k < shape.k; ++k)
        sums[at] += rows[at / shape.n * shape.k + k] * columns[at % shape.n * shape.k + k];
    }
    to.write(warp, sums);
  });
}

}  // namespace

bool decode_wmma(Decoder& d) {
  if (d.name() != "wmma") return false;
  const int operation = d.take_one_of({"load", "store", "mma"});
  const int shape = d.take_one_of({"m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8"});
  if (shape < 0) Decoder::unsupported("this shape");
  constexpr std::array<WmmaShape, 4> kShapes{{{16, 16, 16}, {32, 8, 16}, {8, 32, 16}, {16, 16, 8}}};
  if (operation == 2) {
    multiply_fragments(d, kShapes.at(shape));
  } else {
    move_fragment(d, kShapes.at(shape), operation == 1);
  }
  return true;
}

}  // namespace ridgeline::emulator
