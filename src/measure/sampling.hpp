// Finds the source lines at which warps stall, with CUPTI's sampler of program counters.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compile/cubin.hpp"
#include "plan/op.hpp"

namespace ridgeline::measure {

/// The variant as it is sampled. Line numbers do not change its code.
compile::Variant with_line_numbers(compile::Variant variant);

struct SourcePlace {
  std::string file;
  int line = 0;
};

/// The source line of the instruction `offset` bytes into the cubin's kernel; nothing unless it was compiled with
/// -lineinfo. Needs no GPU.
std::optional<SourcePlace> find_source(const compile::Cubin& cubin, std::uint64_t offset);

struct SampledStall {
  std::string kernel;  ///< as `Variant::kernel`
  std::string reason;  ///< such as "long_scoreboard"
  SourcePlace place;   ///< without a file if the instruction has no line
  std::uint64_t count = 0;
};

/// Compiles the plan again with line numbers, and samples its kernels on the current device. Throws a NoCountersError.
std::vector<SampledStall> sample_stalls(const plan::Op& op, plan::Plan plan);

}  // namespace ridgeline::measure
