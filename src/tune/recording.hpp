// The recorded timings of a whole space, from a CSV file.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::tune {

struct Recording {
  struct Parameter {
    std::string name;
    /// If any of its values is not a number, the distinct ones in order; its column then holds indices into them.
    std::vector<std::string> words;
  };

  std::vector<Parameter> parameters;
  std::vector<std::vector<double>> columns;     ///< for each parameter, its value in each row
  std::vector<std::optional<double>> times_us;  ///< one for each row; nothing where it failed
  std::vector<std::string> left_out;            ///< the names of the columns that hold other results
};

/// Reads a column for each parameter and one named time_ms, as spreadsheets save them too. Throws an InputError that
/// names `file`, the line and the cause.
Recording parse_recording(std::string_view text, std::string_view file);

Recording read_recording(const std::string& path);

}  // namespace ridgeline::tune
