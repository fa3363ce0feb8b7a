// A result as a log entry or a web page shows it. All of its strings are plain text.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/format.hpp"
#include "workbench/explain.hpp"
#include "workbench/run.hpp"
#include "workbench/tune.hpp"

namespace ridgeline::report {

struct Fact {
  std::string label;  ///< empty if it goes on from the one before
  std::string text;
};

struct Section {
  std::string heading;
  std::vector<Fact> facts;
};

struct Plot {
  struct Point {
    std::string label;
    double intensity = 0;  ///< FLOPs per byte
    double flops = 0;      ///< per second
  };
  struct Ceiling {
    std::string label;
    double flops = 0;
  };

  struct Bar {
    std::string label;
    double share = 0;  ///< a fraction of a roof
  };

  std::string caption;
  double bytes_per_second = 0;
  std::vector<Ceiling> ceilings{};
  std::vector<Point> points{};
  std::optional<double> intensity{};  ///< Marks a problem that has no point, since it was not timed.
  std::vector<Bar> bars{};            ///< in place of a roofline, where there are no FLOPs to place a point by
};

struct Record {
  std::string title;
  std::vector<Section> sections{};
  std::vector<Row> tilings{};  ///< a row of titles first
  Plot plot{};
};

Record to_record(const workbench::RunResult& result);
Record to_record(const workbench::TuneResult& result);
Record to_record(const workbench::ExplainResult& result);
Record to_record(const workbench::OpExplanation& result);

/// How every page starts.
inline constexpr std::string_view kPageStart = "<!doctype html>\n<meta name=\"generator\" content=\"Ridgeline\">\n";

/// One page that loads nothing and runs nothing.
std::string to_html(const Record& record);

/// A Markdown section, to append to a log.
std::string to_log_entry(const Record& record, std::string_view date);

}  // namespace ridgeline::report
