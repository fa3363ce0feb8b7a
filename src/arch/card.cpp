#include "arch/card.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/names.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::arch {
namespace {

constexpr std::array<std::string_view, 6> kUnitNames{"fp64",      "fp32",       "tensor_tf32",
                                                     "tensor_16", "tensor_fp8", "tensor_int8"};
constexpr double kTera = 1e12;
constexpr std::size_t kMiB = std::size_t{1} << 20;

Peaks scaled(const Peaks& peaks, double factor) {
  return {peaks.memory_bytes * factor, peaks.fp64 * factor,       peaks.fp32 * factor,       peaks.tensor_tf32 * factor,
          peaks.tensor_16 * factor,    peaks.tensor_fp8 * factor, peaks.tensor_int8 * factor};
}

Card from_datasheet(const char* name, const char* full_name, int sm, int sm_count, std::size_t l2_mib,
                    const Peaks& tera) {
  const Peaks peaks = scaled(tera, kTera);
  return {name, full_name, &find_architecture(sm), sm_count, l2_mib * kMiB, peaks, peaks, 0, PeakSource::datasheet};
}

// The DRAM rate and launch time are a linear fit to kernels that only read 5 MB to 1.2 GB. The tensor rate is about the
// best that cuBLAS reaches in bf16. The other units keep their datasheet rates.
Card with_h100_measurements(Card card) {
  card.launch_us = 1.6;
  card.attainable.memory_bytes = 3.19 * kTera;
  card.attainable.tensor_16 = 800 * kTera;
  card.source = PeakSource::measured;
  return card;
}

std::vector<Card> make_cards() {
  // The tensor rates are those with fp32 or int32 accumulators.
  // clang-format off
  return {
      //                                            sm   SMs  L2    TB/s   fp64  fp32   tf32   16-bit fp8   int8
      from_datasheet("a100",    "A100-SXM4-80GB",   80,  108, 40,  {2.039, 9.7,  19.5,  156,   312,   0,    624}),
      with_h100_measurements(
      from_datasheet("h100",    "H100 80GB HBM3",   90,  132, 50,  {3.35,  34,   67,    494,   989,   1979, 1979})),
      from_datasheet("h200",    "H200",             90,  132, 60,  {4.8,   34,   67,    494,   989,   1979, 1979}),
      from_datasheet("h20",     "H20",              90,  78,  60,  {4.0,   1,    44,    74,    148,   296,  296}),
      from_datasheet("rtx4090", "GeForce RTX 4090", 89,  128, 72,  {1.008, 1.3,  82.6,  82.6,  165.2, 330,  661}),
      from_datasheet("b200",    "B200",             100, 148, 126, {7.7,   37,   75,    1100,  2250,  4500, 4500}),
      from_datasheet("rtx5090", "GeForce RTX 5090", 120, 170, 96,  {1.792, 1.6,  104.8, 104.8, 209.5, 419,  838}),
      // These two have the names that identify_card gives an unlisted card, which users' stored tilings and roofs bear.
      from_datasheet("h20-3e-78sm", "H20-3e",       90,  78,  60,  {4.8,   1,    44,    74,    148,   296,  296}),
      from_datasheet("l40s-142sm",  "L40S",         89,  142, 96,  {0.864, 1.4,  91.6,  183,   362,   733,  733}),
  };
  // clang-format on
}

std::string short_name(std::string_view name) {
  std::string result;
  for (const unsigned char letter : name) {
    result += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : '-';
  }
  return result;
}

// The other units keep their ratio to fp32 on the first listed card of the architecture, if there is one.
Peaks estimate_peaks(const CardAttributes& gpu) {
  constexpr double kKilo = 1e3;
  constexpr int kFlopsPerFma = 2;
  constexpr int kTransfersPerClock = 2;
  constexpr int kBitsPerByte = 8;
  const int fp32_lanes = gpu.architecture->sm <= 80 ? 64 : 128;

  Peaks peaks;
  peaks.fp32 = gpu.clock_khz * kKilo * gpu.sm_count * fp32_lanes * kFlopsPerFma;
  for (const Card& card : cards()) {
    if (card.architecture != gpu.architecture) continue;
    peaks = scaled(card.datasheet, peaks.fp32 / card.datasheet.fp32);
    break;
  }
  peaks.memory_bytes = gpu.memory_clock_khz * kKilo * kTransfersPerClock * gpu.memory_bus_bits / kBitsPerByte;
  return peaks;
}

}  // namespace

double Peaks::flops(Unit unit) const {
  return std::array{fp64, fp32, tensor_tf32, tensor_16, tensor_fp8, tensor_int8}.at(static_cast<std::size_t>(unit));
}

std::span<const Card> cards() {
  static const std::vector<Card> table = make_cards();
  return table;
}

const Card& find_card(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Card& card : cards()) {
    if (card.name == short_name(name) || short_name(card.full_name) == short_name(name)) return card;
    names.emplace_back(card.name);
  }
  throw InputError(fmt::format("unknown card '{}'; use one of {}", name, fmt::join(names, ", ")));
}

Card identify_card(const CardAttributes& attributes) {
  constexpr std::string_view kVendor = "NVIDIA ";
  const std::string full_name = attributes.name.substr(attributes.name.starts_with(kVendor) ? kVendor.size() : 0);
  for (const Card& card : cards()) {
    if (card.full_name == full_name && card.sm_count == attributes.sm_count) return card;
  }
  const Peaks peaks = estimate_peaks(attributes);
  // The SM count keeps a slice of a card apart from the whole, whose tuned tilings would not suit it.
  return {.name = fmt::format("{}-{}sm", short_name(full_name), attributes.sm_count),
          .full_name = full_name,
          .architecture = attributes.architecture,
          .sm_count = attributes.sm_count,
          .l2_bytes = attributes.l2_bytes,
          .datasheet = peaks,
          .attainable = peaks,
          .source = PeakSource::driver};
}

std::string_view to_string(Unit unit) { return base::name_in(kUnitNames, unit); }

Unit parse_unit(std::string_view name) { return base::parse_name<Unit>("unit", name, kUnitNames); }

std::string_view to_string(PeakSource source) {
  constexpr std::array kNames{"measured peaks", "datasheet peaks", "peaks estimated from the clocks"};
  return base::name_in(kNames, source);
}

}  // namespace ridgeline::arch
