#include "measure/sanitizer.hpp"

#include <utility>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "gpu/device.hpp"
#include "measure/check.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

std::string find_sanitizer() {
  const std::string name = "compute-sanitizer";
  for (const std::string& path :
       {base::environment("CUDA_HOME") + "/bin/" + name, name, "/usr/local/cuda/bin/" + name}) {
    try {
      if (base::run_process({path, "--version"}).succeeded()) return path;
    } catch (const Error&) {
      continue;
    }
  }
  throw InputError("--sanitize needs compute-sanitizer; put it on PATH, or set CUDA_HOME to a toolkit that has it.");
}

/// The sanitizer's lines start with a row of '='. An error's first two say what happened and where.
std::string first_complaint(std::string_view output) {
  constexpr std::string_view kMark = "========= ";
  std::vector<std::string_view> lines;
  while (!output.empty() && lines.size() < 2) {
    const std::string_view line = base::take_until(output, '\n');
    if (line.starts_with(kMark) && !base::contains(line, "COMPUTE-SANITIZER"))
      lines.push_back(base::trim(line.substr(kMark.size())));
  }
  return fmt::format("{}", fmt::join(lines, " "));
}

}  // namespace

// The driver's errors are left out, since Ridgeline causes some on purpose and reports the others itself.
Sanitizer::Sanitizer(std::vector<std::string> command) : command_(std::move(command)) {
  command_.insert(command_.begin(), {find_sanitizer(), "--error-exitcode", "1", "--report-api-errors", "no",
                                     "--padding", "256", "--print-limit", "1"});
}

std::optional<std::string> Sanitizer::operator()(const plan::Tiling& tiling) const {
  std::vector<std::string> command = command_;
  command.push_back(tiling.to_string());
  const base::Exit exit = base::run_process(std::move(command));
  if (exit.succeeded()) return std::nullopt;
  std::string_view own = exit.err;
  return fmt::format("under compute-sanitizer: {}; {}", first_complaint(exit.out), base::take_until(own, '\n'));
}

void run_sanitized(const plan::Op& op, const plan::Tiling& tiling) {
  const plan::Prepared prepared = plan::prepare(op.plan(tiling, gpu::current_device().card));
  // The default tiling is left out, since its faults would be blamed on this one.
  if (const Verdict verdict = Checker(op, {.guard_bytes = 0, .holds_to_default = false}).check(prepared);
      !verdict.passed())
    throw Error(verdict.failure);
}

}  // namespace ridgeline::measure
