// Turns the cells and notes that a profile's readers find into launches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "explain/profile.hpp"
#include "explain/quantity.hpp"

namespace ridgeline::explain {

class Collector {
 public:
  explicit Collector(std::string_view origin) : origin_(origin) {}

  void skip_lines(std::size_t lines) { line_ += lines; }
  /// Throws an InputError that names the file and the line.
  [[noreturn]] void fail(std::string_view cause) const;

  /// A launch's heading, or the cells that stand for it. All but the name may be empty.
  struct Heading {
    std::optional<std::int64_t> id{};
    std::string_view name{};
    std::string_view capability{};   ///< "9.0"
    std::string_view grid{};         ///< "(64, 2, 1)" or "128"
    std::string_view block{};        ///< likewise
    std::string_view invocations{};  ///< of a summary
  };

  /// Returns the launch's index.
  std::size_t add_launch(const Heading& heading);
  void set_device(std::size_t launch, std::string_view device) { drafts_[launch].launch.device = device; }
  void add_value(std::size_t launch, const Metric& metric, std::string_view unit, std::string_view value);
  /// A summary's minimum and maximum of a metric, of which only the time's are kept.
  void add_range(std::size_t launch, const Metric& metric, std::string_view unit, std::string_view minimum,
                 std::string_view maximum);
  /// The details page has some figures only in the prose of its rules. Their estimates and advice are not used.
  void add_note(std::size_t launch, std::string_view text);

  std::vector<Launch> finish() &&;

 private:
  struct Reading {
    const Metric* metric;
    double with_point;
    double with_comma;
    bool is_from_note = false;
  };
  struct Draft {
    Launch launch;
    std::vector<Reading> readings{};
    std::vector<Reading> range{};  ///< a summary's shortest and longest time
  };

  std::optional<Reading> read(const Metric& metric, std::string_view unit, std::string_view value);
  void add_figure(std::size_t launch, std::string_view metric, double value);
  void add_to_figure(std::size_t launch, std::string_view metric, double value);
  [[nodiscard]] bool has_decimal_commas();

  std::string origin_;
  std::size_t line_ = 0;
  std::vector<Draft> drafts_;
  std::int64_t launches_ = 0;
  std::int64_t lead_of_commas_ = 0;           ///< numbers that show a decimal comma, less those that show a point
  std::int64_t lead_of_grouping_points_ = 0;  ///< whole numbers such as 1.234, less those such as 1,234
  std::size_t ambiguous_line_ = 0;            ///< of the first number such as 1,234 that may be a fraction
};

}  // namespace ridgeline::explain
