#include "compile/report.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

// The 24 of "..., 24 bytes smem", or 0 if the line has no such unit.
std::size_t number_before(std::string_view line, std::string_view unit) {
  const std::size_t end = line.find(unit);
  if (end == std::string_view::npos) return 0;
  std::string_view digits = line.substr(0, end);
  digits.remove_prefix(digits.find_last_not_of("0123456789") + 1);
  std::size_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

void read_frame(std::string_view line, Report& report) {
  report.stack_bytes = std::max(report.stack_bytes, number_before(line, " bytes stack frame"));
  report.spill_store_bytes += number_before(line, " bytes spill stores");
  report.spill_load_bytes += number_before(line, " bytes spill loads");
}

void read_usage(std::string_view line, Report& report) {
  report.registers = static_cast<int>(number_before(line, " registers"));
  report.barriers = static_cast<int>(number_before(line, " barriers"));
  report.static_shared_bytes = number_before(line, " bytes smem");
  report.stack_bytes = std::max(report.stack_bytes, number_before(line, " bytes cumulative stack size"));
}

}  // namespace

// A kernel's section runs from its "Compiling entry function" to the next, and takes in the functions that it calls.
// Notes of lost performance come before all sections. They count unless they name another kernel.
Report parse_report(std::string_view log, std::string_view mangled_name) {
  const auto entry_line = [](std::string_view name) { return fmt::format("Compiling entry function '{}'", name); };
  const auto names_another_kernel = [&](std::string_view note) {
    constexpr std::string_view kLead = "function '";
    const std::size_t lead = note.rfind(kLead);
    if (lead == std::string_view::npos) return false;
    note.remove_prefix(lead + kLead.size());
    const std::string_view name = base::take_until(note, '\'');
    return name != mangled_name && base::contains(log, entry_line(name));
  };

  Report report;
  bool in_section = false;
  bool found = false;
  for (std::string_view rest = log; !rest.empty();) {
    const std::string_view line = base::take_until(rest, '\n');
    if (base::contains(line, "Compiling entry function '")) {
      in_section = base::contains(line, entry_line(mangled_name));
    } else if (base::contains(line, "wgmma.mma_async instructions are serialized")) {
      report.serialised_wgmma |= !names_another_kernel(line);
    } else if (base::contains(line, "'setmaxnreg' ignored")) {
      report.ignored_setmaxnreg |= !names_another_kernel(line);
    } else if (in_section && base::contains(line, " bytes stack frame")) {
      read_frame(line, report);
    } else if (in_section && base::contains(line, ": Used ")) {
      read_usage(line, report);
      found = true;
    }
  }
  if (!found) throw Error(fmt::format("the assembler's report says nothing of a kernel {}", mangled_name));
  return report;
}

std::vector<std::string_view> kernels_in(std::string_view log) {
  constexpr std::string_view kLead = "Compiling entry function '";
  std::vector<std::string_view> names;
  while (base::contains(log, kLead)) {
    log.remove_prefix(log.find(kLead) + kLead.size());
    names.push_back(base::take_until(log, '\''));
  }
  return names;
}

std::vector<std::string_view> error_lines(std::string_view log) {
  constexpr std::array kMarks{"error:", "error #", "error   :", "fatal   :"};
  std::vector<std::string_view> errors;
  while (!log.empty()) {
    const std::string_view line = base::take_until(log, '\n');
    const bool is_error = std::ranges::any_of(kMarks, [&](const char* mark) { return base::contains(line, mark); });
    if (is_error && std::ranges::find(errors, base::trim(line)) == errors.end()) errors.push_back(base::trim(line));
  }
  return errors;
}

std::optional<std::string_view> first_error(std::string_view log) {
  const std::vector<std::string_view> errors = error_lines(log);
  return errors.empty() ? std::nullopt : std::optional(errors.front());
}

std::vector<std::string> flaws(const Report& report) {
  std::vector<std::string> found;
  if (report.spill_bytes() > 0) found.push_back(fmt::format("{} bytes of spills", report.spill_bytes()));
  if (report.stack_bytes > 0)
    found.push_back(fmt::format("{} bytes of stack{}", report.stack_bytes, report.hides_spills ? " or spills" : ""));
  if (report.serialised_wgmma) found.emplace_back("serialised wgmma");
  if (report.ignored_setmaxnreg) found.emplace_back("ignored setmaxnreg");
  return found;
}

}  // namespace ridgeline::compile
