// The target `mla-sparse`.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "gpu/kernel.hpp"
#include "mla/sparse_view.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/sparse.hpp"
#include "targets/mla/reference.hpp"
#include "targets/mla/sparse_problem.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets::mla {

using namespace ops::mla;  // NOLINT(google-build-using-namespace): the target is made of the op's parts

namespace {

namespace view = ridgeline::mla::reference;
using Integers = std::vector<std::int32_t>;

/// In the order of `input_kinds()`.
enum class Kind : std::uint8_t {
  random,  ///< N(0, 1), and full lists of distinct slots
  level,   ///< q is 0, so all tokens weigh the same, and one that is dropped or repeated shows in out and lse
  ragged,  ///< peaked scores; lists of any length, with repeats and bad indices; NaN in slots that none selects
};

compile::Variant reference_variant(std::string_view kernel) {
  return {"mla/sparse_reference.cuh", "ridgeline::mla::reference::" + std::string(kernel)};
}

Selection selection_for(const SparseProblem& problem, const ProblemList& list) {
  if (list.topk == 0) return {};
  const std::int64_t pages =
      sm90::ceil_div<std::int64_t>(std::int64_t{problem.batch} * problem.context, problem.page_size);
  Selection selection{.cache = {.layout = list.layout, .pages = pages, .page_size = problem.page_size},
                      .indices = {},
                      .topk = list.topk,
                      .lengths = {}};
  give(selection.lengths.data);
  return selection;
}

SparseCall call_for(const SparseProblem& problem) {
  SparseCall call;
  call.batch = problem.batch;
  call.q_len = problem.q_len;
  call.heads = problem.heads;
  call.rope = problem.rope;
  call.dtype = problem.dtype;
  call.selection = selection_for(problem, problem.selection);
  call.extra = selection_for(problem, problem.extra);
  call.softmax_scale = 1 / std::sqrt(kSparseLatent + problem.rope);
  call.batch_invariant = problem.batch_invariant;
  give(call.lse.data);
  if (problem.sink) give(call.sink);
  return call;
}

/// For each query token, `topk` different tokens of its request in random order, and -1 once those run out.
Integers random_indices(const SparseProblem& problem, int topk, std::mt19937_64& random) {
  Integers indices(std::int64_t{problem.batch} * problem.q_len * topk, -1);
  Integers order(topk == 0 ? 0 : problem.context);
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t query = 0; query < std::int64_t{problem.batch} * problem.q_len; ++query) {
    for (int entry = 0; entry < std::min(topk, problem.context); ++entry) {
      std::swap(order[entry], order[entry + random() % (problem.context - entry)]);
      indices[query * topk + entry] = static_cast<std::int32_t>(query / problem.q_len * problem.context) + order[entry];
    }
  }
  return indices;
}

void roughen(Integers& indices, Integers& lengths, const view::List& list, const view::SparseInputs& inputs,
             std::mt19937_64& random) {
  using Limits = std::numeric_limits<std::int32_t>;
  const std::array bad{-1, list.slots, Limits::min(), Limits::max()};
  std::int32_t previous = -1;
  for (std::int32_t& index : indices) {
    if (inputs.is_hole(index)) index = random() % 2 == 0 ? previous : bad.at(random() % bad.size());
    previous = index;
  }
  for (std::int32_t& length : lengths)
    length = static_cast<std::int32_t>(random() % (list.topk * 5 / 4 + 2)) - list.topk / 8;
}

class SparseTarget final : public OpTarget<SparseCall> {
 public:
  explicit SparseTarget(const SparseProblem& problem)
      : OpTarget("mla-sparse", "mla_sparse", call_for(problem)), problem_(problem) {}

  [[nodiscard]] std::string describe() const override { return mla::describe(problem_); }
  [[nodiscard]] arch::Work work() const override { return mla::work(problem_); }

  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random", "level", "ragged"}; }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    constexpr std::array<float, 3> kDeviations = {1, 0, 3};
    const bool ragged = static_cast<Kind>(kind) == Kind::ragged;
    const view::SparseInputs inputs{.seed = seed, .q_deviation = kDeviations.at(kind), .has_holes = ragged};
    const view::SparseView whole = view_of(addresses);
    const auto upload = [&](const void* input, const auto& values) {
      gpu::upload(runtime::writable_bytes(input), values.data(), std::span(values).size_bytes(), stream);
    };
    std::mt19937_64 random(seed);
    std::vector<float> sink(call().heads);
    std::ranges::generate(sink, [&] { return std::uniform_real_distribution<float>(0, 10)(random); });
    if (problem_.sink) upload(whole.sink, sink);
    for (const view::List& list : whole.lists) {
      if (list.topk == 0) continue;
      Integers indices = random_indices(problem_, list.topk, random);
      Integers lengths(whole.queries, list.topk);
      if (ragged) roughen(indices, lengths, list, inputs, random);
      upload(list.indices, indices);
      upload(list.lengths, lengths);
      gpu::memset(list.pool, kNanByte, list.slots / list.page_size * list.page_bytes, stream);
    }
    const std::int64_t rows = std::max<std::int64_t>(whole.lists[0].slots, whole.queries * whole.heads);
    gpu::launch(plan::load(reference_variant("fill_sparse")), shape_for(rows / 8 + 1), stream, whole, inputs);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    const view::SparseView whole = view_of(addresses);
    gpu::launch(plan::load(reference_variant("attend_sparse")), shape_for(whole.queries * whole.heads), stream, whole,
                expected[index_of("out")], expected[index_of("lse")]);
  }

 private:
  [[nodiscard]] plan::Tolerance tolerance(std::string_view output) const override {
    return output == "lse" ? kLseTolerance : out_tolerance(call().dtype);
  }

  static gpu::LaunchShape shape_for(std::int64_t blocks) {
    constexpr std::int64_t kMaxBlocks = 65536;
    return {.grid = {static_cast<std::uint32_t>(std::min(blocks, kMaxBlocks))}, .block = {view::kThreads}};
  }

  [[nodiscard]] view::List list_of(const Selection& selection) const {
    if (selection.topk == 0) return {};
    const PagedCache& cache = selection.cache;
    return {.encoding = info_of(cache.layout).encoding,
            .fp16 = call().dtype == DataType::fp16,
            .page_scales = info_of(cache.layout).page_scales,
            .pool = reinterpret_cast<std::uint8_t*>(runtime::writable_bytes(cache.data)),
            .page_bytes = cache.page_stride * cache_element_bytes(cache.layout),
            .token_bytes = ops::mla::token_bytes(cache.layout, kSparseLatent + call().rope),
            .page_size = cache.page_size,
            .slots = static_cast<int>(cache.pages * cache.page_size),
            .indices = selection.indices.data,
            .lengths = selection.lengths.data,
            .topk = selection.topk};
  }

  [[nodiscard]] view::SparseView view_of(plan::Addresses addresses) const {
    const SparseCall bound = bind(addresses);
    return {.queries = std::int64_t{bound.batch} * bound.q_len,
            .heads = bound.heads,
            .width = kSparseLatent + bound.rope,
            .q_format = bound.dtype == DataType::bf16 ? view::Format::bf16 : view::Format::fp16,
            .q = static_cast<std::uint8_t*>(addresses[index_of("q")]),
            .lists = {list_of(bound.selection), list_of(bound.extra)},
            .sink = bound.sink};
  }

  SparseProblem problem_;
};

FlagValues small_problem(const std::string& cache, FlagValues more = {}) {
  more.insert({{"--cache", cache},
               {"--heads", "3"},
               {"--batch", "2"},
               {"--context", "24"},
               {"--topk", "20"},
               {"--page-size", "5"}});
  return more;
}

const Registration kSparse(
    {.name = "mla-sparse",
     .flags = sparse_flags(),
     .make = [](const FlagValues& flags) { return make_sparse_op(sparse_problem_from_flags(flags)); },
     .small_problems = {small_problem("plain"), small_problem("v3.2", {{"--q-len", "2"}}),
                        small_problem("v3.2-no-rope"), small_problem("v4", {{"--sink", ""}}),
                        small_problem("v4.1", {{"--extra-cache", "v4.1-fp4-page-scales"}, {"--extra-topk", "30"}})}});

}  // namespace

std::unique_ptr<plan::Op> make_sparse_op(const SparseProblem& problem) {
  return std::make_unique<SparseTarget>(problem);
}

}  // namespace ridgeline::targets::mla
