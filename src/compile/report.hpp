// What the assembler says of a kernel.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::compile {

struct Report {
  int registers = 0;  ///< per thread, at launch
  int barriers = 0;
  std::size_t spill_store_bytes = 0;
  std::size_t spill_load_bytes = 0;
  std::size_t stack_bytes = 0;
  std::size_t static_shared_bytes = 0;
  bool serialised_wgmma = false;  ///< each wgmma waits for the one before (warnings such as C7510 and C7511)
  bool ignored_setmaxnreg = false;
  bool hides_spills = false;  ///< They are part of the stack, and were not counted apart.

  [[nodiscard]] std::size_t spill_bytes() const { return spill_store_bytes + spill_load_bytes; }
  bool operator==(const Report&) const = default;
};

/// Reads the output of `ptxas -v`. Throws an Error if it says nothing of that kernel.
Report parse_report(std::string_view log, std::string_view mangled_name);

/// The mangled names of the kernels in that output.
std::vector<std::string_view> kernels_in(std::string_view log);

/// The lines of a compiler's log that report an error, each once.
std::vector<std::string_view> error_lines(std::string_view log);
/// The first of them.
std::optional<std::string_view> first_error(std::string_view log);

/// A phrase for each thing that a fast kernel should not have: spills, a stack, serialised wgmma, ignored setmaxnreg.
std::vector<std::string> flaws(const Report& report);

}  // namespace ridgeline::compile
