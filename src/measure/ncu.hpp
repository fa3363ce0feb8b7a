// Nsight Compute's command line, which is looked for on PATH and then in $CUDA_HOME or else /usr/local/cuda.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace ridgeline::measure {

/// Whether the file starts as a binary report does, whatever its name.
bool is_ncu_report(const std::string& path);

/// A binary report, and the ncu that reads it.
class NcuReport {
 public:
  /// Throws an InputError if there is no ncu.
  static NcuReport open(const std::string& path);

  /// Runs `command` under ncu, with no shell and no standard input. What it printed goes to `log` once it ends. Throws
  /// a NoDeviceError if ncu or the GPU is absent or counters are denied. `kernels`, unless it is empty, is a regular
  /// expression for the names to profile.
  static NcuReport profile(std::span<const std::string> command, const std::string& kernels,
                           const std::function<void(const std::string&)>& log);

  /// The raw page of all launches, as CSV. Throws an InputError if ncu cannot read the report.
  [[nodiscard]] std::string raw_page() const;
  /// The samples at each source line of one launch, as CSV. It has none unless the kernel has line numbers.
  [[nodiscard]] std::string source_page(std::int64_t id) const;

 private:
  std::string ncu_;
  std::string path_;
  std::shared_ptr<const void> folder_;  ///< Keeps the temporary folder of a report that `profile` made.
};

}  // namespace ridgeline::measure
