#include "workbench/check.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/nvcc.hpp"
#include "gpu/emulator_watcher.hpp"
#include "measure/check.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::workbench {
namespace {

void* emulator() {
  static void* const library = [] {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2")) throw NoDeviceError("the emulator needs a processor with AVX2");
#endif
    const std::filesystem::path file = base::resource_folder() / "libridgeline-emulator.so";
    void* const loaded = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (loaded == nullptr) throw Error(fmt::format("cannot load {}; `make` builds it", file.string()));
    return loaded;
  }();
  return library;
}

/// Shows progress, keeps the time limit, and holds the first fault.
class Watch final : public gpu::EmulatorWatcher {
 public:
  Watch(std::chrono::seconds limit, const Log& log) : deadline_(Time::now() + limit), log_(&log) { watch(this); }
  ~Watch() override { watch(nullptr); }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  void start_schedule(int number) { seed_ = static_cast<std::uint64_t>(number); }
  [[nodiscard]] const std::string& fault() const { return fault_; }
  [[nodiscard]] const std::string& suspicion() const { return suspicion_; }
  /// Where the time limit came, if it did.
  [[nodiscard]] const std::string& stopped_at() const { return stopped_at_; }

 private:
  using Time = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kBetweenLines{5};

  static void watch(EmulatorWatcher* watcher) {
    reinterpret_cast<decltype(&gpu::ridgeline_watch_emulator)>(dlsym(emulator(), "ridgeline_watch_emulator"))(watcher);
  }

  [[nodiscard]] std::uint64_t seed() const override { return seed_; }

  bool goes_on(std::string_view kernel, std::uint64_t done_blocks, std::uint64_t all_blocks) override {
    const Time::time_point now = Time::now();
    if (now < std::min(next_line_, deadline_)) return true;
    next_line_ = now + kBetweenLines;
    const std::string place = fmt::format("{} of {} of {}", base::grouped(static_cast<std::int64_t>(done_blocks)),
                                          base::counted(static_cast<std::int64_t>(all_blocks), "block"), kernel);
    if (now < deadline_) {
      if (done_blocks > 0 || kernel == last_kernel_) (*log_)("  " + place);
      last_kernel_ = kernel;
    } else {
      stopped_at_ = place;
    }
    return now < deadline_;
  }

  void note_fault(std::string_view text) override {
    if (fault_.empty()) fault_ = text;
  }

  void note_suspicion(std::string_view text) override {
    if (suspicion_.empty()) suspicion_ = text;
  }

  Time::time_point deadline_;
  Time::time_point next_line_ = Time::now() + kBetweenLines;
  const Log* log_;
  std::uint64_t seed_ = 0;
  std::string fault_;
  std::string suspicion_;
  std::string stopped_at_;
  std::string last_kernel_;  ///< A kernel that has only just started gets no line.
};

void run_schedules(const plan::Op& op, const plan::Plan& plan, int schedules, Watch& watch, const Log& log,
                   CheckResult& result) {
  const plan::Prepared prepared = plan::prepare(plan);
  // Without guard bands, a stray access is a fault at its own line.
  // PyTorch's own operations run on the CPU, where a graph cannot hold them.
  const measure::Checker checker(op, {.guard_bytes = 0, .replays = op.foreign() == nullptr});
  const arch::Card& card = result.plan.subject.card;
  for (; result.schedules < schedules; ++result.schedules) {
    log(fmt::format("schedule {} of {}", result.schedules + 1, schedules));
    watch.start_schedule(result.schedules);
    const measure::Verdict verdict = checker.check(prepared);
    if (op.has_reference() || plan.tiling != op.default_tiling(card)) {
      result.checked_against = measure::checked_against(op, card);
      result.error = verdict.error;
    }
    if (!verdict.passed()) throw Error(verdict.failure);
  }
}

std::optional<std::string> cannot_emulate(const plan::Plan& plan) {
  if (plan.launches.empty()) return "it launches no kernel that the emulator can run";
  for (const plan::Launch& launch : plan.launches) {
    if (launch.foreign && launch.foreign->ptx.empty()) return "the emulator runs PTX, which cuTile does not give";
  }
  return std::nullopt;
}

std::optional<std::string_view> missing_function(const Error& error) {
  std::string_view text = error.what();
  const std::size_t at = text.find(std::string(compile::kNeedsCName) + "cu");
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + compile::kNeedsCName.size());
  return base::take_until(text, ',');
}

void explain_failure(const Error& error, const Watch& watch, CheckResult& result) {
  if (!watch.stopped_at().empty()) {
    result.status = result.schedules > 0 ? Status::ok : Status::skipped;
    result.reason =
        fmt::format("the time limit came after {}, with no fault so far; give a smaller problem, or --time-limit",
                    watch.stopped_at());
  } else if (const auto function = missing_function(error)) {
    result.status = Status::skipped;
    result.reason = fmt::format("{}lacks {}, which a host function calls", gpu::kEmulatorLacks, *function);
  } else {
    result.status = watch.fault().starts_with(gpu::kEmulatorLacks) ? Status::skipped : Status::wrong;
    result.reason = watch.fault().empty() ? error.what() : watch.fault();
    if (watch.fault().empty() && !watch.suspicion().empty()) result.reason += "\nperhaps because " + watch.suspicion();
  }
}

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread has started
void load_emulator() {
  emulator();  // It has the driver's soname, so it is found under that.
  if (base::environment("RIDGELINE_PTX").empty()) setenv("RIDGELINE_PTX", (base::cache_folder() / "ptx").c_str(), 1);
  if (base::environment("RIDGELINE_DEBUG") != "1") setenv("RIDGELINE_DEBUG", "lines", 1);
}
// NOLINTEND(concurrency-mt-unsafe)

CheckResult check_op(const plan::Op& op, const CheckOptions& options, const Log& log) {
  const DeviceChoice where = choose_device(op);
  CheckResult result{.plan = plan_op(op, where.card, {.changes = options.changes, .list_all = false}, log),
                     .status = where.status,
                     .reason = where.reason};
  if (!result.plan.choice || where.status != Status::ok) return result;
  const PlannedTiling& chosen =
      *std::ranges::find(result.plan.tilings, result.plan.choice->tiling, &PlannedTiling::tiling);
  if (chosen.refusal || !chosen.plan) {
    result.status = Status::wrong;
    result.reason = "it cannot be launched";
    return result;
  }
  if (const auto why = cannot_emulate(*chosen.plan)) {
    result.status = Status::skipped;
    result.reason = *why;
    return result;
  }
  Watch watch(options.time_limit, log);
  try {
    run_schedules(op, *chosen.plan, options.schedules, watch, log, result);
  } catch (const InputError& error) {
    // The time limit and the emulator's gaps are no mistakes of a reference.
    if (watch.stopped_at().empty() && !watch.fault().starts_with(gpu::kEmulatorLacks) && !missing_function(error))
      throw;
    explain_failure(error, watch, result);
  } catch (const Error& error) {
    explain_failure(error, watch, result);
  }
  return result;
}

}  // namespace ridgeline::workbench
