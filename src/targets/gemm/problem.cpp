#include "targets/gemm/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/text.hpp"
#include "ops/gemm/call.hpp"

namespace ridgeline::targets::gemm {

using namespace ops::gemm;  // NOLINT(google-build-using-namespace): the target is made of the op's parts

namespace {

constexpr std::int32_t kDefaultGroup = 128;
constexpr std::array<std::string_view, 7> kTypeNames = {"bf16", "fp16", "fp8", "fp8-fp16", "int4", "int4-fp16", "b1"};
constexpr std::array<std::string_view, 3> kActivationForms = {"exact", "quantise", "fp8"};
constexpr std::array<std::string_view, 2> kNorms = {"rms", "add-rms"};

constexpr std::array kFlags = {
    Flag{"--m", "N", "Rows of a and of the output (4096)"},
    Flag{"--n", "N", "Rows of b, the weights (4096)"},
    Flag{"--k", "N", "Columns of a and b (4096)"},
    Flag{"--dtype", "TYPE", "bf16, fp16, fp8 or int4 (both with bf16 activations), fp8-fp16, int4-fp16 or b1 (bf16)"},
    Flag{"--activations", "FORM", "With fp8: exact, quantise, or fp8 if they come quantised (exact up to 16 rows)"},
    Flag{"--norm", "KIND", "Normalises the activations first: rms, or add-rms with a residual"},
    Flag{"--batch", "N", "Makes this many products in one call"},
    Flag{"--group", "N", "4-bit weights that share a scale: 32, 64, a multiple of 128, or -1 for a row (128)"},
    Flag{"--product", "KIND", "Of b1: ones, signs or hamming (ones)"},
    Flag{"--epilogue", "PART,...", "Any of scale, bias and residual, and one of relu, gelu and swiglu", true},
};

void add_epilogue_part(Problem& problem, std::string_view part) {
  constexpr std::array<std::string_view, 6> kParts = {"scale", "bias", "residual", "relu", "gelu", "swiglu"};
  if (std::ranges::find(kParts, part) == kParts.end()) {
    throw InputError(fmt::format("--epilogue has an {}", base::unknown_name("part", part, kParts)));
  }
  problem.scale |= part == "scale";
  problem.bias |= part == "bias";
  problem.residual |= part == "residual";
  const auto* const found = std::ranges::find(kActivationNames, part);
  if (found == kActivationNames.end()) return;
  const auto activation = static_cast<Activation>(found - kActivationNames.begin());
  if (problem.activation != Activation::none && problem.activation != activation) {
    throw InputError(fmt::format("--epilogue has both {} and {}. Keep one activation.",
                                 kActivationNames.at(static_cast<std::size_t>(problem.activation)), part));
  }
  problem.activation = activation;
}

}  // namespace

std::span<const Flag> problem_flags() { return kFlags; }

Problem problem_from_flags(const FlagValues& flags) {
  Problem problem;
  problem.m = integer_flag(flags, "--m", 0, kMaxExtent).value_or(problem.m);
  problem.n = integer_flag(flags, "--n", 0, kMaxExtent).value_or(problem.n);
  problem.k = integer_flag(flags, "--k", 0, kMaxExtent).value_or(problem.k);

  const std::string_view type = kTypeNames.at(choice_flag(flags, "--dtype", kTypeNames).value_or(0));
  problem.dtype = type.ends_with("fp16") ? DataType::fp16 : DataType::bf16;
  const auto only_with = [&](std::string_view flag, bool applies, std::string_view way_out) {
    if (applies || !flags.contains(flag)) return;
    throw InputError(fmt::format("{} does not apply to --dtype {}. Leave it out, or use {}.", flag, type, way_out));
  };
  only_with("--group", type.starts_with("int4"), "int4");
  only_with("--activations", type.starts_with("fp8"), "fp8");
  only_with("--norm", type != "b1", "another type");
  only_with("--batch", type != "b1", "another type");
  only_with("--product", type == "b1", "b1");
  only_with("--epilogue", type != "b1", "another type");

  if (type.starts_with("int4"))
    problem.int4_group = integer_flag(flags, "--group", -1, kMaxExtent).value_or(kDefaultGroup);
  problem.fp8 = type.starts_with("fp8");
  if (const auto form = choice_flag(flags, "--activations", kActivationForms)) {
    problem.quantised_input = kActivationForms.at(*form) == "fp8";
    problem.quantise = kActivationForms.at(*form) != "exact";
  }
  if (const auto norm = choice_flag(flags, "--norm", kNorms)) {
    problem.norm = true;
    problem.norm_residual = kNorms.at(*norm) == "add-rms";
  }
  problem.batch = integer_flag(flags, "--batch", 0, kMaxExtent);
  if (type == "b1") problem.bits = static_cast<BitProduct>(choice_flag(flags, "--product", kProductNames).value_or(0));
  if (const auto found = flags.find("--epilogue"); found != flags.end()) {
    const std::string parts = base::lowercase(found->second);
    for (std::string_view rest = parts; !rest.empty();)
      add_epilogue_part(problem, base::trim(base::take_until(rest, ',')));
  }
  return problem;
}

std::string describe(const Problem& problem) {
  std::string text =
      fmt::format("{} x {} x {}, ", base::grouped(problem.m), base::grouped(problem.n), base::grouped(problem.k));
  if (problem.bits) return text + "1-bit " + std::string(kProductNames.at(static_cast<std::size_t>(*problem.bits)));
  const std::string_view type = problem.dtype == DataType::bf16 ? "bf16" : "fp16";
  if (problem.batch) text = fmt::format("{} of {}", base::grouped(*problem.batch), text);
  text += problem.quantised_input ? fmt::format("fp8 by fp8 to {}", type) : std::string(type);
  if (problem.fp8 && !problem.quantised_input) {
    text += !problem.quantise ? " by fp8" : *problem.quantise ? " by fp8, quantised" : " by fp8, exact";
  }
  if (problem.int4_group) {
    text += problem.int4_group == -1 ? " by int4 in whole rows"
                                     : fmt::format(" by int4 in groups of {}", *problem.int4_group);
  }
  if (problem.norm) text += problem.norm_residual ? ", add and norm" : ", norm";
  if (problem.scale) text += ", scale";
  if (problem.bias) text += ", bias";
  if (problem.activation != Activation::none) {
    text.append(", ").append(kActivationNames.at(static_cast<std::size_t>(problem.activation)));
  }
  if (problem.residual) text += ", residual";
  return text;
}

}  // namespace ridgeline::targets::gemm
