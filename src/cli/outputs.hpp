// The files that --log, --report, --results, --export, --perfetto and --counters name.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "cli/arguments.hpp"
#include "cli/output_file.hpp"
#include "report/record.hpp"

namespace ridgeline::cli {

/// An output replaces only an earlier output of its kind, so that a slip cannot cost a user's file.
class Outputs {
 public:
  /// Tries every path, before the work starts. Throws an InputError if one cannot be written, holds a file that must
  /// stay, or is the command's input or another output too.
  explicit Outputs(const Arguments& arguments);

  [[nodiscard]] bool empty() const { return files_.empty(); }
  [[nodiscard]] bool wants(std::string_view flag) const { return files_.contains(flag); }
  [[nodiscard]] const std::string& path(std::string_view flag) const { return files_.at(flag).path; }
  [[nodiscard]] bool takes_standard_output() const;

  /// A failure is printed on standard error and not thrown, so that the other outputs are still written.
  void write(std::string_view flag, std::string_view text);
  /// Writes the record to --log and --report.
  void write(const report::Record& record);
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  struct Output {
    std::string path;  ///< as it was given
    OutputFile file;
  };

  std::map<std::string_view, Output> files_;
  bool failed_ = false;
};

}  // namespace ridgeline::cli
