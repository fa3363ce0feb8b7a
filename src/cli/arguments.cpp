#include "cli/arguments.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <vector>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "targets/layer.hpp"

namespace ridgeline::cli {
namespace {

using targets::Flag;

constexpr Flag kJson{"--json", "", "Print one JSON object"};
constexpr Flag kLog{"--log", "FILE.md", "Append an entry to your kernel log"};
constexpr Flag kReport{"--report", "FILE.html", "Write the result as one web page"};
constexpr std::array kPlanFlags = {
    Flag{"--device", "CARD", "A card that `ridgeline devices` lists (this GPU if it can run the target, else h100)"},
    Flag{"--all", "", "Compile every valid tiling"}, kJson};
constexpr Flag kTiling{"--tiling", "NAME=VALUE,...", "Changes to the default tiling"};
constexpr Flag kNoCheck{"--no-check", "", "Time the kernel without checking it"};
constexpr std::array kCheckFlags = {kTiling, Flag{"--schedules", "N", "Orders in which to run the warps (3)"},
                                    Flag{"--time-limit", "SECONDS", "For all of them together (120)"}, kJson};
constexpr std::array kRunFlags = {kTiling, kNoCheck, kLog, kReport, kJson};
constexpr std::array kTuneFlags = {
    Flag{"--budget", "N", "Tilings to measure (100)"},
    Flag{"--seed", "N", "Of the search and the inputs (0)"},
    Flag{"--time-limit", "SECONDS", "For checking one tiling, and again for timing it (30)"},
    Flag{"--replay", "SPACE.csv", "Search recorded timings instead of a target"},
    Flag{"--fresh", "", "Neither use nor keep the measurements of other searches"},
    Flag{"--sanitize", "", "Run the winner under compute-sanitizer before storing it"},
    Flag{"--export", "FILE.h", "Write a C++ header with the winner's values"},
    Flag{"--results", "FILE.json", "Write every measurement as T4"},
    kLog,
    kReport,
    kJson,
    Flag{"--worker", "", ""},
    Flag{"--sanitized", "TILING", ""}};
constexpr std::array kExplainFlags = {
    Flag{"--remedy", "NAME", "Print a remedy's page instead"},
    Flag{"--kernel", "REGEX", "Of a COMMAND, profile only the kernels whose names match"},
    Flag{"--timeline", "", "Of a TARGET, also show when each launch runs and what its warps wait for"},
    Flag{"--perfetto", "FILE.json", "The same, and write its trace there (else in the cache's folder)"},
    Flag{"--counters", "FILE.csv", "Of a TARGET, save the counters as a profile that explain reads"},
    kTiling,
    kNoCheck,
    kLog,
    kReport,
    kJson,
    Flag{"--worker", "", ""}};
constexpr std::array kDevicesFlags = {Flag{"--probe", "", "Measure and store the first GPU's roofs"}, kJson};
constexpr std::array kNewFlags = {
    Flag{"--language", "NAME", "cuda, triton, cutile or cute (cuda)"},
    Flag{"--from", "FILE.cu", "Write only a spec, for a kernel of this file"},
    Flag{"--kernel", "NAME", "Which one, if it has several. It may have a template's arguments"},
    Flag{"--function", "NAME", "Or the host function that launches it"},
    Flag{"--include", "DIR", "A folder to search for its headers", true},
    Flag{"--define", "NAME[=VALUE]", "A macro that it needs", true},
    Flag{"--device", "CARD", "The card that it is written for (h100)"},
    kJson};
constexpr std::array kCompareFlags = {
    Flag{"--max-slowdown", "PERCENT", "Exit with status 1 past this, or if a time is missing"}, kJson};

struct Usage {
  Command command;
  std::string_view name;
  std::string_view summary;
  std::span<const Flag> flags;
};

constexpr std::array kUsages = {
    Usage{Command::plan, "plan", "Show a problem's roofline and tilings. Needs no GPU", kPlanFlags},
    Usage{Command::check, "check", "Find races, bad addresses and wrong results on an emulator. Needs no GPU",
          kCheckFlags},
    Usage{Command::run, "run", "Compile, check and time a kernel", kRunFlags},
    Usage{Command::tune, "tune", "Find the fastest correct tiling, and store it", kTuneFlags},
    Usage{Command::explain, "explain", "Name each kernel's bottleneck, and the change worth making", kExplainFlags},
    Usage{Command::compare, "compare", "Say what changed between two results saved with --json", kCompareFlags},
    Usage{Command::devices, "devices", "List this machine's GPUs, and the cards that plan knows", kDevicesFlags},
    Usage{Command::scaffold, "new", "Write a spec and a kernel to start from", kNewFlags}};

/// A flag without help, or in the group "", is hidden.
void add_flags(CLI::App& command, std::span<const Flag> flags, const std::string& group, targets::FlagValues& values) {
  for (const Flag& flag : flags) {
    const std::string name(flag.name);
    if (command.get_option_no_throw(name) != nullptr) {
      continue;
    }
    const auto keep = [&values, name](const std::string& text) { values[name] = text; };
    CLI::Option* option =
        flag.value.empty() ? command.add_flag_callback(name, [keep] { keep(""); })->disable_flag_override()
                           : command.add_option_function<std::string>(name, keep)->type_name(std::string(flag.value));
    (flag.repeats ? option->join(',') : option->take_last())
        ->description(std::string(flag.help))
        ->group(flag.help.empty() ? "" : group);
  }
}

std::string flag_help(std::string_view heading, std::span<const Flag> flags) {
  std::string text = fmt::format("{}:\n", heading);
  for (const Flag& flag : flags) {
    if (!flag.help.empty())
      text += fmt::format("  {:<27} {}\n", fmt::format("{} {}", flag.name, flag.value), flag.help);
  }
  return text + "\n";
}

/// Targets give one flag different meanings, and CLI11 keeps one text for each flag. So the targets' flags are listed
/// here: those of the target that `words` name, or else those of all.
std::string help_of(const CLI::App& app, std::span<const std::string> words, const auto& targets) {
  std::string text = app.help();
  const std::vector<CLI::App*> commands = app.get_subcommands();
  if (!commands.empty() && commands.front()->get_option_no_throw("TARGET") != nullptr) {
    const auto is_named = [&](const auto& target) { return std::ranges::count(words, target.name) > 0; };
    const bool is_layer = std::ranges::count(words, targets::kLayerTarget) > 0;
    const bool lists_all = !is_layer && std::ranges::none_of(targets, is_named);
    for (const auto& target : targets) {
      if (lists_all || is_named(target)) text += flag_help(target.name, target.flags);
    }
    if (lists_all || is_layer) text += flag_help(targets::kLayerTarget, targets::kLayerFlags);
    if (lists_all) text += flag_help("A spec or a .py file", kSpecFlags);
  }
  return text + "Exit status: 0 done; 1 a wrong result or no valid tiling; 2 bad input; 3 skipped for lack of a GPU.\n";
}

}  // namespace

Arguments parse_arguments(std::span<const std::string> words, std::span<const targets::Target> targets) {
  Arguments arguments;
  if (const auto dashes = std::ranges::find(words, "--"); dashes != words.end() && words.front() == "explain") {
    arguments.operands.assign(std::next(dashes), words.end());
    words = {words.begin(), dashes};
  }
  CLI::App app("Plan, check, tune and explain GPU kernels against the roofline.", "ridgeline");
  app.set_version_flag("--version", "ridgeline " RIDGELINE_VERSION "\n");
  app.require_subcommand(0, 1)->allow_extras();
  for (const Usage& usage : kUsages) {
    CLI::App* command = app.add_subcommand(std::string(usage.name), std::string(usage.summary));
    command->callback([&arguments, &usage] { arguments.command = usage.command; });
    add_flags(*command, usage.flags, "Options", arguments.options);
    if (usage.command == Command::scaffold) {
      command->add_option("NAME", arguments.target, "Of NAME.toml and NAME.cu, or of NAME.py")->type_name("");
    } else if (usage.command == Command::compare) {
      command->add_option("FILES", arguments.operands, "BEFORE.json AFTER.json")->type_name("");
    } else if (usage.command != Command::devices) {
      const char* const others = usage.command == Command::explain
                                     ? "; or Nsight Compute's CSV, text or report; or PyTorch's trace; or -- COMMAND..."
                                     : "";
      command->add_option("TARGET", arguments.target, target_names(targets) + others)->type_name("");
      for (const targets::Target& target : targets) {
        add_flags(*command, target.flags, "", arguments.problem);
      }
      add_flags(*command, targets::kLayerFlags, "", arguments.problem);
      add_flags(*command, kSpecFlags, "", arguments.problem);
    }
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return {.command = Command::help, .help = help_of(app, words, targets), .target = {}, .options = {}, .problem = {}};
  } catch (const CLI::CallForVersion& version) {
    return {.command = Command::help, .help = version.what(), .target = {}, .options = {}, .problem = {}};
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) + ". See --help.");
  }
  if (const std::vector<std::string> unknown = app.remaining(true); !unknown.empty()) {
    const std::string_view kind = arguments.command == Command::help ? "a command" : "expected here";
    throw InputError(base::in_quotes(unknown.front()) + " is not " + std::string(kind) + ". See --help.");
  }
  if (arguments.command == Command::help) {
    throw InputError("give a command: plan, check, run, tune, explain, compare, devices or new. See --help.");
  }
  return arguments;
}

std::string target_names(std::span<const targets::Target> targets) {
  std::string names;
  for (const targets::Target& target : targets) {
    names.append(names.empty() ? "" : ", ").append(target.name);
  }
  return names + ", layer, a .toml spec, a T1 .json or a .py file";
}

}  // namespace ridgeline::cli
