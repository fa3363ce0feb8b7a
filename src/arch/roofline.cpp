#include "arch/roofline.hpp"

#include <algorithm>

namespace ridgeline::arch {
namespace {

double ratio_or_zero(double numerator, double denominator) { return denominator > 0 ? numerator / denominator : 0; }

}  // namespace

Roofline roofline(const Work& work, const Card& card) {
  const double flops_rate = card.attainable.flops(work.unit);
  const double bytes_rate = card.attainable.memory_bytes;
  const double memory_us = card.launch_us + ratio_or_zero(work.bytes, bytes_rate) * kMicrosecondsPerSecond;
  const double compute_us = ratio_or_zero(work.flops, flops_rate) * kMicrosecondsPerSecond;
  return {.intensity = ratio_or_zero(work.flops, work.bytes),
          .ridge = ratio_or_zero(flops_rate, bytes_rate),
          .memory_us = memory_us,
          .compute_us = compute_us,
          .floor_us = std::max(memory_us, compute_us),
          .bound = compute_us > memory_us ? Bound::compute : Bound::memory};
}

std::string_view to_string(Bound bound) { return bound == Bound::memory ? "memory" : "compute"; }

}  // namespace ridgeline::arch
