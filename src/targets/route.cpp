// The target `route`.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.hpp"
#include "ops/experts/route.hpp"
#include "ridgeline/experts.hpp"
#include "spec/elements.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets {
namespace {

constexpr std::array<std::string_view, 3> kScoringFlags{"sigmoid", "softmax", "sqrtsoftplus"};

/// A token's experts and weights, and the smallest gap between two values whose order decided them.
struct Choice {
  std::vector<double> ids;
  std::vector<double> weights;
  double margin = HUGE_VAL;

  /// The indices of the largest `count` values, largest first.
  std::vector<std::size_t> best(const std::vector<double>& values, std::size_t count) {
    std::vector<std::size_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](std::size_t index) { return values[index]; });
    for (std::size_t place = 1; place <= count && place < order.size(); ++place) {
      margin = std::min(margin, values[order[place - 1]] - values[order[place]]);
    }
    order.resize(count);
    return order;
  }
};

std::vector<double> scores_of(std::vector<double> logits, Scoring scoring) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  for (double& value : logits) {
    const double power = std::exp(value);
    value = scoring == Scoring::sigmoid   ? power / (1 + power)
            : scoring == Scoring::softmax ? power / total
                                          : std::sqrt(std::log1p(power));
  }
  return logits;
}

/// `bias` is empty if there is none.
Choice choose(const Route& call, const std::vector<double>& logits, const std::vector<double>& bias) {
  const std::vector<double> scores = scores_of(logits, call.scoring);
  std::vector<double> values = bias.empty() ? logits : scores;
  for (std::size_t expert = 0; expert < bias.size(); ++expert) values[expert] += bias[expert];
  Choice choice;
  if (call.top_groups < call.groups) {
    const std::ptrdiff_t size = call.experts / call.groups;
    std::vector<double> groups;
    for (auto first = values.begin(); first != values.end(); first += size) {
      std::vector<double> own(first, first + size);
      std::ranges::sort(own, std::greater{});
      groups.push_back(own[0] + (bias.empty() ? 0 : own[1]));
    }
    const std::vector<std::size_t> kept = choice.best(groups, call.top_groups);
    for (std::size_t expert = 0; expert < values.size(); ++expert) {
      if (std::ranges::find(kept, expert / size) == kept.end()) values[expert] = -HUGE_VAL;
    }
  }
  for (const std::size_t expert : choice.best(values, call.top_k)) {
    choice.ids.push_back(static_cast<double>(expert));
    choice.weights.push_back(scores[expert]);
  }
  const double divisor = call.renormalise ? std::accumulate(choice.weights.begin(), choice.weights.end(), 0.0) : 1;
  for (double& weight : choice.weights) weight *= call.scale / divisor;
  return choice;
}

class RouteTarget final : public OpTarget<ops::experts::RouteOp::Call> {
 public:
  static constexpr std::array kFlags{
      Flag{"--tokens", "N", "Tokens (32)"},
      Flag{"--experts", "N", "Experts (256)"},
      Flag{"--top-k", "N", "Experts that a token takes (8)"},
      Flag{"--hidden", "N", "Width of a token, or 0 to start from logits (7168)"},
      Flag{"--scoring", "KIND", "sigmoid or sqrtsoftplus with a bias, or softmax (sigmoid)"},
      Flag{"--groups", "N", "Groups of experts (1)"},
      Flag{"--top-groups", "N", "Groups that a token may use (half of them)"},
      Flag{"--batch-invariant", "", "Gives a token the same bits in any batch"}};

  explicit RouteTarget(const FlagValues& flags) : OpTarget("route", "route", {call_for(flags)}) {}

  [[nodiscard]] std::string describe() const override {
    const Route& c = call();
    return fmt::format("{} of {}, top {} of {} by {}{}{}", base::counted(c.tokens, "token"),
                       c.hidden > 0 ? base::grouped(c.hidden) : "logits", c.top_k, c.experts,
                       kScoringFlags.at(static_cast<std::size_t>(c.scoring)),
                       c.groups > 1 ? fmt::format(", in {} of {} groups", c.top_groups, c.groups) : "",
                       c.batch_invariant ? ", batch-invariant" : "");
  }

  [[nodiscard]] arch::Work work() const override {
    return {2.0 * call().tokens * call().experts * std::max(call().hidden, 1), buffer_bytes()};
  }

  /// A token whose choice would turn on rounding is drawn again.
  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    constexpr double kLeastMargin = 2e-5;
    const auto draw = [&](std::string_view name, double deviation) {
      spec::fill_elements(addresses[index_of(name)], buffers()[index_of(name)], {spec::Pattern::normal, 0, deviation},
                          seed + index_of(name), stream);
    };
    if (call().hidden > 0) draw("router", 1 / std::sqrt(call().hidden));
    if (call().bias != nullptr) draw("bias", 0.1);
    const Router router = download_router(addresses, stream);
    const spec::Format format = spec::element(call().dtype).format;
    std::vector<std::vector<double>> tokens;
    for (std::uint64_t index = 0; std::ssize(tokens) < distinct_tokens();) {
      std::vector<double> token(width());
      for (double& value : token)
        value = spec::decode(format, spec::encode(format, spec::fill_value({spec::Pattern::normal}, ~seed, index++)));
      if (choice_of(token, router).margin >= kLeastMargin) tokens.push_back(std::move(token));
    }
    upload(
        "x", addresses, [&](std::size_t index) { return tokens[index / width() % tokens.size()][index % width()]; },
        stream);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    const Router router = download_router(addresses, stream);
    const std::vector<double> x = download("x", addresses, stream);
    std::vector<Choice> choices;
    std::vector<double> ids;
    std::vector<double> weights;
    for (std::int32_t token = 0; token < call().tokens; ++token) {
      if (token < distinct_tokens())
        choices.push_back(choice_of(std::span(x).subspan(token * width(), width()), router));
      const Choice& choice = choices[token % distinct_tokens()];
      ids.insert(ids.end(), choice.ids.begin(), choice.ids.end());
      weights.insert(weights.end(), choice.weights.begin(), choice.weights.end());
    }
    expect("ids", expected, ids, stream);
    expect("weights", expected, weights, stream);
  }

 private:
  struct Router {
    std::vector<double> weights;
    std::vector<double> bias;
  };

  static Route call_for(const FlagValues& flags) {
    constexpr int kMost = 1 << 17;
    Route call;
    call.tokens = integer_flag(flags, "--tokens", 0, kMost).value_or(32);
    call.experts = integer_flag(flags, "--experts", 1, kMost).value_or(256);
    call.top_k = integer_flag(flags, "--top-k", 1, kMost).value_or(8);
    call.hidden = integer_flag(flags, "--hidden", 0, kMost).value_or(7168);
    call.scoring = static_cast<Scoring>(choice_flag(flags, "--scoring", kScoringFlags).value_or(0));
    call.groups = integer_flag(flags, "--groups", 1, kMost).value_or(1);
    call.top_groups = integer_flag(flags, "--top-groups", 1, kMost).value_or((call.groups + 1) / 2);
    call.batch_invariant = flags.contains("--batch-invariant");
    call.renormalise = call.scoring != Scoring::softmax;
    call.scale = 2.5F;
    if (call.scoring != Scoring::softmax) give(call.bias);
    if (call.hidden > 0) give(call.router.data);
    if (call.hidden == 0) call.dtype = DataType::fp32;
    return call;
  }

  /// Later tokens repeat these, so that the host can work out the reference. It is a prime, and so divides no tile.
  [[nodiscard]] std::int32_t distinct_tokens() const { return std::min(call().tokens, 61); }
  [[nodiscard]] std::size_t width() const { return call().hidden > 0 ? call().hidden : call().experts; }

  [[nodiscard]] Router download_router(plan::Addresses addresses, Stream stream) const {
    return {call().hidden > 0 ? download("router", addresses, stream) : std::vector<double>{},
            call().bias != nullptr ? download("bias", addresses, stream) : std::vector<double>{}};
  }

  [[nodiscard]] Choice choice_of(std::span<const double> token, const Router& router) const {
    if (router.weights.empty()) return choose(call(), {token.begin(), token.end()}, router.bias);
    std::vector<double> logits(call().experts);
    for (std::size_t expert = 0; expert < logits.size(); ++expert) {
      logits[expert] = std::inner_product(token.begin(), token.end(), &router.weights[expert * width()], 0.0);
    }
    return choose(call(), logits, router.bias);
  }

  [[nodiscard]] plan::Tolerance tolerance(std::string_view output) const override {
    return output == "ids" ? plan::Tolerance{} : plan::Tolerance{.relative = 1e-4};
  }
};

const Registration kRouteTarget(
    {.name = "route",
     .flags = RouteTarget::kFlags,
     .make = make<RouteTarget>,
     .small_problems = {{{"--tokens", "5"}, {"--experts", "60"}, {"--hidden", "80"}, {"--groups", "5"}},
                        {{"--tokens", "3"}, {"--experts", "384"}, {"--hidden", "0"}, {"--scoring", "softmax"}},
                        {{"--tokens", "0"}, {"--hidden", "0"}}}});

}  // namespace
}  // namespace ridgeline::targets
