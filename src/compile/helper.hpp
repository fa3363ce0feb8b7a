// NVRTC in a process of its own, bin/ridgeline-compile. Its parser holds a lock that the threads of a process share,
// and a kernel on CuTe spends most of its time there.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/process.hpp"
#include "compile/cubin.hpp"
#include "compile/includes.hpp"
#include "compile/variant.hpp"

namespace ridgeline::compile {

/// The name in an overlay of the text that wraps a user's source.
inline constexpr const char* kUnitName = "ridgeline_unit.cu";

/// As `run_nvrtc`. Nothing if the helper cannot be run, or does not find the NVRTC that this process has.
std::optional<Cubin> ask_helper(const Variant& variant, const Overlay& overlay, std::span<const std::string> options,
                                const base::Bounds& bounds = {});

/// The paths that NVRTC tries to read for the same request. None if the helper cannot be run or traced to its end.
std::vector<std::string> trace_helper(const Variant& variant, const Overlay& overlay,
                                      std::span<const std::string> options, const base::Bounds& bounds);

/// The helper's side: its standard output, given its standard input.
std::string answer_as_helper(std::string_view input);

}  // namespace ridgeline::compile
