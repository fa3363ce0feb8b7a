// One call of sparse MLA, as the workbench describes it.
#pragma once

#include <span>
#include <string>

#include "arch/roofline.hpp"
#include "plan/op.hpp"
#include "ridgeline/mla.hpp"
#include "targets/flags.hpp"

namespace ridgeline::targets::mla {

/// Each query token selects `topk` of the `context` tokens that its request has in a cache.
struct ProblemList {
  CacheLayout layout = CacheLayout::deepseek_v32;
  int topk = 0;
};

struct SparseProblem {
  int heads = 16;
  int q_len = 1;
  int batch = 32;
  int context = 16384;
  int page_size = 64;
  int rope = 64;
  DataType dtype = DataType::bf16;
  ProblemList selection{.topk = 2048};
  ProblemList extra{};
  bool sink = false;
  bool batch_invariant = false;
};

/// Such as "16 heads, batch 32, top 2,048 of 16,384 tokens, v3.2 cache". What is usual is left unsaid.
std::string describe(const SparseProblem& problem);

/// The bytes are those of the indices, q, the output, and the selected tokens, but no more of those than a request has.
arch::Work work(const SparseProblem& problem);

std::span<const Flag> sparse_flags();

/// Throws an InputError if a flag is out of range, or the flags contradict each other.
SparseProblem sparse_problem_from_flags(const FlagValues& flags);

std::unique_ptr<plan::Op> make_sparse_op(const SparseProblem& problem);

}  // namespace ridgeline::targets::mla
