// profiles/ holds excerpts of one Nsight Compute 2025.3.1 profile of an H100, in three forms: only the metrics and
// notes that the diagnosis reads, and shorter names. first.csv to third.csv and patterns.csv are recordings that
// GpuPlanted and GpuPatterns left, and the other files are made up. What the tests expect of its kernels is
// model-labelled.
#pragma once

#include <filesystem>
#include <string>

#include "base/text.hpp"

namespace ridgeline::testing {

/// The tests run in the root of the source tree.
inline std::string profile_path(const std::string& form) {
  return std::filesystem::absolute("tests/explain/profiles/" + form);
}

inline std::string profile_text(const std::string& form) { return base::read_text_file(profile_path(form), 1); }

}  // namespace ridgeline::testing
