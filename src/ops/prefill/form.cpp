// Which form of sparse attention is faster for a request.
#include <algorithm>

#include "ridgeline/mla_prefill.hpp"
#include "runtime/refuser.hpp"

namespace ridgeline {

// The rates are an H200's, from benchmarks/mla_masked.py. An H100 has the same tensor cores and L2.
bool prefers_prefill(const SparseRequest& request) {
  constexpr double kFlopsPerUs = 700e6;
  constexpr double kBytesPerUs = 4e6;
  constexpr double kGatheredKeysPerUs = 5000;
  constexpr double kLatent = 512;
  constexpr double kRope = 64;
  constexpr double kTileRows = 128;
  constexpr double kMoreLaunchesUs = 10;

  const auto refuse = runtime::Refuser::for_cpp("prefers_prefill");
  refuse.unless_at_least("q_len", request.q_len, 0);
  refuse.unless_at_least("context", request.context, request.q_len);
  refuse.unless_at_least("topk", request.topk, 1);
  refuse.unless_at_least("heads", request.heads, 1);
  refuse.unless_at_least("qk_width", request.qk_width, static_cast<std::int64_t>(kRope));
  refuse.unless_at_least("v_width", request.v_width, 1);

  const double context = request.context;
  const double past = context - request.q_len;
  // The keys that the first so many tokens of the context attend to, if each takes at most `most`.
  const auto pairs = [](double tokens, double most) {
    const double all = std::min(tokens, most);
    return all * (all + 1) / 2 + (tokens - all) * most;
  };
  const double expanded = request.heads * (request.qk_width - kRope + request.v_width);
  const auto product_us = [&](double tokens) {
    return tokens * std::max(2 * kLatent * expanded / kFlopsPerUs, 2 * (kLatent + expanded) / kBytesPerUs);
  };

  const double dense_pairs = std::max(pairs(context, context) - pairs(past, context), kTileRows * past);
  const double dense_us = 2 * dense_pairs * request.heads * (request.qk_width + request.v_width) / kFlopsPerUs;
  const double per_selected = std::max(1 / kGatheredKeysPerUs, 2 * request.heads * (2 * kLatent + kRope) / kFlopsPerUs);
  const double sparse_us = per_selected * (pairs(context, request.topk) - pairs(past, request.topk));
  // One form expands the keys. The other takes the queries and the outputs through the same matrices.
  return dense_us + product_us(context) + kMoreLaunchesUs < sparse_us + product_us(request.q_len);
}

}  // namespace ridgeline
