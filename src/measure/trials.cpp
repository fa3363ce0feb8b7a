#include "measure/trials.hpp"

#include <nlohmann/json.hpp>
#include <optional>

#include "base/files.hpp"
#include "gpu/device.hpp"
#include "measure/check.hpp"
#include "measure/timing.hpp"
#include "measure/worker.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

using nlohmann::json;
using Times = std::vector<std::vector<double>>;

class LocalTrials final : public Trials {
 public:
  explicit LocalTrials(const plan::Op& op) : op_(&op), others_of_class_(op.others_of_class()) {}

  std::vector<std::string> open(std::uint64_t seed) override {
    std::vector<std::string> problems;
    const auto add = [&](const plan::Op& op) {
      Checker checker(op, {.seed = seed});
      Timer timer(op, seed);
      problems_.push_back({&op, std::move(checker), std::move(timer)});
      problems.push_back(op.describe());
    };
    problems_.clear();
    add(*op_);
    for (const auto& other : others_of_class_) {
      try {
        add(*other);
      } catch (const ReferenceError&) {
        throw;
      } catch (const InputError&) {
        continue;  // It does not fit, and the reply shows that it is left out.
      }
    }
    return problems;
  }

  [[nodiscard]] std::string problem_class() const { return op_->problem_class(); }

  void load(const plan::Tiling& tiling) const {
    for (const Problem& problem : problems_) static_cast<void>(problem.prepare(tiling));
    if (!op_->has_reference())
      static_cast<void>(problems_.at(0).prepare(op_->default_tiling(gpu::current_device().card)));
  }

  void check(const plan::Tiling& tiling) override {
    for (const Problem& problem : problems_) {
      if (const Verdict verdict = problem.checker.check(problem.prepare(tiling)); !verdict.passed()) {
        throw WrongResultError("wrong" + (problem.op == op_ ? "" : " at " + problem.op->describe()) + ": " +
                               verdict.failure);
      }
    }
  }

  Times time(std::span<const plan::Tiling> tilings, int rounds) override {
    Times times(tilings.size());
    for (const Problem& problem : problems_) {
      std::vector<plan::Prepared> contestants;
      contestants.reserve(tilings.size());
      for (const plan::Tiling& tiling : tilings) {
        contestants.push_back(problem.prepare(tiling));
      }
      const std::vector<Timing> timings = problem.timer.time(contestants, {.count = rounds});
      for (std::size_t index = 0; index < tilings.size(); ++index) {
        times[index].push_back(timings[index].median_us);
      }
    }
    return times;
  }

 private:
  struct Problem {
    const plan::Op* op;
    Checker checker;
    Timer timer;

    [[nodiscard]] plan::Prepared prepare(const plan::Tiling& tiling) const {
      return plan::prepare(op->plan(tiling, gpu::current_device().card));
    }
  };

  const plan::Op* op_;
  std::vector<std::unique_ptr<plan::Op>> others_of_class_;
  std::vector<Problem> problems_;
};

/// A request is [verb, argument...].
json perform(LocalTrials& trials, const json& request) {
  const auto tiling_of = [](const json& text) { return plan::Tiling::parse(text.get<std::string>()); };
  const std::string verb = request.at(0);
  if (verb == "open") {
    return trials.open(request.at(1));
  }
  if (verb == "class") {
    return trials.problem_class();
  }
  if (verb == "time") {
    std::vector<plan::Tiling> tilings;
    for (const json& text : request.at(1)) tilings.push_back(tiling_of(text));
    return trials.time(tilings, request.at(2));
  }
  if (verb == "check") {
    trials.check(tiling_of(request.at(1)));
  } else {
    trials.load(tiling_of(request.at(1)));
  }
  return nullptr;
}

class IsolatedTrials final : public Trials {
 public:
  IsolatedTrials(std::vector<std::string> command, std::chrono::seconds limit, std::filesystem::path lock)
      : command_(std::move(command)), limit_(limit), lock_(std::move(lock)) {}

  std::vector<std::string> open(std::uint64_t seed) override {
    if (!worker_) {
      start();
    }
    seed_ = seed;
    const std::vector<std::string> problems = ask({"open", seed});
    if (!problems_.empty() && problems != problems_) {
      worker_.reset();
      throw Error("the GPU's free memory changed, so the problems are no longer those that were timed before");
    }
    return problems_ = problems;
  }

  void check(const plan::Tiling& tiling) override {
    load(tiling);
    ask({"check", tiling.to_string()}, limit_);
  }

  Times time(std::span<const plan::Tiling> tilings, int rounds) override {
    json texts = json::array();
    for (const plan::Tiling& tiling : tilings) {
      load(tiling);
      texts.push_back(tiling.to_string());
    }
    return ask({"time", texts, rounds}, limit_ * std::ssize(tilings));
  }

 private:
  /// Each worker reads the spec anew. An edit is no tiling's failure, so it is not thrown as an Error.
  void start() {
    worker_ = std::make_unique<Worker>(command_);
    const std::string problem_class = ask(json::array({"class"})).dump();
    if (problem_class_.value_or(problem_class) != problem_class) {
      worker_.reset();
      throw std::runtime_error("the spec or its source was edited during the search. Tune again.");
    }
    problem_class_ = problem_class;
  }

  /// Starting, and compiling what the cache lacks, do not count against the time limit.
  void load(const plan::Tiling& tiling) {
    try {
      if (!worker_) open(seed_);
    } catch (const FaultError& error) {
      throw Error(error.what());  // The reference faulted, and not this tiling.
    }
    ask({"load", tiling.to_string()});
  }

  /// Any error ends the worker, even a wrong result: the kernel may have written anywhere.
  json ask(const json& request, std::optional<std::chrono::seconds> limit = std::nullopt) {
    const base::FileLock turn(lock_);
    std::unique_ptr<Worker> worker = std::move(worker_);
    json result = worker->ask(request, limit);
    worker_ = std::move(worker);
    return result;
  }

  std::vector<std::string> command_;
  std::chrono::seconds limit_;
  std::filesystem::path lock_;
  std::uint64_t seed_ = 0;
  std::optional<std::string> problem_class_;
  std::vector<std::string> problems_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace

std::unique_ptr<Trials> isolated_trials(std::vector<std::string> command, std::chrono::seconds limit,
                                        std::filesystem::path lock) {
  return std::make_unique<IsolatedTrials>(std::move(command), limit, std::move(lock));
}

std::unique_ptr<Trials> local_trials(const plan::Op& op) { return std::make_unique<LocalTrials>(op); }

void serve_trials(const plan::Op& op) {
  LocalTrials trials(op);
  serve([&trials](const json& request) { return perform(trials, request); });
}

}  // namespace ridgeline::measure
