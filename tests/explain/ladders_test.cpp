// Scores the diagnosis on the recorded steps of public optimisation ladders; see ladders/README.md.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/names.hpp"
#include "base/text.hpp"
#include "explain/call.hpp"

namespace ridgeline::explain {
namespace {

std::string ladder_file(std::string_view name) { return fmt::format("tests/explain/ladders/{}", name); }

struct LadderStep {
  std::string ladder;
  std::string kernel;
  std::string label;
  std::string also;
  double gain = 0;  ///< 0 unless both kernels were timed
};

class LadderSet {
 public:
  explicit LadderSet(const std::string& name)
      : recorded_(nlohmann::json::parse(base::read_text_file(ladder_file(name + ".json"), 1))) {
    const std::string table = base::read_text_file(ladder_file("steps.csv"), 1);
    for (std::string_view rest = table; !rest.empty();) {
      std::string_view row = base::take_until(rest, '\n');
      std::array<std::string, 8> cells;
      for (std::string& cell : cells) cell = base::take_until(row, ',');
      const auto& [set, ladder, repository, problem, kernel, next, label, also] = cells;
      if (set != name || label.empty()) continue;
      const std::string id = fmt::format("{}.{}", ladder, kernel);
      const double after = time_of(fmt::format("{}.{}", ladder, next));
      steps_.push_back({ladder, id, label, also, after > 0 ? time_of(id) / after : 0});
    }
  }

  [[nodiscard]] const std::vector<LadderStep>& steps() const { return steps_; }

  /// The advice on the longest kernel of the call; nothing if it was not counted.
  [[nodiscard]] std::optional<std::vector<Advice>> advice_on(const std::string& kernel) const {
    const nlohmann::json& entry = recorded_.at("kernels").at(kernel);
    if (!entry.contains("counted")) return std::nullopt;
    std::vector<Counted> counted;
    for (const nlohmann::json& row : entry.at("counted")) {
      Counted& one = counted.emplace_back();
      for (std::size_t index = 0; index < row.size(); ++index) {
        if (!row[index].is_null()) one[recorded_.at("metrics").at(index).get<std::string>()] = row[index];
      }
    }
    return diagnose_call(call_of(entry), counted).front().diagnosis.advice;
  }

 private:
  [[nodiscard]] double time_of(const std::string& kernel) const {
    const nlohmann::json& kernels = recorded_.at("kernels");
    return kernels.contains(kernel) ? kernels.at(kernel).at("time_us").get<double>() : 0;
  }

  static Call call_of(const nlohmann::json& entry) {
    constexpr std::array<std::string_view, 4> kRoles = {"in", "out", "inout", "scratch"};
    Call call{arch::find_card(entry.at("card").get<std::string>()),
              {.flops = entry.at("flops"), .bytes = entry.at("bytes")},
              {},
              {},
              entry.at("time_us").get<double>()};
    for (const nlohmann::json& buffer : entry.at("buffers")) {
      call.buffers.push_back({"",
                              base::parse_name<DataType>("type", buffer[0].get<std::string>(), plan::kSpecTypeNames),
                              buffer[2].get<std::vector<std::int64_t>>(),
                              base::parse_name<plan::Role>("role", buffer[1].get<std::string>(), kRoles),
                              {}});
    }
    for (const nlohmann::json& launch : entry.at("launches")) {
      call.launches.push_back(
          {.name = launch[0],
           .blocks = launch[1],
           .block = arch::BlockResources{.threads = launch[2], .registers = launch[3], .shared_bytes = launch[4]},
           .is_foreign = true});
    }
    return call;
  }

  nlohmann::json recorded_;
  std::vector<LadderStep> steps_;
};

std::string_view outcome_of(std::string_view remedy, const LadderStep& step, std::span<const LadderStep> later) {
  if (remedy == step.label) return "label";
  if (remedy == step.also) return "also";
  const bool gains_as_much = std::ranges::any_of(later, [&](const LadderStep& other) {
    return other.ladder == step.ladder && other.label == remedy && other.gain >= step.gain;
  });
  return gains_as_much ? "later" : "miss";
}

/// Prints the set's table, and returns the share of its steps that are not missed.
double score_ladders(const std::string& name) {
  const LadderSet set(name);
  std::map<std::string_view, int> counts;
  int scored = 0;
  fmt::print("| kernel | the author's step | gain | advice | outcome |\n| --- | --- | --- | --- | --- |\n");
  for (std::span<const LadderStep> rest = set.steps(); !rest.empty(); rest = rest.subspan(1)) {
    const LadderStep& step = rest.front();
    if (step.gain <= kWorthwhile) continue;
    const std::optional<std::vector<Advice>> advice = set.advice_on(step.kernel);
    if (!advice) {
      ADD_FAILURE() << step.kernel << " starts a step that gains, but has no counters";
      continue;
    }
    std::string said;
    for (const Advice& one : *advice)
      said += fmt::format("{}{} {:.2f}x", said.empty() ? "" : ", ", to_string(one.remedy), one.speedup);
    const std::string_view outcome =
        outcome_of(advice->empty() ? "none" : to_string(advice->front().remedy), step, rest.subspan(1));
    ++counts[outcome];
    ++scored;
    fmt::print("| {} | {} | {:.2f}x | {} | {} |\n", step.kernel, step.label, step.gain, said, outcome);
  }
  fmt::print("{}: {} of {} (label {}, also {}, later {})\n", name, scored - counts["miss"], scored, counts["label"],
             counts["also"], counts["later"]);
  return share(scored - counts["miss"], scored);
}

TEST(Ladders, TheAuthorsStepOrOneAsGoodIsNamedFirst) { EXPECT_GE(score_ladders("first"), 0.8); }

// A bar would invite fitting the diagnosis to them.
TEST(Ladders, HeldOutSetsAreOnlyPrinted) {
  for (const auto& entry : std::filesystem::directory_iterator(ladder_file(""))) {
    if (entry.path().extension() == ".json" && entry.path().stem() != "first") score_ladders(entry.path().stem());
  }
}

TEST(Ladders, ProductsGetTheirOwnRemedies) {
  const LadderSet set("first");
  const Advice narrow = set.advice_on("hopper_gemm.kernel1").value().at(0);
  EXPECT_EQ(narrow.remedy, Remedy::tensor_cores);
  EXPECT_FALSE(narrow.changes_result);
  EXPECT_EQ(set.advice_on("wmma.Async").value().at(0).remedy, Remedy::async_copy);
  const std::vector<Advice> with_tma = set.advice_on("hopper_gemm.kernel3").value();
  EXPECT_EQ(with_tma.at(0).remedy, Remedy::warp_specialization);
  EXPECT_EQ(std::ranges::count(with_tma, Remedy::l2_persistence, &Advice::remedy), 0);
}

}  // namespace
}  // namespace ridgeline::explain
