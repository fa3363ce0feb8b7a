#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "base/text.hpp"
#include "report/chart.hpp"
#include "report/record.hpp"

namespace ridgeline::report {
namespace {

constexpr std::string_view kHead = R"(<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8884; --soft: #7d7d7d; --accent: #d9622b; --cache: #3d85c6 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 860px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.4em }
h2 { font: bold 1em ui-monospace, monospace; border-top: 1px solid var(--faint); margin-top: 1.5em; padding-top: 1em }
dl { display: grid; grid-template-columns: 5.5em 1fr; gap: .15em 1em }
dt, figcaption { color: var(--soft) }
dd, figure { margin: 0 }
dd.try, dd.bound, dd.verdict, dd.wrong, dd.skipped { font-weight: 600 }
a { color: var(--cache); text-decoration: none }
p { margin: .4em 0 }
table { border-collapse: collapse; width: 100%; margin: 1em 0; font-size: .9em }
th { color: var(--soft); font-weight: normal }
th, td { white-space: nowrap; text-align: left; vertical-align: top; padding: .2em 1em .2em 0; border-bottom: 1px solid var(--faint) }
td:first-child, td:last-child { white-space: normal }
svg { width: 100%; font-size: 12px; fill: currentColor }
svg line { stroke: var(--faint) }
svg polyline { fill: none; stroke: currentColor; stroke-width: 2 }
svg circle, svg rect.load { fill: var(--accent); fill-opacity: .85 }
svg .dram { color: var(--accent) }
svg .l2 { color: var(--cache) }
svg text { fill: currentColor }
svg circle.l2 { fill: none; stroke: currentColor; stroke-width: 1.5 }
svg path { stroke: var(--soft); stroke-dasharray: 2 }
svg rect { fill: var(--faint) }
svg line.problem { stroke: var(--accent); stroke-width: 2; stroke-dasharray: 6 }
</style>
)";

std::string figure(const Plot& plot) {
  if (plot.caption.empty()) return {};
  return fmt::format("<figure>{}<figcaption>{}</figcaption></figure>\n",
                     plot.points.empty() && !plot.intensity ? bars_svg(plot.bars) : roofline_svg(plot),
                     html_text(plot.caption));
}

std::string link_to(std::string_view anchor, std::string_view text) {
  return fmt::format("<a href=\"#{}\">{}</a>", anchor, html_text(text));
}

/// Advice starts with its remedy's name.
std::string advice_html(std::string_view advice) {
  const std::string_view name = advice.substr(0, advice.find(':'));
  if (std::ranges::count(explain::remedy_names(), name) == 0) return html_text(advice);
  return link_to(name, name) + html_text(advice.substr(name.size()));
}

/// In a summary, a row's first cell leads to its section.
std::string table_html(const std::vector<Row>& rows, bool is_summary = false) {
  if (rows.empty()) return {};
  std::string html = "<table>\n<tr>";
  for (const std::string& title : rows.front()) html += "<th>" + html_text(title);
  for (std::size_t index = 1; index < rows.size(); ++index) {
    html += "\n<tr>";
    for (std::size_t column = 0; column < rows[index].size(); ++column) {
      const std::string& cell = rows[index][column];
      html += "<td>";
      if (is_summary && column == 0) {
        html += link_to(fmt::format("section{}", index), cell);
      } else {
        html += rows.front().at(column) == "try" ? advice_html(cell) : html_text(cell);
      }
    }
  }
  return html + "\n</table>\n";
}

std::string section_html(const Section& section, std::size_t number) {
  constexpr std::size_t kLongestHeading = 300;
  std::string html = section.heading.empty() ? ""
                                             : fmt::format("<h2 id=\"section{}\" title=\"{}\">{}</h2>\n", number,
                                                           html_text(section.heading),
                                                           html_text(one_line(section.heading, kLongestHeading)));
  html += "<dl>\n";
  for (const auto& [name, text] : section.facts)
    html += fmt::format("<dt>{0}<dd class=\"{0}\">{1}\n", html_text(name),
                        name == "try" ? advice_html(text) : html_text(text));
  return html + "</dl>\n" + bars_svg(section.bars) + lanes_svg(section.lanes) + table_html(section.table);
}

/// The remedies' pages use only paragraphs, a list, bold, code and links. The links are to files that a reader lacks.
std::string remedy_html(explain::Remedy remedy) {
  std::string_view page = explain::page(remedy);
  base::take_until(page, '\n');
  std::string text;
  while (!page.empty()) {
    const std::string_view line = base::take_until(page, '\n');
    text += line.empty() || line.starts_with("- ") ? "\n<p>" : " ";
    text += html_text(base::trim(line.substr(line.starts_with("- ") ? 2 : 0)));
  }
  for (const auto& [pattern, markup] : {std::pair(R"(\*\*([^*]+)\*\*)", "<b>$1</b>"),
                                        {"`([^`]+)`", "<code>$1</code>"},
                                        {R"(\[([^\]]+)\]\([^)]+\))", "$1"}}) {
    text = std::regex_replace(text, std::regex(pattern), markup);
  }
  return fmt::format("<h2 id=\"{0}\">Remedy: {0}</h2>{1}\n", to_string(remedy), text);
}

}  // namespace

std::string to_html(const Record& record) {
  std::string html =
      fmt::format("{0}{1}<title>{2}</title>\n<h1>{2}</h1>\n", kPageStart, kHead, html_text(record.title));
  std::size_t number = 0;
  for (const auto* const sections : {&record.sections, &record.page_sections}) {
    for (const Section& section : *sections) {
      html += section_html(section, number);
      if (number++ == 0) html += table_html(record.summary, true) + figure(record.plot);
    }
  }
  for (const explain::Remedy remedy : record.remedies) html += remedy_html(remedy);
  return html;
}

}  // namespace ridgeline::report
