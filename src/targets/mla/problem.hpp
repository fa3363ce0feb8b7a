// One step of dense MLA decode, as the workbench describes it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "arch/roofline.hpp"
#include "plan/op.hpp"
#include "ridgeline/mla.hpp"
#include "targets/flags.hpp"

namespace ridgeline::targets::mla {

inline constexpr int kDefaultBatch = 32;
inline constexpr int kDefaultContext = 4096;

struct Problem {
  int heads = 16;
  int kv_heads = 1;
  int q_len = 1;
  int latent = 512;
  int rope = 64;
  int page_size = 64;
  /// The tokens of each request, the query's own included.
  std::vector<std::int32_t> lengths = std::vector<std::int32_t>(kDefaultBatch, kDefaultContext);
  /// The query tokens of each request, at most `q_len`. Empty means `q_len` for all.
  std::vector<std::int32_t> q_lens;
  DataType dtype = DataType::bf16;
  CacheLayout layout = CacheLayout::plain;
  bool causal = true;
  bool batch_invariant = false;
};

/// With u = frac((request + 1) / golden ratio), lengths are proportional to 1, 0.25 + 1.5 u or e^(5 u).
enum class Spread : std::uint8_t { equal, ragged, skewed };

/// The lengths of `batch` requests, scaled to `mean` and rounded.
std::vector<std::int32_t> spread_lengths(int batch, int mean, Spread spread);

/// Such as "16 heads, batch 32, 4,096 tokens, bf16". What is usual is left unsaid.
std::string describe(const Problem& problem);

/// The bytes that one token of one KV head takes in the cache.
int token_bytes(const Problem& problem);

/// FLOPs of the pairs of query and key that the mask leaves; bytes of the cache and q read once, and the output.
arch::Work work(const Problem& problem);

std::span<const Flag> problem_flags();

/// Throws an InputError if a flag is out of range, or the flags contradict each other.
Problem problem_from_flags(const FlagValues& flags);

std::unique_ptr<plan::Op> make_decode_op(Problem problem);

}  // namespace ridgeline::targets::mla
