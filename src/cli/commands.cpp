#include "cli/commands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <limits>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/arguments.hpp"
#include "cli/diversion.hpp"
#include "cli/outputs.hpp"
#include "cli/python.hpp"
#include "cli/scaffold.hpp"
#include "explain/recording.hpp"
#include "gpu/device.hpp"
#include "measure/sanitizer.hpp"
#include "report/explain.hpp"
#include "report/report.hpp"
#include "report/timeline.hpp"
#include "ridgeline/error.hpp"
#include "spec/shrinking.hpp"
#include "spec/spec_op.hpp"

namespace ridgeline::cli {
namespace {

using workbench::Status;

constexpr int kDone = 0;
constexpr int kFailed = 1;
constexpr int kBadInput = 2;
constexpr int kSkipped = 3;

constexpr std::int32_t kMaxInteger = std::numeric_limits<std::int32_t>::max();
constexpr int kDefaultTimeLimitSeconds = 30;
constexpr int kMaxTimeLimitSeconds = 86'400;

void log(const std::string& line) { std::fputs((line + '\n').c_str(), stderr); }

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output.");
  }
}

int exit_status(Status status) {
  if (status == Status::skipped) {
    return kSkipped;
  }
  return status == Status::ok ? kDone : kFailed;
}

template <class Result>
int finish(const Arguments& arguments, const Result& result, Status status) {
  print(arguments.options.contains("--json") ? report::to_json(result) : report::to_text(result));
  return exit_status(status);
}

/// The files come first, so that a closed pipe on standard output cannot cost them.
template <class Result>
int finish(const Arguments& arguments, Outputs& outputs, const Result& result, Status status) {
  if (!outputs.empty()) outputs.write(report::to_record(result));
  if (outputs.takes_standard_output()) {
    std::fputs(report::to_text(result).c_str(), stderr);
  } else {
    finish(arguments, result, status);
  }
  return outputs.failed() ? kFailed : exit_status(status);
}

void allow_problem_flags(const Arguments& arguments, std::span<const targets::Flag> flags) {
  for (const auto& [name, value] : arguments.problem) {
    if (std::ranges::find(flags, name, &targets::Flag::name) == flags.end()) {
      throw InputError(fmt::format("{} takes no {}. See --help.", arguments.target, name));
    }
  }
}

/// What a command is carried out with.
struct Context {
  std::span<const std::string> words;
  std::span<const targets::Target> targets;
  const Host& host;
};

std::unique_ptr<plan::Op> make_op(const Arguments& arguments, const Context& context) {
  const auto targets = context.targets;
  if (is_python_file(arguments.target)) {
    allow_problem_flags(arguments, kSpecFlags);
    return context.host.read_python(arguments);
  }
  if (spec::is_spec_file(arguments.target)) {
    allow_problem_flags(arguments, kSpecFlags);
    return spec::make_op(
        spec::read_spec(arguments.target, arguments.problem.empty() ? "" : arguments.problem.at("--set")));
  }
  const auto target = std::ranges::find(targets, arguments.target, &targets::Target::name);
  if (target == targets.end()) {
    throw InputError(fmt::format("TARGET is {}; give one of {}.",
                                 arguments.target.empty() ? "missing" : base::in_quotes(arguments.target),
                                 target_names(targets)));
  }
  allow_problem_flags(arguments, target->flags);
  return target->make(arguments.problem);
}

tune::SearchOptions search_options(const targets::FlagValues& flags) {
  tune::SearchOptions options;
  if (const auto budget = targets::integer_flag(flags, "--budget", 1, kMaxInteger)) {
    options.budget = static_cast<std::size_t>(*budget);
  }
  if (const auto seed = flags.find("--seed"); seed != flags.end()) {
    options.seed = static_cast<std::uint64_t>(
        targets::parse_integer(seed->first, seed->second, 0, std::numeric_limits<std::int64_t>::max()));
  }
  return options;
}

arch::Card card_to_plan_for(const Arguments& arguments, const plan::Op& op) {
  const auto device = arguments.options.find("--device");
  return device == arguments.options.end() ? workbench::choose_device(op).card : arch::find_card(device->second);
}

int plan_command(const Arguments& arguments, const plan::Op& op) {
  const auto result = workbench::plan_op(op, card_to_plan_for(arguments, op),
                                         {.compile_all = arguments.options.contains("--all")}, log);
  return finish(arguments, result, result.status);
}

workbench::RunOptions run_options(const targets::FlagValues& flags) {
  workbench::RunOptions options{.check = !flags.contains("--no-check")};
  if (const auto tiling = flags.find("--tiling"); tiling != flags.end()) {
    options.changes = plan::Tiling::parse(tiling->second);
  }
  return options;
}

int run_command(const Arguments& arguments, Outputs& outputs, const plan::Op& op) {
  workbench::RunOptions options = run_options(arguments.options);
  options.times_reference = true;
  const auto result = diverted([&] { return workbench::run_op(op, options, log); });
  return finish(arguments, outputs, result, result.status);
}

int layer_command(const Arguments& arguments) {
  constexpr std::string_view kWayOut = "Use the target of one part, which `plan layer` lists.";
  if (arguments.command == Command::check || arguments.command == Command::tune)
    throw InputError(fmt::format("layer takes only plan, run and explain. {}", kWayOut));
  for (const auto& [flag, value] : arguments.options) {
    if (flag != "--json" && flag != "--device" && flag != "--no-check")
      throw InputError(fmt::format("layer takes no {}. {}", flag, kWayOut));
  }
  if (!arguments.operands.empty()) throw InputError("explain takes one of TARGET, PROFILE and -- COMMAND. See --help.");
  allow_problem_flags(arguments, targets::kLayerFlags);
  const targets::Layer layer = targets::make_layer(arguments.problem);
  const workbench::LayerResult result =
      arguments.command == Command::plan
          ? workbench::plan_layer(layer, card_to_plan_for(arguments, *layer.parts.front().op))
          : workbench::run_layer(layer, run_options(arguments.options), arguments.command == Command::explain, log);
  return finish(arguments, result, result.status);
}

/// Without a problem's flags, the target's own problem would take the emulator hours.
std::unique_ptr<plan::Op> make_small_op(const Arguments& arguments, const Context& context) {
  const auto targets = context.targets;
  Arguments small = arguments;
  const auto target = std::ranges::find(targets, arguments.target, &targets::Target::name);
  if (!arguments.problem.empty()) return make_op(arguments, context);
  if (target != targets.end() && !target->small_problems.empty()) {
    small.problem = target->small_problems.front();
  } else if (spec::is_spec_file(arguments.target)) {
    if (const std::string sizes = spec::small_sizes(arguments.target); !sizes.empty()) {
      log(fmt::format("shrunk to {}; --set gives other sizes", sizes));
      small.problem["--set"] = sizes;
    }
  }
  return make_op(small, context);
}

int check_command(const Arguments& arguments, const Context& context) {
  const targets::FlagValues& flags = arguments.options;
  workbench::CheckOptions options{.changes = run_options(flags).changes};
  options.schedules = targets::integer_flag(flags, "--schedules", 1, kMaxInteger).value_or(options.schedules);
  if (const auto seconds = targets::integer_flag(flags, "--time-limit", 1, kMaxTimeLimitSeconds))
    options.time_limit = std::chrono::seconds(*seconds);
  workbench::load_emulator();
  const auto result = diverted([&] { return workbench::check_op(*make_small_op(arguments, context), options, log); });
  return finish(arguments, result, result.status);
}

/// `command` with the same arguments as this program, and one flag more.
std::vector<std::string> again(std::vector<std::string> command, const Context& context, const std::string& flag) {
  std::ranges::copy_if(context.words, std::back_inserter(command),
                       [](const std::string& word) { return word != "--"; });
  command.push_back(flag);
  return command;
}

workbench::TuneOptions tune_options(const targets::FlagValues& flags, const Context& context) {
  workbench::TuneOptions options{
      .search = search_options(flags),
      .journals = flags.contains("--fresh") ? "" : base::cache_folder() / "measurements",
      .time_limit = std::chrono::seconds(
          targets::integer_flag(flags, "--time-limit", 1, kMaxTimeLimitSeconds).value_or(kDefaultTimeLimitSeconds))};
  if (flags.contains("--sanitize")) {
    // To compute-sanitizer, /proc/self/exe is itself.
    const std::vector<std::string> program =
        context.host.read_python ? context.host.program : std::vector{base::loaded_binary().string()};
    options.sanitize = measure::Sanitizer(again(program, context, "--sanitized"));
  }
  return options;
}

int tune_command(const Arguments& arguments, Outputs& outputs, const plan::Op& op, const Context& context) {
  const targets::FlagValues& flags = arguments.options;
  if (flags.contains("--worker")) {
    measure::serve_trials(op);
    return kDone;
  }
  if (flags.contains("--sanitized")) {
    measure::run_sanitized(op, plan::Tiling::parse(flags.at("--sanitized")));
    return kDone;
  }
  const workbench::TuneOptions options = tune_options(flags, context);
  const workbench::DeviceChoice where = workbench::choose_device(op);
  const std::filesystem::path lock =
      where.status == Status::ok ? base::cache_folder() / "locks" / gpu::devices().front().pci_bus_id : "";
  const auto trials =
      measure::isolated_trials(again(context.host.program, context, "--worker"), options.time_limit, lock);
  const auto result =
      diverted([&] { return workbench::tune_op(op, where, options, *trials, plan::Store::shared(), log); });
  if (outputs.wants("--results") && !result.trials.empty()) outputs.write("--results", report::to_t4(result));
  if (outputs.wants("--export") && result.status == Status::ok) outputs.write("--export", report::to_header(result));
  return finish(arguments, outputs, result, result.status);
}

std::string for_a_shell(std::string_view word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string_view("'\\''") : std::string_view(&letter, 1);
  return quoted + "'";
}

int new_command(const Arguments& arguments) {
  targets::FlagValues flags = arguments.options;
  const bool has_source = flags.contains("--from");
  const bool has_language = flags.contains("--language");
  if (has_source && has_language) throw InputError("--from takes CUDA, so it takes no --language.");
  if (!has_source && flags.size() > flags.count("--json") + flags.count("--language"))
    throw InputError("--kernel, --function, --include, --define and --device need --from FILE.cu.");
  const auto list = [&](const char* flag) {
    std::vector<std::string> values;
    for (std::string_view rest = flags[flag]; !rest.empty();) values.emplace_back(base::take_until(rest, ','));
    return values;
  };
  const bool is_host_function = flags.contains("--function");
  if (is_host_function && flags.contains("--kernel")) throw InputError("give one of --kernel and --function.");
  const arch::Card card = arch::find_card(flags.contains("--device") ? flags["--device"] : "h100");
  const spec::Origin origin{flags["--from"],  list("--include"),
                            list("--define"), flags[is_host_function ? "--function" : "--kernel"],
                            is_host_function, card.architecture};
  const std::string spec = has_source ? write_skeleton(arguments.target, origin)
                                      : write_scaffold(arguments.target, has_language ? flags["--language"] : "cuda");
  if (flags.contains("--json")) {
    print(report::new_spec_json(spec));
  } else if (has_source) {
    print(fmt::format("Wrote {}. Correct the guesses that its comments mark, and then: ridgeline check {}\n", spec,
                      for_a_shell(spec)));
  } else {
    print(fmt::format("Wrote {}{}. Next: ridgeline tune {}\n", spec, is_python_file(spec) ? "" : " and its kernel",
                      for_a_shell(spec)));
  }
  return kDone;
}

int replay_command(const Arguments& arguments, const Outputs& outputs) {
  if (!arguments.target.empty() || !arguments.problem.empty()) {
    throw InputError("--replay searches a file, so it takes no target and no problem.");
  }
  if (!outputs.empty())
    throw InputError("--replay measures nothing, so it takes no --log, --report, --results or --export.");
  const auto result = workbench::replay(arguments.options.at("--replay"), search_options(arguments.options));
  return finish(arguments, result, result.best ? Status::ok : Status::no_tiling);
}

int explain_op_command(const Arguments& arguments, Outputs& outputs, const plan::Op& op, const Context& context) {
  if (arguments.options.contains("--worker")) {
    workbench::serve_stalls(op);
    return kDone;
  }
  const bool wants_timeline = outputs.wants("--perfetto");
  const auto result = diverted([&] {
    return workbench::explain_op(
        op, {run_options(arguments.options), again(context.host.program, context, "--worker"), wants_timeline}, log);
  });
  if (!result.timeline.empty()) {
    outputs.write("--perfetto", report::to_perfetto(result.timeline));
    if (!outputs.failed()) log(fmt::format("ui.perfetto.dev opens the trace in {}", outputs.path("--perfetto")));
  }
  if (outputs.wants("--counters")) {
    if (result.counted) {
      outputs.write("--counters", explain::to_recording(result.kernels));
    } else {
      log(fmt::format("warning: there are no counters, so {} is not written", outputs.path("--counters")));
    }
  }
  return finish(arguments, outputs, result, result.run.status);
}

int explain_command(const Arguments& arguments, Outputs& outputs, const Context& context) {
  const auto targets = context.targets;
  const auto remedy = arguments.options.find("--remedy");
  const std::string& name = arguments.target;
  targets::FlagValues for_a_target = arguments.problem;
  for (const char* flag : {"--tiling", "--no-check", "--timeline", "--perfetto", "--counters"}) {
    if (arguments.options.contains(flag)) for_a_target[flag];
  }
  const bool has_problem = !for_a_target.empty();
  const auto filter = arguments.options.find("--kernel");
  const std::string kernels = filter == arguments.options.end() ? "" : filter->second;
  if (!kernels.empty() && arguments.operands.empty()) throw InputError("--kernel is for -- COMMAND.");
  if (remedy != arguments.options.end()) {
    if (!name.empty() || !arguments.operands.empty() || has_problem || !outputs.empty()) {
      throw InputError("--remedy prints a page, so it takes no target, profile, command, --log or --report.");
    }
    return finish(arguments, explain::parse_remedy(remedy->second), Status::ok);
  }
  if (name.empty() == arguments.operands.empty())
    throw InputError("explain takes one of TARGET, PROFILE and -- COMMAND. See --help.");
  // A bare word that is no file is most likely a target's name, right or wrong.
  std::error_code ignored;
  const bool is_word = !name.empty() && name.find_first_of("./") == std::string::npos;
  if (const auto traced =
          has_problem || arguments.options.contains("--worker") ? std::nullopt : workbench::explain_trace(name))
    return finish(arguments, outputs, *traced, Status::ok);
  if (spec::is_spec_file(name) || is_python_file(name) ||
      std::ranges::find(targets, name, &targets::Target::name) != targets.end() ||
      (is_word && !std::filesystem::exists(name, ignored))) {
    return explain_op_command(arguments, outputs, *make_op(arguments, context), context);
  }
  if (has_problem) {
    throw InputError(
        fmt::format("{} is for a TARGET; a profile or a command takes none.", for_a_target.begin()->first));
  }
  return finish(
      arguments, outputs,
      name.empty() ? workbench::explain_command(arguments.operands, kernels, log) : workbench::explain_file(name),
      Status::ok);
}

int devices_command(const Arguments& arguments) {
  if (!arguments.options.contains("--probe")) return finish(arguments, workbench::list_devices(), Status::ok);
  const auto result = workbench::probe_devices(log);
  return finish(arguments, result, result.devices.empty() ? Status::skipped : Status::ok);
}

int compare_command(const Arguments& arguments) {
  if (arguments.operands.size() != 2) throw InputError("compare takes two files, BEFORE.json and AFTER.json.");
  constexpr double kPercent = 100;
  const auto limit = targets::integer_flag(arguments.options, "--max-slowdown", 0, kMaxInteger);
  const workbench::Comparison result = workbench::compare_files(arguments.operands[0], arguments.operands[1]);
  Status status = Status::ok;
  for (const workbench::Difference& difference : result.differences) {
    if (!limit || !is_regression(difference, *limit / kPercent)) continue;
    log(fmt::format("ridgeline: {} {}.", base::in_quotes(difference.name),
                    difference.after_us ? fmt::format("is more than {}% slower", *limit) : "has no time"));
    status = Status::wrong;
  }
  return finish(arguments, result, status);
}

int dispatch(const Context& context) {
  const Arguments arguments = parse_arguments(context.words, context.targets);
  if (is_python_file(arguments.target) && arguments.command != Command::scaffold && !context.host.read_python)
    become_python(context.words);
  if (arguments.target == targets::kLayerTarget && arguments.command != Command::scaffold)
    return layer_command(arguments);
  Outputs outputs(arguments);
  switch (arguments.command) {
    case Command::plan:
      return plan_command(arguments, *make_op(arguments, context));
    case Command::check:
      return check_command(arguments, context);
    case Command::run:
      return run_command(arguments, outputs, *make_op(arguments, context));
    case Command::tune:
      return arguments.options.contains("--replay")
                 ? replay_command(arguments, outputs)
                 : tune_command(arguments, outputs, *make_op(arguments, context), context);
    case Command::explain:
      return explain_command(arguments, outputs, context);
    case Command::compare:
      return compare_command(arguments);
    case Command::devices:
      return devices_command(arguments);
    case Command::scaffold:
      return new_command(arguments);
    case Command::help:
      break;
  }
  print(arguments.help);
  return kDone;
}

int fail(std::span<const std::string> words, const std::exception& error, int status) {
  std::string message = error.what();
  std::ranges::replace(message, '\n', ' ');
  log("ridgeline: " + message);
  if (std::ranges::find(words, "--json") < std::ranges::find(words, "--")) {
    std::fputs(report::error_json(message).c_str(), stdout);
  }
  return status;
}

}  // namespace

int execute(std::span<const std::string> words, std::span<const targets::Target> targets, const Host& host) {
  try {
    return dispatch({words, targets, host});
  } catch (const InputError& error) {
    return fail(words, error, kBadInput);
  } catch (const NoDeviceError& error) {
    return fail(words, error, kSkipped);
  } catch (const std::exception& error) {
    return fail(words, error, kFailed);
  }
}

}  // namespace ridgeline::cli
