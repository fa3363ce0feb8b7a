// Serves benchmarks/cost_models.py: it times the tilings that a default is chosen from, and evaluates the cost models
// with any constants. Each line of input is a request in JSON, and is answered by a line.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <iostream>

#include <nlohmann/json.hpp>

#include "gpu/device.hpp"
#include "measure/timing.hpp"
#include "ops/gemm/estimate.hpp"
#include "ops/gemm/model.hpp"
#include "ops/mla/decode.hpp"
#include "ops/mla/decode_model.hpp"
#include "ops/mla/sparse.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline {
namespace {

using nlohmann::json;
using Constants = std::vector<double>;
using Estimate = std::function<double(const Constants&)>;

/// A model's `Costs` holds only doubles, which come in the order of its header.
template <class Costs>
Costs costs_from(const Constants& constants) {
  if (constants.size() * sizeof(double) != sizeof(Costs))
    throw Error("the constants differ from this build's; run make");
  Costs costs;
  std::memcpy(static_cast<void*>(&costs), constants.data(), sizeof(Costs));
  return costs;
}

/// A problem as its op's cost model sees it.
struct Modelled {
  std::function<std::vector<plan::Tiling>(const arch::Card&)> contenders;
  std::function<Estimate(const plan::Tiling&, const arch::Card&)> estimate;
};

template <class Tiling>
std::vector<plan::Tiling> named(const std::vector<Tiling>& tilings) {
  std::vector<plan::Tiling> all(tilings.size());
  std::ranges::transform(tilings, all.begin(), &Tiling::named);
  return all;
}

Modelled model_gemm(const ops::gemm::GemmClass& problem) {
  return {[=](const arch::Card& card) { return named(default_contenders(problem, card)); },
          [=](const plan::Tiling& tiling, const arch::Card& card) -> Estimate {
            return [=, &card, typed = ops::gemm::GemmTiling::of(problem, tiling)](const Constants& constants) {
              if (is_fp8(problem.weights))
                return estimate_us(problem, typed, card, {}, costs_from<ops::gemm::Fp8Costs>(constants));
              return estimate_us(problem, typed, card, costs_from<ops::gemm::Costs>(constants));
            };
          }};
}

/// The model is given the true batch and mean context, which a default has to guess.
Modelled model_attention(const ops::mla::DecodeShape& shape, double context) {
  ops::mla::DecodeClass problem = shape.kind;
  problem.batch = shape.requests;
  return {[=](const arch::Card& card) { return named(default_contenders(problem, card)); },
          [=](const plan::Tiling& tiling, const arch::Card& card) -> Estimate {
            return [=, &card, typed = ops::mla::DecodeTiling::of(problem, tiling)](const Constants& constants) {
              return estimate_us(problem, typed, card, context, costs_from<ops::mla::Costs>(constants));
            };
          }};
}

struct Problem {
  std::unique_ptr<plan::Op> op;
  Modelled model;

  explicit Problem(const json& request) {
    const std::string name = request.at("target");
    const targets::FlagValues flags = request.at("flags");
    const std::span all = targets::built_in_targets();
    const auto target = std::ranges::find(all, name, &targets::Target::name);
    if (target == all.end()) throw InputError(fmt::format("{} is no target", name));
    op = target->make(flags);
    const std::vector<void*> addresses(op->buffers().size(), runtime::writable_bytes(&runtime::kPlaceholder));
    dynamic_cast<const targets::AnyOpTarget&>(*op).with_call(addresses, [&](void* call) {
      if (name == "gemm") {
        model = model_gemm(ops::gemm::GemmClass::of(*static_cast<ops::gemm::Call*>(call)));
      } else if (name == "mla-decode") {
        model = model_attention(*static_cast<ops::mla::DecodeCall*>(call), std::stod(flags.at("--context")));
      } else {
        model = model_attention(*static_cast<ops::mla::SparseCall*>(call), std::stod(flags.at("--topk")));
      }
    });
  }
};

json time_contenders(const Problem& problem) {
  constexpr measure::Rounds kBrief{.count = 3, .each_us = 1500};
  const arch::Card& card = gpu::current_device().card;
  std::vector<plan::Prepared> prepared;
  for (const plan::Tiling& tiling : problem.model.contenders(card))
    prepared.push_back(plan::prepare(problem.op->plan(tiling, card)));
  const std::vector<measure::Timing> timings = measure::Timer(*problem.op).time(prepared, kBrief);
  json times;
  for (std::size_t index = 0; index < timings.size(); ++index)
    times[prepared[index].plan.tiling.to_string()] = timings[index].median_us;
  return {{"card", card.name}, {"times", times}};
}

void serve() {
  std::vector<Estimate> rows;
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    json answer;
    if (request.at("verb") == "time") {
      answer = time_contenders(Problem(request));
    } else if (request.at("verb") == "add") {
      const Problem problem(request);
      const arch::Card& card = arch::find_card(request.at("card").get<std::string>());
      for (const json& tiling : request.at("tilings"))
        rows.push_back(problem.model.estimate(plan::Tiling::parse(tiling.get<std::string>()), card));
    } else {
      const Constants constants = request.at("constants");
      for (const Estimate& row : rows) answer.push_back(row(constants));
    }
    std::cout << answer << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace ridgeline

int main() {
  try {
    ridgeline::serve();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
