// Writes a target's counters as Nsight Compute's raw page, which `read_profile` reads like any profile.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "explain/diagnosis.hpp"

namespace ridgeline::explain {

/// The first bytes of a recording, by which an earlier one is recognised.
inline constexpr std::string_view kRecordingStart = "Ridgeline's recording of counters";

/// A row of samples for each launch.
std::string to_recording(std::span<const Launch> launches);

/// The launches of a call, in their order. A kernel's median launch stands for each of its launches.
std::string to_recording(std::span<const Kernel> kernels);

}  // namespace ridgeline::explain
