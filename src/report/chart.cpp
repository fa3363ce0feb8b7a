#include "report/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "report/timeline.hpp"

namespace ridgeline::report {
namespace {

constexpr double kWidth = 860;
constexpr double kHeight = 400;
constexpr double kLeft = 100;
constexpr double kBottom = 45;
constexpr double kMargin = 25;
constexpr double kGap = 7;  ///< between a mark and its label

/// Logarithmic, over whole powers of ten.
class Axis {
 public:
  Axis(const std::vector<double>& values, double start, double end)
      : first_(power(std::floor(std::log10(std::ranges::min(values) / 2)))),
        last_(std::max(power(std::ceil(std::log10(std::ranges::max(values) * 2))), first_ + 1)),
        start_(start),
        end_(end) {}

  [[nodiscard]] double least() const { return std::pow(10, first_); }
  [[nodiscard]] double most() const { return std::pow(10, last_); }
  [[nodiscard]] double place(double value) const {
    return std::lerp(start_, end_, (std::log10(value) - first_) / (last_ - first_));
  }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> values;
    for (int exponent = first_; exponent <= last_; ++exponent) values.push_back(std::pow(10, exponent));
    return values;
  }

 private:
  static int power(double exponent) {
    constexpr double kLargest = 20;
    return static_cast<int>(std::clamp(exponent, -kLargest, kLargest));
  }

  int first_;
  int last_;
  double start_;
  double end_;
};

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor, html_text(text));
}

std::string grid(const Axis& across, const Axis& up) {
  constexpr std::string_view kLine = "<line x1=\"{:.1f}\" y1=\"{:.1f}\" x2=\"{:.1f}\" y2=\"{:.1f}\"/>\n";
  std::string svg = label((kLeft + kWidth) / 2, kHeight - kGap, "middle", "FLOPs per byte");
  for (const double tick : across.ticks()) {
    const double x = across.place(tick);
    svg += fmt::format(kLine, x, kMargin, x, kHeight - kBottom) +
           label(x, kHeight - kBottom + 3 * kGap, "middle", fmt::format("{:g}", tick));
  }
  for (const double tick : up.ticks()) {
    const double y = up.place(tick);
    svg += fmt::format(kLine, kLeft, y, kWidth - kMargin, y) +
           label(kLeft - kGap, y + kGap / 2, "end", scaled(tick, "FLOP/s"));
  }
  return svg;
}

std::string roofs(const Plot& plot, const Axis& across, const Axis& up) {
  const auto line = [&](double x1, double y1, double x2, double y2) {
    return fmt::format("<polyline points=\"{:.1f},{:.1f} {:.1f},{:.1f}\"/>\n", across.place(x1), up.place(y1),
                       across.place(x2), up.place(y2));
  };
  const double top =
      plot.ceilings.empty() ? up.most() : std::ranges::max(plot.ceilings, {}, &Plot::Ceiling::flops).flops;
  std::string svg;
  const auto slope = [&](std::string_view name, double rate, std::string_view kind) {
    const double from = std::max(across.least(), up.least() / rate);
    const double to = std::min(across.most(), top / rate);
    const double x = across.place(from);
    const double y = up.place(from * rate);
    const double degrees = std::atan2(up.place(to * rate) - y, across.place(to) - x) * 180 / std::numbers::pi;
    svg += fmt::format("<g class=\"{}\">{}<g transform=\"translate({:.1f} {:.1f}) rotate({:.1f})\">{}</g></g>\n", kind,
                       line(from, from * rate, to, to * rate), x, y, degrees,
                       label(4 * kGap, -kGap / 2, "start", fmt::format("{}, {}", name, scaled(rate, "B/s"))));
  };
  slope("DRAM", plot.bytes_per_second, "dram");
  if (plot.l2_bytes_per_second > 0) slope("L2", plot.l2_bytes_per_second, "l2");
  const double rate = std::max(plot.bytes_per_second, plot.l2_bytes_per_second);
  for (const auto& [name, flops] : plot.ceilings) {
    svg += line(flops / rate, flops, across.most(), flops) +
           label(across.place(across.most()), up.place(flops) - kGap, "end", name + ", " + scaled(flops, "FLOP/s"));
  }
  return svg;
}

/// A dot's area follows its time. Its ring marks the same FLOPs over the traffic at L2.
std::string dot(const Plot::Point& point, double largest_weight, const Axis& across, const Axis& up) {
  constexpr double kSmallest = 3;
  constexpr double kLargest = 11;
  constexpr std::string_view kCircle = "<circle class=\"{}\" cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"{:.1f}\"/>\n";
  const double radius =
      point.weight > 0 ? std::max(kSmallest, kLargest * std::sqrt(point.weight / largest_weight)) : kGap;
  const double x = across.place(point.intensity);
  const double y = up.place(point.flops);
  double right = x;
  std::string svg;
  if (point.l2_intensity > 0) {
    const double ring = across.place(point.l2_intensity);
    svg =
        fmt::format("<path d=\"M{:.1f} {:.1f}H{:.1f}\"/>\n", x, y, ring) + fmt::format(kCircle, "l2", ring, y, radius);
    right = std::max(x, ring);
  }
  return svg + fmt::format(kCircle, "dram", x, y, radius) +
         label(right + radius + kGap / 2, y + kGap / 2, "start", point.label);
}

}  // namespace

std::string bars_svg(std::span<const Bar> bars) {
  constexpr double kRow = 20;
  constexpr double kStart = 200;
  constexpr double kLength = kWidth - kStart - 2 * kMargin;
  constexpr std::string_view kBar = "<rect class=\"{}\" x=\"{}\" y=\"{}\" width=\"{:.1f}\" height=\"{}\"/>\n";
  if (bars.empty()) return {};
  std::string svg = fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Bars\">\n", kWidth,
                                kRow * static_cast<double>(bars.size()));
  double y = 0;
  for (const auto& [name, share] : bars) {
    svg += fmt::format(kBar, "roof", kStart, y, kLength, kRow - kGap) +
           fmt::format(kBar, "load", kStart, y, kLength * std::min(share, 1.0), kRow - kGap) +
           label(kStart - kGap, y + kRow / 2 + 1, "end", name) +
           label(kStart + kLength + kGap, y + kRow / 2 + 1, "start", percent(share));
    y += kRow;
  }
  return svg + "</svg>";
}

std::string lanes_svg(const Lanes& lanes) {
  constexpr double kRow = 20;
  constexpr double kStart = 200;
  constexpr int kCells = static_cast<int>(kWidth - kStart);
  constexpr int kHueStep = 137;  // the golden angle, which keeps any number of colours apart
  if (lanes.lanes.empty()) return {};
  std::string svg;
  double y = 0;
  const auto add_box = [&](int kind, double x, double width) {
    const std::string colour = kind == 0 ? "var(--soft)" : fmt::format("hsl({} 70% 55%)", 20 + (kind - 1) * kHueStep);
    svg += fmt::format("<rect style=\"fill: {}\" x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\"/>\n", colour, x, y, width,
                       kRow - kGap);
  };
  for (const Lanes::Lane& lane : lanes.lanes) {
    const std::vector<int> cells = cells_of(lane, kCells);
    for (auto first = cells.begin(); first != cells.end();) {
      const auto last = std::find_if(first, cells.end(), [&](int kind) { return kind != *first; });
      if (*first != kNothing)
        add_box(*first, kStart + static_cast<double>(first - cells.begin()), static_cast<double>(last - first));
      first = last;
    }
    svg += label(kStart - kGap, y + kRow / 2 + 1, "end", lane.label);
    y += kRow;
  }
  for (int kind = 1; kind < std::ssize(lanes.legend); ++kind, y += kRow) {
    add_box(kind, kStart, kRow - kGap);
    svg += label(kStart + kRow, y + kRow / 2 + 1, "start", lanes.legend[kind]);
  }
  return fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Timeline\">\n{}</svg>", kWidth, y, svg);
}

std::string roofline_svg(const Plot& plot) {
  std::vector<double> intensities;
  std::vector<double> rates;
  if (plot.intensity) {
    intensities.push_back(*plot.intensity);
    rates.push_back(std::min(*plot.intensity, 1.0) * plot.bytes_per_second);
  }
  for (const Plot::Point& point : plot.points) {
    intensities.push_back(point.intensity);
    if (point.l2_intensity > 0) intensities.push_back(point.l2_intensity);
    rates.insert(rates.end(),
                 {point.flops, plot.ceilings.empty() ? point.intensity * plot.bytes_per_second : point.flops});
  }
  for (const Plot::Ceiling& ceiling : plot.ceilings) {
    const double ridge = ceiling.flops / plot.bytes_per_second;
    constexpr double kRoomForLabels = 30;
    intensities.insert(intensities.end(), {ridge, ridge / kRoomForLabels});
    rates.push_back(ceiling.flops);
  }
  const Axis across(intensities, kLeft, kWidth - kMargin);
  const Axis up(rates, kHeight - kBottom, kMargin);
  std::string svg = fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Roofline\">\n", kWidth, kHeight) +
                    grid(across, up) + roofs(plot, across, up);
  if (plot.intensity) {
    svg += fmt::format("<line class=\"problem\" x1=\"{0:.1f}\" y1=\"{1}\" x2=\"{0:.1f}\" y2=\"{2}\"/>\n",
                       across.place(*plot.intensity), kMargin, kHeight - kBottom);
  }
  for (const Plot::Point& point : plot.points) {
    svg += dot(point, std::ranges::max(plot.points, {}, &Plot::Point::weight).weight, across, up);
  }
  return svg + "</svg>";
}

}  // namespace ridgeline::report
