// What a cubin itself records about its kernels.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "arch/architecture.hpp"
#include "compile/report.hpp"

namespace ridgeline::compile {

struct KernelRecord {
  Report report;
  std::array<std::uint32_t, 3> block{};    ///< the one that the kernel requires, or zeros
  std::array<std::uint32_t, 3> cluster{};  ///< the same
  bool has_roles = false;                  ///< Its warpgroups trade registers, as a producer and its consumers do.
};

/// The bytes of the cubin that starts at `start`.
std::string_view cubin_at(const void* start);

/// Throws an Error if the cubin is damaged or has no such kernel.
KernelRecord read_kernel(std::string_view cubin, std::string_view mangled_name, const arch::Architecture& architecture);

}  // namespace ridgeline::compile
