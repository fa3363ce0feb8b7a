#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/record.hpp"

namespace ridgeline::report {
namespace {

constexpr std::string_view kHead = R"(<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8884; --soft: #7d7d7d; --accent: #d9622b }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 860px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.4em }
h2 { font: bold 1em ui-monospace, monospace; border-top: 1px solid var(--faint); margin-top: 1.5em; padding-top: 1em }
dl { display: grid; grid-template-columns: 5.5em 1fr; gap: .15em 1em }
dt, figcaption { color: var(--soft) }
dd, figure { margin: 0 }
dd.try, dd.bound, dd.verdict, dd.wrong, dd.skipped { font-weight: 600 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .2em 1em .2em 0; border-bottom: 1px solid var(--faint) }
svg { width: 100%; font-size: 12px; fill: currentColor }
svg line { stroke: var(--faint) }
svg polyline { fill: none; stroke: currentColor; stroke-width: 2 }
svg circle, svg rect.load { fill: var(--accent) }
svg rect { fill: var(--faint) }
svg line.problem { stroke: var(--accent); stroke-width: 2; stroke-dasharray: 6 }
</style>
)";

constexpr double kWidth = 860;
constexpr double kHeight = 400;
constexpr double kLeft = 100;
constexpr double kBottom = 45;
constexpr double kMargin = 25;
constexpr double kGap = 7;  ///< between a mark and its label

std::string escaped(std::string_view text) {
  constexpr std::string_view kMarks = "&<>\"'";
  std::string html;
  for (const char letter : one_line(text)) {
    html += kMarks.find(letter) == std::string_view::npos ? std::string(1, letter) : fmt::format("&#{};", int{letter});
  }
  return html;
}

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
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor, escaped(text));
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
  const double rate = plot.bytes_per_second;
  const double top =
      plot.ceilings.empty() ? up.most() : std::ranges::max(plot.ceilings, {}, &Plot::Ceiling::flops).flops;
  const double from = std::max(across.least(), up.least() / rate);
  const double to = std::min(across.most(), top / rate);
  // Labels lie above the slope, where no kernel can.
  const double middle = std::cbrt(from * from * to);
  std::string svg =
      line(from, from * rate, to, to * rate) +
      label(across.place(middle) - kGap, up.place(middle * rate) - kGap, "end", "DRAM, " + scaled(rate, "B/s"));
  for (const auto& [name, flops] : plot.ceilings) {
    svg += line(flops / rate, flops, across.most(), flops) +
           label(across.place(flops / rate) - 2 * kGap, up.place(flops), "end", name + ", " + scaled(flops, "FLOP/s"));
  }
  return svg;
}

std::string bars(const std::vector<Plot::Bar>& loads) {
  constexpr double kRow = 24;
  constexpr double kStart = 260;
  constexpr double kLength = kWidth - kStart - 2 * kMargin;
  constexpr std::string_view kBar = "<rect class=\"{}\" x=\"{}\" y=\"{}\" width=\"{:.1f}\" height=\"{}\"/>\n";
  if (loads.empty()) return {};
  std::string svg = fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Shares of the roofs\">\n", kWidth,
                                kRow * static_cast<double>(loads.size()));
  double y = 0;
  for (const auto& [name, share] : loads) {
    svg += fmt::format(kBar, "roof", kStart, y, kLength, kRow - kGap) +
           fmt::format(kBar, "load", kStart, y, kLength * std::min(share, 1.0), kRow - kGap) +
           label(kStart - kGap, y + 2 * kGap, "end", name) +
           label(kStart + kLength + kGap, y + 2 * kGap, "start", percent(share));
    y += kRow;
  }
  return svg + "</svg>";
}

std::string figure(const Plot& plot) {
  const std::string caption = "<figcaption>" + escaped(plot.caption) + "</figcaption></figure>\n";
  if (plot.points.empty() && !plot.intensity) return "<figure>" + bars(plot.bars) + caption;
  std::vector<double> intensities;
  std::vector<double> rates;
  if (plot.intensity) {
    intensities.push_back(*plot.intensity);
    rates.push_back(std::min(*plot.intensity, 1.0) * plot.bytes_per_second);
  }
  for (const Plot::Point& point : plot.points) {
    intensities.push_back(point.intensity);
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
  std::string svg =
      fmt::format("<figure><svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Roofline\">\n", kWidth, kHeight) +
      grid(across, up) + roofs(plot, across, up);
  if (plot.intensity) {
    svg += fmt::format("<line class=\"problem\" x1=\"{0:.1f}\" y1=\"{1}\" x2=\"{0:.1f}\" y2=\"{2}\"/>\n",
                       across.place(*plot.intensity), kMargin, kHeight - kBottom);
  }
  for (const auto& [name, intensity, flops] : plot.points) {
    const double x = across.place(intensity);
    const double y = up.place(flops);
    svg += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"5\"/>\n", x, y) +
           label(x + kGap, y + 2 * kGap, "start", name);
  }
  return svg + "</svg>" + caption;
}

std::string section_html(const Section& section) {
  constexpr std::size_t kLongestHeading = 300;
  std::string html = section.heading.empty() ? ""
                                             : fmt::format("<h2 title=\"{}\">{}</h2>\n", escaped(section.heading),
                                                           escaped(one_line(section.heading, kLongestHeading)));
  html += "<dl>\n";
  for (const auto& [name, text] : section.facts)
    html += fmt::format("<dt>{0}<dd class=\"{0}\">{1}\n", escaped(name), escaped(text));
  return html + "</dl>\n";
}

std::string tilings_html(const std::vector<Row>& rows) {
  if (rows.empty()) return {};
  std::string html = "<h2>Tilings tried</h2>\n<table>\n";
  for (const Row& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) html += (&row == rows.data() ? "<th>" : "<td>") + escaped(cell);
    html += '\n';
  }
  return html + "</table>\n";
}

}  // namespace

std::string to_html(const Record& record) {
  std::string html = fmt::format("{0}{1}<title>{2}</title>\n<h1>{2}</h1>\n", kPageStart, kHead, escaped(record.title));
  for (const Section& section : record.sections) {
    html += section_html(section) + (&section == record.sections.data() ? figure(record.plot) : "");
  }
  return html + tilings_html(record.tilings);
}

}  // namespace ridgeline::report
