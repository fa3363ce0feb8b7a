#include "ops/gemm/int4.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "gemm/reference.hpp"

namespace ridgeline::ops::gemm {
namespace {

using Format = Int4Checkpoint::Format;
using device::Int4Layout;
using std::int64_t;
using std::uint32_t;

constexpr int64_t kWordCodes = 8;
constexpr uint32_t kSymmetricZero = 8;
// GPTQ's version 1 subtracts this from a whole word of zero points, so a zero point of 0 borrows from the next.
constexpr uint32_t kVersion1Offset = 0x11111111;

uint32_t nibble(uint32_t word, int64_t place) { return word >> (place * device::kCodeBits) & device::kCodeMask; }

ridgeline::spec::Format format_of(DataType dtype) { return device::half_format(dtype == DataType::bf16); }

/// A checkpoint's numbers, by feature and by input or group.
class Reader {
 public:
  explicit Reader(const Int4Checkpoint& from)
      : from_(from),
        group_size_(from.group_size == -1 ? std::max(from.k, 1) : from.group_size),
        groups_(sm90::ceil_div<int64_t>(from.k, group_size_)),
        n_words_(sm90::ceil_div<int64_t>(from.n, kWordCodes)),
        k_words_(sm90::ceil_div<int64_t>(from.k, kWordCodes)) {}

  [[nodiscard]] int64_t group_size() const { return group_size_; }
  [[nodiscard]] int64_t groups() const { return groups_; }

  [[nodiscard]] uint32_t code(int64_t feature, int64_t input) const {
    if (from_.format == Format::awq) return along_n(from_.codes, feature, input);
    const int64_t word = input / kWordCodes;
    return nibble(from_.codes[by_feature() ? feature * k_words_ + word : word * from_.n + feature], input % kWordCodes);
  }

  [[nodiscard]] uint32_t zero(int64_t feature, int64_t group) const {
    if (from_.zeros == nullptr) return kSymmetricZero;
    if (by_feature()) return nibble(from_.zeros[feature / kWordCodes * groups_ + group], feature % kWordCodes);
    return along_n(from_.zeros, feature, group, from_.format == Format::gptq ? kVersion1Offset : 0);
  }

  [[nodiscard]] std::uint16_t scale(int64_t feature, int64_t group) const {
    const auto* const scales = static_cast<const std::uint16_t*>(from_.scales);
    return scales[by_feature() ? feature * groups_ + group : group * from_.n + feature];
  }

 private:
  [[nodiscard]] bool by_feature() const { return from_.format == Format::compressed_tensors; }

  // AWQ keeps a word's even features in its low half.
  [[nodiscard]] uint32_t along_n(const std::int32_t* words, int64_t feature, int64_t row, uint32_t offset = 0) const {
    const int64_t place = feature % kWordCodes;
    return nibble(static_cast<uint32_t>(words[row * n_words_ + feature / kWordCodes]) + offset,
                  from_.format == Format::awq ? place / 2 + place % 2 * (kWordCodes / 2) : place);
  }

  const Int4Checkpoint& from_;
  int64_t group_size_;
  int64_t groups_;
  int64_t n_words_;
  int64_t k_words_;
};

void validate(const Int4Checkpoint& from, DataType dtype) {
  validate_dtype("dtype", dtype);
  validate_dtype("scales_dtype", from.scales_dtype);
  if (from.format > Format::compressed_tensors) throw InputError("gemm: format is none of its values.");
  if (from.n > 0 && from.k > 0 && (from.codes == nullptr || from.scales == nullptr)) {
    throw InputError(
        fmt::format("gemm: {} is null; it must point to host memory.", from.codes == nullptr ? "codes" : "scales"));
  }
}

// The inputs, group by group.
std::vector<std::int32_t> order_of(const Int4Checkpoint& from, const Reader& reader) {
  std::vector<std::int32_t> order(from.k);
  std::iota(order.begin(), order.end(), 0);
  if (from.groups == nullptr) return order;
  const std::span groups(from.groups, order.size());
  for (const std::int32_t input : order) {
    if (groups[input] >= 0 && groups[input] < reader.groups()) continue;
    throw InputError(fmt::format("gemm: g_idx[{}] is {}; with groups of {} it must be from 0 to {}.", input,
                                 groups[input], reader.group_size(), reader.groups() - 1));
  }
  std::ranges::stable_sort(order, {}, [&](std::int32_t input) { return groups[input]; });
  for (int64_t place = 0; place < from.k; ++place) {
    const int64_t group = std::min<int64_t>(groups[order[place]], place / reader.group_size());
    if (groups[order[place]] == place / reader.group_size()) continue;
    throw InputError(fmt::format(
        "gemm: g_idx gives group {} {} inputs; every group but the last must have {}. Pack a layer before cutting it.",
        group, std::ranges::count(groups, group), reader.group_size()));
  }
  return order;
}

// The most that the kernels multiply a scale by.
int largest_factor(DataType dtype) {
  return dtype == DataType::bf16 ? 1 << device::kBf16ScaleShift : device::kCodeMask;
}

// Each of the 65,536 scales in the call's type, or `kUnfit` if a weight could be infinite or NaN in it.
constexpr std::uint16_t kUnfit = 0x7fff;
std::vector<std::uint16_t> scale_table(DataType from, DataType to) {
  const auto source = format_of(from);
  const auto target = format_of(to);
  std::vector<std::uint16_t> table(std::size_t{1} << source.bits);
  for (std::size_t bits = 0; bits < table.size(); ++bits) {
    const std::uint64_t scale = encode(target, decode(source, bits));
    const std::uint64_t largest = encode(target, decode(target, scale) * largest_factor(to));
    table[bits] = std::isfinite(decode(target, largest)) ? static_cast<std::uint16_t>(scale) : kUnfit;
  }
  return table;
}

// Below 2^-17, fp16 has fewer significant bits than bf16. Beside a larger scale, what is lost does not matter.
void validate_not_vanishing(const Int4Checkpoint& from, DataType dtype, int64_t count) {
  if (dtype != DataType::fp16 || from.scales_dtype != DataType::bf16) return;
  constexpr double kSmallest = 0x1p-17;
  double largest = 0;
  for (const std::uint16_t bits : std::span(static_cast<const std::uint16_t*>(from.scales), count)) {
    largest = std::max(largest, std::abs(decode(format_of(DataType::bf16), bits)));
    if (largest >= kSmallest) return;
  }
  if (largest == 0) return;
  throw InputError(
      fmt::format("gemm: the largest of scales is {:.3g}, which is too small for fp16. Use bf16.", largest));
}

void pack_scales(const Int4Checkpoint& from, DataType dtype, const Int4Layout& layout, std::span<uint32_t> packed) {
  const Reader reader(from);
  if (from.k > 0) validate_not_vanishing(from, dtype, from.n * reader.groups());
  const std::vector<std::uint16_t> table = scale_table(from.scales_dtype, dtype);
  for (int64_t feature = 0; feature < layout.n; ++feature) {
    for (int64_t place = 0; place < layout.k; place += layout.group) {
      const int64_t group = place / reader.group_size();
      const std::uint16_t scale = table[reader.scale(feature, group)];
      if (scale == kUnfit) {
        throw InputError(fmt::format("gemm: scales has {} for row {}, group {}; {} times a scale must be finite in {}.",
                                     decode(format_of(from.scales_dtype), reader.scale(feature, group)), feature, group,
                                     largest_factor(dtype), dtype == DataType::bf16 ? "bf16" : "fp16"));
      }
      packed[layout.scale_word(feature, place)] =
          device::biased(reader.zero(feature, group), dtype == DataType::bf16) << 16U | scale;
    }
  }
}

void pack_codes(const Reader& reader, std::span<const std::int32_t> order, const Int4Layout& layout,
                std::span<uint32_t> packed) {
  // A thread takes so many features that it uses whole cache lines of a checkpoint that is packed along N.
  constexpr int64_t kFeatures = 128;
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t first = next.fetch_add(kFeatures); first < layout.n; first = next.fetch_add(kFeatures)) {
      const int64_t last = std::min(first + kFeatures, layout.n);
      for (int64_t block = 0; block < layout.k; block += device::kBlockValues) {
        const int64_t end = std::min(block + device::kBlockValues, layout.k);
        for (int64_t feature = first; feature < last; ++feature) {
          uint32_t* const words = &packed[layout.code_word(feature, block)];
          for (int64_t place = block; place < end; ++place) {
            words[Int4Layout::quad_lane(place)] |= reader.code(feature, order[place]) << Int4Layout::code_shift(place);
          }
        }
      }
    }
  };
  constexpr int64_t kWeightsPerThread = 1 << 20;
  std::vector<std::jthread> helpers(std::min<int64_t>(layout.n * layout.k / kWeightsPerThread,
                                                      std::max(std::thread::hardware_concurrency(), 1U) - 1));
  for (std::jthread& helper : helpers) helper = std::jthread(work);
  work();
}

}  // namespace

Int4Layout checked_layout(std::int32_t n, std::int32_t k, std::int32_t group_size) {
  validate_extent("n", n);
  validate_extent("k", k);
  validate_group_size(group_size);
  return Int4Layout::of(n, k, group_size);
}

bool pack_int4(const Int4Checkpoint& checkpoint, DataType dtype, std::span<uint32_t> packed) {
  const Int4Layout layout = checked_layout(checkpoint.n, checkpoint.k, checkpoint.group_size);
  validate(checkpoint, dtype);
  if (std::ssize(packed) != layout.words()) {
    throw InputError(fmt::format("gemm: packed has {} bytes, and these weights take {}. Ask gemm_int4_bytes.",
                                 packed.size_bytes(), layout.words() * sizeof(uint32_t)));
  }
  const Reader reader(checkpoint);
  const std::vector<std::int32_t> order = order_of(checkpoint, reader);
  std::ranges::fill(packed, 0);
  pack_scales(checkpoint, dtype, layout, packed);
  pack_codes(reader, order, layout, packed);
  std::ranges::copy(order, packed.begin() + layout.order_start());
  return !std::ranges::is_sorted(order);
}

}  // namespace ridgeline::ops::gemm
