// Whether an output is close enough to its reference. Needs no GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "plan/buffer.hpp"

namespace ridgeline::measure {

struct Verdict {
  double error = 0;     ///< relative L2 error; infinite if an element is unwritten, or wrongly NaN or infinite
  std::string failure;  ///< one line that names the worst element; empty if the check passed

  [[nodiscard]] bool passed() const { return failure.empty(); }
};

/// What outputs hold before a launch. One poison may be the right value too, as NaN is where the reference has NaN, so
/// a check uses both.
enum class Poison : std::uint8_t {
  first,  ///< a NaN that arithmetic does not give, or an unlikely integer
  second  ///< an unlikely number
};

std::uint8_t poison_byte(DataType type, Poison poison = Poison::first);

/// Judges `actual` by the buffer's tolerance. With no bound at all, it must equal `expected`. NaN equals NaN.
Verdict compare(const plan::Buffer& buffer, std::span<const std::byte> actual, std::span<const double> expected,
                Poison poison = Poison::first);

std::vector<double> to_doubles(const plan::Buffer& buffer, std::span<const std::byte> elements);

}  // namespace ridgeline::measure
