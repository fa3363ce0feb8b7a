// A result as a log entry or a web page shows it. All of its strings are plain text.
#pragma once

#include <optional>
#include <set>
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

struct Bar {
  std::string label;
  double share = 0;  ///< of the bar's full length
};

/// Rows that share an axis of time.
struct Lanes {
  struct Piece {
    int kind = 0;     ///< an index in `legend`
    double from = 0;  ///< this and the next are shares of the axis
    double to = 0;
  };
  struct Lane {
    std::string label;
    std::vector<Piece> pieces;
  };

  std::vector<std::string> legend{};
  std::vector<Lane> lanes{};
};

struct Section {
  std::string heading;
  std::vector<Fact> facts;
  std::vector<Bar> bars{};   ///< only on a page
  std::vector<Row> table{};  ///< a row of titles first
  Lanes lanes{};             ///< not in a log
};

struct Plot {
  struct Point {
    std::string label;
    double intensity = 0;  ///< FLOPs per byte
    double flops = 0;      ///< per second
    double l2_intensity = 0;
    double weight = 0;  ///< its time, in any unit
  };
  struct Ceiling {
    std::string label;
    double flops = 0;
  };

  std::string caption;
  double bytes_per_second = 0;
  std::vector<Ceiling> ceilings{};
  std::vector<Point> points{};
  std::optional<double> intensity{};  ///< Marks a problem that has no point, since it was not timed.
  std::vector<Bar> bars{};            ///< in place of a roofline, where there are no FLOPs to place a point by
  double l2_bytes_per_second = 0;
};

struct Record {
  std::string title;
  std::vector<Section> sections{};
  // The rest is only on a page.
  std::vector<Row> summary{};  ///< a row of titles, and then one for each section after the first
  Plot plot{};
  std::vector<Section> page_sections{};
  std::set<explain::Remedy> remedies{};
};

Record to_record(const workbench::RunResult& result);
Record to_record(const workbench::TuneResult& result);
Record to_record(const workbench::ExplainResult& result);
Record to_record(const workbench::OpExplanation& result);
Record to_record(const workbench::TraceResult& result);

/// How every page starts.
inline constexpr std::string_view kPageStart = "<!doctype html>\n<meta name=\"generator\" content=\"Ridgeline\">\n";

/// One page that loads nothing and runs nothing.
std::string to_html(const Record& record);

/// A Markdown section, to append to a log.
std::string to_log_entry(const Record& record, std::string_view date);

}  // namespace ridgeline::report
