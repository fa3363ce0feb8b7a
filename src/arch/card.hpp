// The size and the peak rates of each card.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "arch/architecture.hpp"

namespace ridgeline::arch {

/// The pipe that does a kernel's arithmetic. `tensor_16` is bf16 and fp16.
enum class Unit : std::uint8_t { fp64, fp32, tensor_tf32, tensor_16, tensor_fp8, tensor_int8 };

/// Rates per second, without sparsity. 0 where the card has no such unit, or its rate is unknown.
struct Peaks {
  double memory_bytes = 0;
  double fp64 = 0;
  double fp32 = 0;
  double tensor_tf32 = 0;
  double tensor_16 = 0;
  double tensor_fp8 = 0;
  double tensor_int8 = 0;

  [[nodiscard]] double flops(Unit unit) const;
};

/// Where `Card::attainable` comes from.
enum class PeakSource : std::uint8_t { measured, datasheet, driver };

struct Card {
  std::string name;                            ///< "h100", as --device takes it; fit for a file name
  std::string full_name;                       ///< "H100 80GB HBM3"
  const Architecture* architecture = nullptr;  ///< never null
  int sm_count = 0;
  std::size_t l2_bytes = 0;
  Peaks datasheet;
  Peaks attainable;      ///< Floors are computed from these rates.
  double launch_us = 0;  ///< The fixed time of a launch, on top of its memory time. 0 unless measured.
  PeakSource source = PeakSource::datasheet;
};

std::span<const Card> cards();
/// Ignores case. Throws an InputError that lists the cards if `name` is none of them.
const Card& find_card(std::string_view name);

/// A GPU's attributes, as the driver reports them.
struct CardAttributes {
  std::string name;  ///< "NVIDIA H100 80GB HBM3"
  const Architecture* architecture = nullptr;
  int sm_count = 0;
  std::size_t l2_bytes = 0;
  int clock_khz = 0;
  int memory_clock_khz = 0;
  int memory_bus_bits = 0;
};

/// The listed card with that name and SM count, or else one whose peaks are worked out from the clocks.
Card identify_card(const CardAttributes& attributes);

std::string_view to_string(Unit unit);
/// Throws an InputError that lists the units if `name` is none of them.
Unit parse_unit(std::string_view name);
/// "measured peaks", "datasheet peaks" or "peaks estimated from the clocks".
std::string_view to_string(PeakSource source);

}  // namespace ridgeline::arch
