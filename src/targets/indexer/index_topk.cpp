// The target `index-topk`.
#include <fmt/format.h>

#include <cmath>

#include "indexer/reference.cuh"
#include "ops/indexer/cache.hpp"
#include "targets/indexer/best.hpp"
#include "targets/mla/reference.hpp"
#include "targets/op_target.hpp"
#include "targets/query_lengths.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets::indexer {
namespace {

namespace kernels = ridgeline::indexer;

compile::Variant indexer_check(std::string_view kernel) {
  return {"indexer/reference.cuh", fmt::format("ridgeline::indexer::{}", kernel)};
}

/// A request's last query token sees its whole context, and each earlier one a key fewer.
struct Requests {
  QueryLengths queries;
  std::int32_t mean_context;
  bool is_ragged;
  std::vector<std::int32_t> contexts;
  std::vector<std::int32_t> lengths;

  explicit Requests(const FlagValues& flags)
      : queries(flags, 1, flags.contains("--q-len") ? 1 : 16),
        mean_context(integer_flag(flags, "--context", 1, 1 << 23).value_or(16384)),
        is_ragged(choice_flag(flags, "--lengths", std::array<std::string_view, 2>{"equal", "ragged"}) == 1) {
    const std::int32_t count = queries.requests();
    for (std::int32_t request = 0; request < count; ++request) {
      const double factor = is_ragged ? 0.25 + 1.5 * (request + 0.5) / count : 1;
      contexts.push_back(static_cast<std::int32_t>(std::lround(mean_context * factor)));
      for (std::int32_t later = queries.length(request) - 1; later >= 0; --later)
        lengths.push_back(std::max(contexts.back() - later, 0));
    }
  }
};

class IndexTarget final : public OpTarget<IndexTopK> {
 public:
  static constexpr std::array kFlags{
      Flag{"--heads", "N", "The indexer's heads: 32 or 64 (64)"},
      Flag{"--q-len", "N,...", "Query tokens of each request (1)"},
      Flag{"--batch", "N", "Repeats those requests (16, or 1 with --q-len)"},
      Flag{"--context", "N", "A request's mean length, with its query tokens (16384)"},
      Flag{"--lengths", "KIND", "equal, or ragged from 0.25 to 1.75 times the mean (equal)"},
      Flag{"--topk", "N", "Keys that a token selects (2048)"},
      Flag{"--page-size", "N", "Tokens in a page (64)"},
      Flag{"--positions", "", "Lists positions in place of slots"}};

  explicit IndexTarget(const FlagValues& flags)
      : OpTarget("index-topk", "index_topk", call_for(flags)), requests_(flags) {}

  [[nodiscard]] std::string describe() const override {
    return fmt::format("{}, {}, top {} of {}{}, pages of {}{}", base::counted(call().heads, "head"),
                       requests_.queries.describe(), base::grouped(call().topk), requests_.is_ragged ? "about " : "",
                       base::grouped(requests_.mean_context), call().cache.page_size,
                       call().positions ? ", as positions" : "");
  }

  /// A token that selects all its keys needs no scores.
  [[nodiscard]] arch::Work work() const override {
    const IndexTopK& c = call();
    const auto scored = [&](const std::vector<std::int32_t>& lengths) {
      double keys = 0;
      for (const std::int32_t length : lengths) keys += length > c.topk ? length : 0;
      return keys;
    };
    const double per_token = c.heads * kernels::kTokenBytes + 4.0 * c.topk;
    return {2.0 * c.heads * kernels::kKeyBytes * scored(requests_.lengths) + 1.0 * c.tokens * c.topk,
            kernels::kTokenBytes * scored(requests_.contexts) + c.tokens * per_token, arch::Unit::tensor_fp8};
  }

  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random", "mostly ties"}; }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    const IndexTopK& c = call();
    const auto table = mla::shuffled_table(requests_.contexts, c.cache.page_size, c.table_pages, seed);
    upload(
        "block_table", addresses, [&](std::size_t entry) { return table[entry]; }, stream);
    upload(
        "lengths", addresses, [&](std::size_t token) { return requests_.lengths[token]; }, stream);
    if (c.cu_seqlens_q != nullptr)
      upload(
          "cu_seqlens_q", addresses, [&](std::size_t request) { return requests_.queries.start(request); }, stream);
    kernels::Reference problem = problem_at(addresses);
    problem.seed = spec::mix(seed);
    problem.has_ties = kind == 1;
    const std::int64_t warps = std::int64_t{c.cache.pages} * c.cache.page_size + std::int64_t{c.tokens} * c.heads;
    run("fill_inputs", warps * sm90::kWarp, 1, problem, stream);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    constexpr std::int32_t kScoresAtOnce = 1 << 24;
    const IndexTopK& c = call();
    const std::vector<double> table = download("block_table", addresses, stream);
    kernels::Reference problem = problem_at(addresses);
    kernels::Rows& rows = problem.rows;
    const std::int32_t at_once = std::clamp(kScoresAtOnce / rows.width, 1, std::clamp(c.tokens, 1, kernels::kMaxRows));
    const gpu::DeviceBuffer buffer(sizeof(double) * at_once * rows.width);
    problem.scores = static_cast<double*>(buffer.data());
    std::vector<double> out;
    for (std::size_t request = 0; rows.first_token < c.tokens; rows.first_token += rows.count) {
      rows.count = std::min(at_once, c.tokens - rows.first_token);
      run("reference_scores", rows.width, rows.count, problem, stream);
      const auto scores = gpu::download<double>(buffer.data(), std::size_t{1} * rows.count * rows.width, stream);
      for (std::int32_t row = 0; row < rows.count; ++row) {
        const std::int32_t token = rows.first_token + row;
        while (requests_.queries.start(request + 1) <= token) ++request;
        const auto own = std::span(scores).subspan(std::size_t{1} * row * rows.width, requests_.lengths[token]);
        for (const std::int32_t position : best_positions(own, c.topk)) {
          const auto [page, offset] = std::div(position, c.cache.page_size);
          out.push_back(c.positions || position < 0
                            ? position
                            : table[request * c.table_pages + page] * c.cache.page_size + offset);
        }
      }
    }
    expect("out", expected, out, stream);
  }

 private:
  static IndexTopK call_for(const FlagValues& flags) {
    const Requests requests(flags);
    IndexTopK call;
    call.batch = requests.queries.requests();
    call.tokens = requests.queries.tokens();
    call.heads = integer_flag(flags, "--heads", 1, 1 << 10).value_or(call.heads);
    call.topk = integer_flag(flags, "--topk", 1, 1 << 20).value_or(call.topk);
    call.cache.page_size = integer_flag(flags, "--page-size", 1, 1 << 16).value_or(call.cache.page_size);
    const std::int64_t pages = mla::pool_pages(requests.contexts, call.cache.page_size);
    if (!std::in_range<std::int32_t>(pages)) throw InputError("--batch and --context need more than 2^31 pages.");
    call.cache.pages = static_cast<std::int32_t>(pages);
    call.table_pages = std::max(sm90::ceil_div(requests.contexts.back(), call.cache.page_size), 1);
    call.positions = flags.contains("--positions");
    if (requests.queries.is_ragged()) give(call.cu_seqlens_q);
    return call;
  }

  [[nodiscard]] kernels::Reference problem_at(plan::Addresses addresses) const {
    const IndexTopK c = bind(addresses);
    return {.rows = {.queries = attention::Ragged::of(c.cu_seqlens_q, c.batch, c.tokens),
                     .lengths = c.lengths,
                     .width = c.table_pages * c.cache.page_size,
                     .table = c.block_table,
                     .table_stride = c.table_stride},
            .cache = ops::indexer::cache_of(c.cache),
            .heads = c.heads,
            .q = static_cast<std::uint32_t*>(addresses[index_of("q")]),
            .weights = static_cast<float*>(addresses[index_of("weights")])};
  }

  static void run(std::string_view kernel, std::int64_t threads, std::int32_t rows, const kernels::Reference& problem,
                  Stream stream) {
    const gpu::LaunchShape shape{.grid = {static_cast<std::uint32_t>((threads - 1) / kernels::kReferenceThreads + 1),
                                          static_cast<std::uint32_t>(rows)},
                                 .block = {kernels::kReferenceThreads}};
    gpu::launch(plan::load(indexer_check(kernel)), shape, stream, problem);
  }

  [[nodiscard]] plan::Tolerance tolerance(std::string_view /*output*/) const override { return {}; }

  Requests requests_;
};

const Registration kIndex(
    {.name = "index-topk",
     .flags = IndexTarget::kFlags,
     .make = make<IndexTarget>,
     .small_problems = {{{"--batch", "3"}, {"--context", "200"}, {"--lengths", "ragged"}, {"--topk", "60"}},
                        {{"--heads", "32"},
                         {"--q-len", "1,0,19"},
                         {"--context", "140"},
                         {"--topk", "16"},
                         {"--page-size", "16"},
                         {"--positions", ""}},
                        {{"--q-len", "0"}}},
     .shipped = {indexer_check("fill_inputs"), indexer_check("reference_scores")}});

}  // namespace
}  // namespace ridgeline::targets::indexer
