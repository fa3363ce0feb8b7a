// A GEMM as the commands describe it: packed matrices, and built-in epilogues.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "plan/op.hpp"
#include "ridgeline/gemm.hpp"
#include "targets/flags.hpp"

namespace ridgeline::targets::gemm {

struct Problem {
  static constexpr std::int32_t kDefaultExtent = 4096;

  std::int32_t m = kDefaultExtent;
  std::int32_t n = kDefaultExtent;
  std::int32_t k = kDefaultExtent;
  DataType dtype = DataType::bf16;
  std::optional<std::int32_t> int4_group{};
  std::optional<BitProduct> bits{};
  bool scale = false;
  bool bias = false;
  Activation activation = Activation::none;
  bool residual = false;
  bool fp8 = false;
  bool quantised_input = false;
  std::optional<bool> quantise{};
  bool norm = false;
  bool norm_residual = false;
  std::optional<std::int32_t> batch{};
};

std::span<const Flag> problem_flags();
/// Throws an InputError that names the flag.
Problem problem_from_flags(const FlagValues& flags);
std::string describe(const Problem& problem);

std::unique_ptr<plan::Op> make_op(const Problem& problem);

}  // namespace ridgeline::targets::gemm
