#include "cli/outputs.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "explain/recording.hpp"
#include "report/report.hpp"
#include "report/timeline.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;

/// This many bytes are enough to recognise a file's kind, however large it is.
std::string start_of(const fs::path& file) {
  std::string start(BUFSIZ, '\0');
  start.resize(static_cast<std::size_t>(std::ifstream(file).read(start.data(), std::ssize(start)).gcount()));
  return start;
}

bool is_text(const fs::path& file) { return start_of(file).find('\0') == std::string::npos; }

bool is_our_page(const fs::path& file) { return start_of(file).starts_with(report::kPageStart); }

bool is_our_header(const fs::path& file) { return start_of(file).starts_with(std::string(report::kHeaderStart) + '.'); }

bool is_our_trace(const fs::path& file) { return start_of(file).starts_with(report::kPerfettoStart); }

bool is_our_recording(const fs::path& file) { return start_of(file).starts_with(explain::kRecordingStart); }

/// Other tuners write T4 too, but without `checked`.
bool is_our_t4(const fs::path& file) {
  using nlohmann::json;
  constexpr std::uintmax_t kMaxBytes = std::uintmax_t{256} << 20U;
  if (!start_of(file).starts_with(report::kT4Start) || fs::file_size(file) > kMaxBytes) return false;
  const json whole = json::parse(std::ifstream(file), nullptr, false);
  const auto is_ours = [](const json& result) { return result.contains("checked") && result.contains("invalidity"); };
  return whole.size() == 3 && whole.contains("metadata") && whole.contains("results") && !whole["results"].empty() &&
         std::all_of(whole["results"].begin(), whole["results"].end(), is_ours);
}

struct Kind {
  std::string_view flag;
  std::string_view ending;  ///< The file's name must end with this.
  bool makes_folders;
  OutputFile::Mode mode;
  bool (*may_change)(const fs::path&);
};

constexpr std::array kKinds = {Kind{"--log", ".md", false, OutputFile::Mode::append, is_text},
                               Kind{"--report", ".html", false, OutputFile::Mode::replace, is_our_page},
                               Kind{"--results", "", true, OutputFile::Mode::replace, is_our_t4},
                               Kind{"--export", "", true, OutputFile::Mode::replace, is_our_header},
                               Kind{"--perfetto", ".json", true, OutputFile::Mode::replace, is_our_trace},
                               Kind{"--counters", ".csv", true, OutputFile::Mode::replace, is_our_recording}};

void check_contents(const Kind& kind, const fs::path& file) {
  if (!fs::exists(file) || fs::is_empty(file) || kind.may_change(file)) return;
  throw InputError(kind.mode == OutputFile::Mode::append ? "it is not UTF-8 text"
                                                         : "it exists, and Ridgeline did not write it");
}

void check_file(const Kind& kind, const std::string& path, const fs::path& target, const Arguments& arguments) {
  std::error_code ignored;
  if (!base::lowercase(path).ends_with(kind.ending))
    throw InputError(fmt::format("it must be a file whose name ends in {}", kind.ending));
  if (!kind.makes_folders && !fs::exists(target.parent_path())) throw InputError("its folder does not exist");
  check_contents(kind, target);
  if (fs::equivalent(target, arguments.target, ignored)) throw InputError("it is the command's input");
  for (const auto& [name, stream] : {std::pair("/dev/stdout", "output"), {"/dev/stderr", "error"}}) {
    if (kind.mode == OutputFile::Mode::replace && fs::equivalent(target, name, ignored))
      throw InputError(fmt::format("standard {} goes there too", stream));
  }
}

std::string complaint(std::string_view flag, const std::string& path, std::string_view cause) {
  return fmt::format("cannot write {} {}: {}.", flag, base::in_quotes(path), cause);
}

}  // namespace

Outputs::Outputs(const Arguments& arguments) {
  // A worker has its parent's arguments, and writes nothing.
  if (arguments.options.contains("--worker") || arguments.options.contains("--sanitized")) return;
  auto options = arguments.options;
  if (options.contains("--timeline")) options.try_emplace("--perfetto", base::cache_folder() / "timeline.json");
  for (const Kind& kind : kKinds) {
    const auto given = options.find(kind.flag);
    if (given == options.end()) continue;
    const std::string& path = given->second;
    try {
      OutputFile file(path);
      if (!file.is_stream()) check_file(kind, path, file.target(), arguments);
      if (file.descriptor() == STDOUT_FILENO && arguments.options.contains("--json"))
        throw InputError("--json goes there too");
      for (const auto& [flag, other] : files_) {
        if (file.collides_with(other.file)) throw InputError(fmt::format("{} goes there too", flag));
      }
      files_.emplace(kind.flag, Output{path, std::move(file)});
    } catch (const InputError& error) {
      throw InputError(complaint(kind.flag, path, error.what()));
    }
  }
}

bool Outputs::takes_standard_output() const {
  return std::ranges::any_of(files_, [](const auto& entry) { return entry.second.file.descriptor() == STDOUT_FILENO; });
}

void Outputs::write(std::string_view flag, std::string_view text) {
  const Output& output = files_.at(flag);
  const Kind& kind = *std::ranges::find(kKinds, flag, &Kind::flag);
  try {
    // The user may have saved a file there while the work went on.
    output.file.write(text, kind.mode, [&] { check_contents(kind, output.file.target()); });
  } catch (const std::exception& error) {
    failed_ = true;
    std::fputs(fmt::format("ridgeline: {}\n", complaint(flag, output.path, error.what())).c_str(), stderr);
  }
}

void Outputs::write(const report::Record& record) {
  if (wants("--log"))
    write("--log", report::to_log_entry(record, fmt::format("{:%Y-%m-%d %H:%M} UTC", fmt::gmtime(std::time(nullptr)))));
  if (wants("--report")) write("--report", report::to_html(record));
}

}  // namespace ridgeline::cli
