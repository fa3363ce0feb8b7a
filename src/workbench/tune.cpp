#include "workbench/tune.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>

#include "base/files.hpp"
#include "base/text.hpp"
#include "measure/check.hpp"
#include "measure/timing.hpp"
#include "measure/worker.hpp"
#include "workbench/candidates.hpp"
#include "workbench/kernels.hpp"

namespace ridgeline::workbench {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr int kSearchRounds = 3;
/// A tiling whose first round is this many times slower than the best gets no more rounds.
constexpr double kSlowFactor = 1.5;
constexpr std::size_t kFinalists = 4;
constexpr std::uint64_t kFreshInputs = 3;
/// This many are queued, so that one slow compiler does not leave the other cores idle.
constexpr std::size_t kTilingsAheadPerJob = 4;
/// A smaller gain over the default is within the noise of the timing.
constexpr double kLeastSpeedup = 1.005;

/// Runs `action` unless the trial has failed already, and records what it throws as the trial's failure.
template <class Action>
void record_failure(Trial& trial, const Action& action) {
  const auto fail = [&](TrialStatus status, const Error& error) { trial = {trial.tiling, status, error.what()}; };
  try {
    if (trial.status == TrialStatus::timed) action();
  } catch (const measure::ReferenceError&) {
    throw;
  } catch (const measure::WrongResultError& error) {
    fail(TrialStatus::wrong, error);
  } catch (const measure::TimeLimitError& error) {
    fail(TrialStatus::too_slow, error);
  } catch (const measure::FaultError& error) {
    fail(TrialStatus::faulted, error);
  } catch (const Error& error) {
    fail(TrialStatus::faulted, error);
    trial.is_repeatable = false;
  }
}

bool passed(const Trial& trial) { return trial.status == TrialStatus::timed; }

std::vector<plan::Tiling> take_finalists(std::vector<plan::Tiling>& waiting) {
  const auto end = waiting.begin() + static_cast<std::ptrdiff_t>(std::min(kFinalists, waiting.size()));
  std::vector<plan::Tiling> contestants(waiting.begin(), end);
  waiting.erase(waiting.begin(), end);
  return contestants;
}

/// There is no reference, and the default tiling has failed, so nothing can be checked.
class NoBaselineError : public std::exception {};

class Tuner {
 public:
  Tuner(const plan::Op& op, const arch::Card& card, const TuneOptions& options, measure::Trials& trials, const Log& log)
      : op_(op), card_(card), options_(options), trials_(trials), log_(log), kernels_(op, card) {}

  /// Fills the result's trials, and returns the tilings that passed, fastest first. Throws a NoBaselineError.
  std::vector<plan::Tiling> explore(const Candidates& candidates, TuneResult& result) {
    const std::size_t total = std::min(options_.search.budget, candidates.size());
    open_journal(result);
    announce_compiling(candidates[0]);

    const auto evaluate = [&](std::span<const std::size_t> queue) -> std::optional<double> {
      const plan::Tiling tiling = candidates[queue.front()];
      const std::string key = journal_ ? kernels_.key_of(tiling) : "";
      const std::optional<Trial> known = journal_ ? journal_->find(key, tiling) : std::nullopt;
      const bool is_settled = known && !known->needs_check;
      if (!is_settled) compile_ahead(candidates, queue.first(std::min(queue.size(), total - result.trials.size())));
      const Trial& trial = result.trials.emplace_back(is_settled ? *known : attempt(tiling, known));
      // A source that was edited meanwhile would leave a new time under the old key.
      if (journal_ && !is_settled && key == kernels_.key_of(tiling)) journal_->add(key, trial);
      result.resumed += known ? 1 : 0;
      log_(fmt::format("[{}/{}] {}  {}{}", result.trials.size(), total, tiling.to_string(),
                       passed(trial) ? fmt::format("{:.2f} us", trial.score_us()) : trial.failure,
                       known ? " (measured before)" : ""));
      if (!passed(trial) && queue.front() == 0 && !op_.has_reference()) throw NoBaselineError();
      if (!passed(trial)) return std::nullopt;
      best_us_ = std::min(best_us_, trial.score_us());
      return trial.score_us();
    };
    std::vector<plan::Tiling> fastest;
    for (const std::size_t point : tune::ranking(tune::search(candidates.space(), options_.search, evaluate, 0))) {
      fastest.push_back(candidates[point]);
    }
    kernels_.stop_compiling();
    return fastest;
  }

  /// Checks the tilings on several fresh inputs, then times those that pass in turns. The winner comes first, and
  /// failures last.
  std::vector<Trial> decide(std::span<const plan::Tiling> tilings) {
    log_("checking the finalists on fresh inputs, and timing them in turns");
    kernels_.expect(tilings);
    std::vector<Trial> finalists;
    for (const plan::Tiling& tiling : tilings) finalists.push_back(kernels_.build(tiling));
    for (std::uint64_t fresh = 1; fresh <= kFreshInputs && std::ranges::any_of(finalists, passed); ++fresh) {
      trials_.open(options_.search.seed + fresh);
      for (Trial& trial : finalists) record_failure(trial, [&] { trials_.check(trial.tiling); });
    }
    time_in_turns({finalists.begin(), std::stable_partition(finalists.begin(), finalists.end(), passed)});
    for (Trial& trial : finalists) {
      record_failure(trial, [&] { sanitize(trial.tiling); });
      if (passed(trial)) break;
    }
    std::stable_partition(finalists.begin(), finalists.end(), passed);
    return finalists;
  }

  [[nodiscard]] const Kernels& kernels() const { return kernels_; }

  /// The winner's file, or nothing if it cannot be written.
  [[nodiscard]] std::string save(const plan::Tiling& tiling, const std::string& problem_class,
                                 plan::Store& store) const {
    try {
      return kernels_.save(tiling, problem_class, store);
    } catch (const Error& error) {
      log_(fmt::format("warning: the winner is not stored: {}", error.what()));
      return {};
    }
  }

 private:
  void announce_compiling(const plan::Tiling& tiling) const {
    if (op_.foreign() == nullptr && op_.plan(tiling, card_).launches.empty()) return;
    log_(fmt::format("compiling on {}, ahead of the GPU",
                     base::counted(static_cast<std::int64_t>(compile::job_count()), "core")));
  }

  /// Starts to compile the front of the queue, so that the cores work while the GPU measures.
  void compile_ahead(const Candidates& candidates, std::span<const std::size_t> queue) {
    const std::size_t count = kTilingsAheadPerJob * compile::job_count();
    std::vector<plan::Tiling> next;
    for (const std::size_t point : queue) {
      if (next.size() == count) break;
      if (plan::Tiling tiling = candidates[point]; !was_measured(point, tiling)) next.push_back(std::move(tiling));
    }
    kernels_.expect(next);
  }

  /// The trial of an earlier search, if any. Answers are cached, since computing a key reads all the source.
  bool was_measured(std::size_t point, const plan::Tiling& tiling) {
    if (!journal_ || journal_->empty()) return false;
    const auto [answer, is_new] = were_measured_.try_emplace(point);
    if (is_new) {
      const std::optional<Trial> known = journal_->find(kernels_.key_of(tiling), tiling);
      answer->second = known && !known->needs_check;
    }
    return answer->second;
  }

  void require_above_floor(const Trial& trial) const {
    const auto refusal = measure::floor_refusal(trial.times_us.front(), op_.least_work(), card_);
    if (refusal) throw measure::WrongResultError(*refusal);
  }

  /// A tiling that was timed before is only checked.
  Trial attempt(const plan::Tiling& tiling, const std::optional<Trial>& known) {
    Trial trial = kernels_.build(tiling);
    record_failure(trial, [&] {
      trials_.check(tiling);
      trial.times_us = known ? known->times_us : trials_.time({&tiling, 1}, 1).front();
      if (!known && trial.score_us() <= kSlowFactor * best_us_)
        trial.times_us = trials_.time({&tiling, 1}, kSearchRounds).front();
      require_above_floor(trial);
    });
    return trial;
  }

  /// Times the contestants in turns, and sorts it. If one of them faults, each is timed alone to find out which.
  void time_in_turns(std::span<Trial> contestants) {
    std::vector<plan::Tiling> tilings(contestants.size());
    std::ranges::transform(contestants, tilings.begin(), &Trial::tiling);
    try {
      const std::vector<std::vector<double>> times = trials_.time(tilings, measure::kRounds);
      for (std::size_t index = 0; index < contestants.size(); ++index) contestants[index].times_us = times[index];
    } catch (const Error&) {
      for (Trial& trial : contestants)
        record_failure(trial, [&] { trial.times_us = trials_.time({&trial.tiling, 1}, measure::kRounds).front(); });
    }
    for (Trial& trial : contestants) record_failure(trial, [&] { require_above_floor(trial); });
    std::ranges::stable_sort(contestants, {}, [usual = op_.default_tiling(card_)](const Trial& trial) {
      return passed(trial) ? trial.score_us() / (trial.tiling == usual ? kLeastSpeedup : 1) : kNever;
    });
  }

  void sanitize(const plan::Tiling& tiling) const {
    if (!options_.sanitize) return;
    const std::optional<std::string> complaint = options_.sanitize(tiling);
    log_(fmt::format("{} {} compute-sanitizer", tiling.to_string(), complaint ? "fails under" : "passes"));
    if (complaint) throw measure::WrongResultError(*complaint);
  }

  void open_journal(const TuneResult& result) {
    if (options_.journals.empty()) return;
    const std::string name =
        base::digest(fmt::format("{} {} {} {} {} {}", RIDGELINE_VERSION, card_.full_name, card_.sm_count, op_.name(),
                                 result.problem_class, fmt::join(result.problems, ";")));
    journal_.emplace(options_.journals / (name + ".log"), options_.time_limit, result.checked_against);
  }

  const plan::Op& op_;
  const arch::Card& card_;
  const TuneOptions& options_;
  measure::Trials& trials_;
  const Log& log_;
  Kernels kernels_;
  std::optional<Journal> journal_;
  std::map<std::size_t, bool> were_measured_;
  double best_us_ = kNever;
};

}  // namespace

TuneResult tune_op(const plan::Op& op, const DeviceChoice& where, const TuneOptions& options, measure::Trials& trials,
                   plan::Store& store, const Log& log) {
  TuneResult result{.subject = subject_of(op, where.card), .status = where.status, .reason = where.reason};
  if (where.status != Status::ok) {
    return result;
  }
  const Candidates candidates(op, where.card);
  result.valid_tilings = candidates.size();
  result.default_tiling = candidates[0];
  result.checked_against = measure::checked_against(op, where.card);
  result.problem_class = op.problem_class();
  result.problems = trials.open(options.search.seed);
  log(fmt::format("tuning on: {}", fmt::join(result.problems, "; ")));

  Tuner tuner(op, where.card, options, trials, log);
  std::vector<plan::Tiling> waiting;
  try {
    waiting = tuner.explore(candidates, result);
  } catch (const NoBaselineError&) {
    result.status = Status::wrong;
    result.reason = fmt::format(
        "there is no reference, and the {} cannot stand in for one: {}. Give a reference, or another default",
        result.checked_against, result.trials.back().failure);
    return result;
  }
  std::vector<plan::Tiling> contestants = take_finalists(waiting);
  // The default and the stored winner are always finalists, so that a short search never makes things worse.
  for (const auto& incumbent :
       {std::optional(result.default_tiling), tuned_tiling(op, where.card, store, log, /*will_check=*/true)}) {
    const auto failed = [&](const Trial& trial) { return trial.tiling == incumbent && !passed(trial); };
    if (incumbent && std::ranges::find(contestants, *incumbent) == contestants.end() &&
        std::ranges::none_of(result.trials, failed)) {
      contestants.push_back(*incumbent);
      std::erase(waiting, *incumbent);
    }
  }
  for (; !contestants.empty() && std::ranges::none_of(result.finalists, passed);
       contestants = take_finalists(waiting)) {
    const std::vector<Trial> decided = tuner.decide(contestants);
    result.finalists.insert(result.finalists.begin(), decided.begin(), decided.end());
  }
  if (std::ranges::none_of(result.finalists, passed)) {
    result.status = Status::wrong;
    result.reason = "no tiling passed; the first to fail: " +
                    (result.finalists.empty() ? result.trials : result.finalists).front().failure;
    return result;
  }
  for (const Trial& finalist : result.finalists) {
    if (const auto used = tuner.kernels().resources(finalist.tiling))
      result.resources.emplace(finalist.tiling.to_string(), *used);
  }
  result.best_plan = op.plan(result.finalists.front().tiling, where.card);
  if (!result.problem_class.empty())
    result.stored_in = tuner.save(result.best_plan.tiling, result.problem_class, store);
  return result;
}

}  // namespace ridgeline::workbench
