// The target `select-topk`.
#include <fmt/format.h>

#include <cmath>

#include "base/text.hpp"
#include "ridgeline/indexer.hpp"
#include "spec/elements.hpp"
#include "targets/indexer/best.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets::indexer {
namespace {

class SelectTarget final : public OpTarget<SelectTopK> {
 public:
  static constexpr std::array kFlags{Flag{"--rows", "N", "Rows of scores (32)"},
                                     Flag{"--width", "N", "Scores in a row (32768)"},
                                     Flag{"--topk", "N", "Scores to select from each (2048)"}};

  explicit SelectTarget(const FlagValues& flags) : OpTarget("select-topk", "select_topk", call_for(flags)) {}

  [[nodiscard]] std::string describe() const override {
    return fmt::format("top {} of {}, {}", base::grouped(call().topk), base::grouped(call().width),
                       base::counted(call().rows, "row"));
  }

  /// Rows that are selected whole are not read.
  [[nodiscard]] arch::Work work() const override {
    const double read = call().width > call().topk ? call().width : 0;
    return {1.0 * call().rows * call().width, 4.0 * call().rows * (read + call().topk), arch::Unit::fp32};
  }

  [[nodiscard]] std::vector<std::string> input_kinds() const override {
    return {"random", "mostly zeros", "nearly equal"};
  }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    if (kind == 1) {
      const auto mostly_zero = [&](std::size_t index) {
        return std::trunc(spec::fill_value({spec::Pattern::normal, 0, 0.4}, seed, index));
      };
      upload("scores", addresses, mostly_zero, stream);
      return;
    }
    const spec::Fill how = kind == 0 ? spec::Fill{spec::Pattern::normal} : spec::Fill{spec::Pattern::uniform, -1e5, 4};
    spec::fill_elements(addresses[index_of("scores")], buffers()[index_of("scores")], how, seed, stream);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    const std::vector<double> scores = download("scores", addresses, stream);
    std::vector<double> out;
    for (std::size_t first = 0; first < scores.size(); first += call().width) {
      const auto best = best_positions(std::span(scores).subspan(first, call().width), call().topk);
      out.insert(out.end(), best.begin(), best.end());
    }
    expect("out", expected, out, stream);
  }

 private:
  static SelectTopK call_for(const FlagValues& flags) {
    constexpr int kMost = 1 << 24;
    return {.rows = integer_flag(flags, "--rows", 0, kMost).value_or(32),
            .width = integer_flag(flags, "--width", 1, kMost).value_or(32768),
            .topk = integer_flag(flags, "--topk", 1, kMost).value_or(2048)};
  }

  [[nodiscard]] plan::Tolerance tolerance(std::string_view /*output*/) const override { return {}; }
};

const Registration kSelect({.name = "select-topk",
                            .flags = SelectTarget::kFlags,
                            .make = make<SelectTarget>,
                            .small_problems = {{{"--rows", "2"}, {"--width", "9001"}, {"--topk", "300"}},
                                               {{"--rows", "3"}, {"--width", "20"}, {"--topk", "32"}},
                                               {{"--rows", "0"}}}});

}  // namespace
}  // namespace ridgeline::targets::indexer
