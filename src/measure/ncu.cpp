#include "measure/ncu.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <system_error>
#include <vector>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "measure/counters.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

namespace fs = std::filesystem;
using base::contains;

constexpr std::string_view kInstall = "put Nsight Compute's ncu on PATH, or set CUDA_HOME to a toolkit that has it";

std::optional<std::string> find_ncu() {
  const std::string home = base::environment("CUDA_HOME");
  for (const std::string& path : {std::string("ncu"), (home.empty() ? "/usr/local/cuda" : home) + "/bin/ncu"}) {
    try {
      // npm-check-updates installs an ncu too.
      if (contains(base::run_process({path, "--version"}).out, "Nsight Compute")) return path;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

/// ncu's first error; empty if it printed none.
std::string first_error(const base::Exit& exit) {
  constexpr std::string_view kMark = "==ERROR== ";
  for (std::string_view text : {std::string_view(exit.out), std::string_view(exit.err)}) {
    const std::size_t at = text.find(kMark);
    if (at == std::string_view::npos) continue;
    text.remove_prefix(at + kMark.size());
    return std::string(base::trim(base::take_until(text, '\n')));
  }
  return {};
}

[[noreturn]] void throw_no_profile(const base::Exit& exit, const std::string& program, const std::string& kernels) {
  const auto says = [&exit](std::string_view words) { return contains(exit.out, words) || contains(exit.err, words); };
  const std::string error = first_error(exit);
  if (says("ERR_NVGPUCTRPERM"))
    throw NoDeviceError(fmt::format("{}. `ridgeline explain TARGET` gives a first verdict without.", kCountersDenied));
  if (says("failed to connect to the CUDA driver"))
    throw NoDeviceError("ncu found no CUDA driver, so nothing was profiled.");
  if (contains(error, "is not an executable"))
    throw InputError(fmt::format("COMMAND {} is not a program that can be run.", base::in_quotes(program)));
  if (exit.succeeded())
    throw InputError(fmt::format("{} launched no kernel{}, so there is nothing to explain.", base::in_quotes(program),
                                 kernels.empty() ? "" : " that matches " + base::in_quotes(kernels)));
  throw Error(fmt::format("ncu profiled no kernel of {}. {}", base::in_quotes(program), error));
}

}  // namespace

bool is_ncu_report(const std::string& path) {
  // Reading from a pipe would take its first bytes away.
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  constexpr std::string_view kStart("NVR\0", 4);
  std::string start(kStart.size(), ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kStart;
}

NcuReport NcuReport::open(const std::string& path) {
  const std::optional<std::string> ncu = find_ncu();
  if (!ncu) {
    throw InputError(
        fmt::format("{} is a binary report, which only ncu reads; {}, or export it elsewhere with "
                    "`ncu --import FILE --csv --page raw`.",
                    base::in_quotes(path), kInstall));
  }
  NcuReport report;
  report.ncu_ = *ncu;
  report.path_ = path;
  return report;
}

NcuReport NcuReport::profile(std::span<const std::string> command, const std::string& kernels,
                             const std::function<void(const std::string&)>& log) {
  const std::optional<std::string> ncu = find_ncu();
  if (!ncu) throw NoDeviceError(fmt::format("profiling a command needs ncu; {}.", kInstall));
  const auto folder = std::make_shared<const base::TemporaryFolder>();
  NcuReport report;
  report.ncu_ = *ncu;
  report.path_ = *folder / "profile.ncu-rep";
  report.folder_ = folder;
  std::vector<std::string> words = {*ncu,  "--set",    "full",      "--clock-control", "none", "--target-processes",
                                    "all", "--export", report.path_};
  if (!kernels.empty()) words.insert(words.end(), {"--kernel-name", "regex:" + kernels});
  words.emplace_back("--");
  words.insert(words.end(), command.begin(), command.end());

  log(fmt::format("profiling {}, which runs each launch many times", base::in_quotes(command.front())));
  std::int64_t launches = 0;
  const base::Exit exit = base::run_process(std::move(words), {}, {}, [&](std::string_view lines) {
    constexpr std::string_view kProfiled = "==PROF== Profiling \"";
    while (!lines.empty()) {
      std::string_view line = base::take_until(lines, '\n');
      if (!line.starts_with(kProfiled)) continue;
      line.remove_prefix(kProfiled.size());
      log(fmt::format("  [{}] {}", ++launches, base::take_until(line, '"')));
    }
  });
  for (std::string_view text : {std::string_view(exit.out), std::string_view(exit.err)}) {
    while (!text.empty()) {
      const std::string_view line = base::take_until(text, '\n');
      if (!line.starts_with("==PROF==")) log(std::string(line));
    }
  }
  if (!is_ncu_report(report.path_)) throw_no_profile(exit, command.front(), kernels);
  if (!exit.succeeded()) log("warning: the command failed, so the profile holds only the launches before that");
  return report;
}

std::string NcuReport::raw_page() const {
  base::Exit exit =
      base::run_process({ncu_, "--import", fs::absolute(path_), "--csv", "--page", "raw", "--print-units", "base"});
  if (!exit.succeeded()) {
    throw InputError(fmt::format("ncu cannot read {}; it may be damaged, or from a newer ncu. {}",
                                 base::in_quotes(path_), first_error(exit)));
  }
  return std::move(exit.out);
}

std::string NcuReport::source_page(std::int64_t id) const {
  base::Exit exit =
      base::run_process({ncu_, "--import", fs::absolute(path_), "--csv", "--page", "source", "--print-source",
                         "cuda,sass", "--launch-skip", std::to_string(id), "--launch-count", "1"});
  return exit.succeeded() ? std::move(exit.out) : "";
}

}  // namespace ridgeline::measure
