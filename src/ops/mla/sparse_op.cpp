#include "ops/mla/sparse_op.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "gpu/kernel.hpp"
#include "mla/sparse_view.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/planned_op.hpp"
#include "ops/mla/reference.hpp"
#include "ops/mla/sparse_launch.hpp"
#include "ops/mla/sparse_validate.hpp"
#include "sm90/portable.hpp"

namespace ridgeline::ops::mla {
namespace {

namespace view = ridgeline::mla::reference;
using Integers = std::vector<std::int32_t>;
using plan::Role;

// The rest of `buffers()`, in order. Each selection has a cache, indices and lengths.
constexpr std::size_t kSink = 3;
constexpr std::array<std::size_t, 2> kCaches = {4, 7};
constexpr std::size_t kToIndices = 1;
constexpr std::size_t kToLengths = 2;

/// In the order of `input_kinds()`.
enum class Kind : std::uint8_t {
  random,  ///< N(0, 1), and full lists of distinct slots
  level,   ///< q is 0, so all tokens weigh the same, and one that is dropped or repeated shows in out and lse
  ragged,  ///< peaked scores; lists of any length, with repeats and bad indices; NaN in slots that none selects
};

compile::Variant reference_variant(std::string_view kernel) {
  return {"mla/sparse_reference.cuh", "ridgeline::mla::reference::" + std::string(kernel)};
}

Selection unbound_selection(const SparseProblem& problem, const ProblemList& list) {
  const std::int64_t slots = list.topk == 0 ? 0 : std::int64_t{problem.batch} * problem.context;
  const std::int64_t width = token_bytes(list.layout, kSparseLatent + problem.rope) / cache_element_bytes(list.layout);
  return {.cache = {.layout = list.layout,
                    .pages = sm90::ceil_div<std::int64_t>(slots, problem.page_size),
                    .page_size = problem.page_size,
                    .page_stride = sm90::round_up<std::int64_t>(width * problem.page_size, 16),
                    .token_stride = width},
          .indices = {nullptr, std::int64_t{list.topk} * problem.q_len, list.topk},
          .topk = list.topk,
          .lengths = {nullptr, problem.q_len, 1}};
}

MlaSparse unbound_call(const SparseProblem& problem) {
  MlaSparse call;
  call.batch = problem.batch;
  call.q_len = problem.q_len;
  call.heads = problem.heads;
  call.rope = problem.rope;
  call.dtype = problem.dtype;
  call.q = packed_rows<const void>(problem, kSparseLatent + problem.rope);
  call.selection = unbound_selection(problem, problem.selection);
  call.extra = unbound_selection(problem, problem.extra);
  call.out = packed_rows<void>(problem, kSparseLatent);
  call.lse = packed_rows<float>(problem, 1);
  call.batch_invariant = problem.batch_invariant;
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

class SparseOp final : public PlannedOp {
 public:
  explicit SparseOp(const SparseProblem& problem) : problem_(problem), call_(unbound_call(problem)) {
    validate_shape(call_);
  }

  [[nodiscard]] std::string describe() const override { return mla::describe(problem_); }
  [[nodiscard]] arch::Work work() const override { return mla::work(problem_); }

  [[nodiscard]] std::vector<plan::Buffer> buffers() const override {
    const CacheLayout layout = call_.selection.cache.layout;
    const bool bf16 = call_.dtype == DataType::bf16;
    const plan::Tolerance tolerance = out_tolerance(call_.dtype);
    const DataType type = bf16 ? DataType::bf16 : DataType::fp16;
    std::vector<plan::Buffer> buffers{
        {"out", type, {call_.batch, call_.q_len, call_.heads, kSparseLatent}, Role::out, tolerance},
        {"lse", DataType::fp32, {call_.batch, call_.q_len, call_.heads}, Role::out, kLseTolerance}};
    const auto add = [&](std::string name, DataType element, std::vector<std::int64_t> shape) {
      buffers.push_back({std::move(name), element, std::move(shape), Role::in, {}});
    };
    add("q", type, {call_.batch, call_.q_len, call_.heads, kSparseLatent + call_.rope});
    add("sink", DataType::fp32, {call_.heads});
    for (std::size_t which = 0; which < list_count(); ++which) {
      const Selection& selection = which == 0 ? call_.selection : call_.extra;
      const std::string prefix = which == 0 ? "" : "extra_";
      add(prefix + "cache", layout == CacheLayout::plain ? type : DataType::uint8,
          {selection.cache.pages, selection.cache.page_stride});
      add(prefix + "indices", DataType::int32, {call_.batch, call_.q_len, selection.topk});
      add(prefix + "lengths", DataType::int32, {call_.batch, call_.q_len});
    }
    return buffers;
  }

  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random", "level", "ragged"}; }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    constexpr std::array<float, 3> kDeviations = {1, 0, 3};
    constexpr std::uint8_t kNanByte = 0xFF;
    const bool ragged = static_cast<Kind>(kind) == Kind::ragged;
    const view::SparseInputs inputs{.seed = seed, .q_deviation = kDeviations.at(kind), .has_holes = ragged};
    const view::SparseView whole = view_of(addresses);
    const auto upload = [&](std::size_t buffer, const auto& values) {
      gpu::upload(addresses[buffer], values.data(), std::span(values).size_bytes(), stream);
    };
    std::mt19937_64 random(seed);
    std::vector<float> sink(call_.heads);
    std::ranges::generate(sink, [&] { return std::uniform_real_distribution<float>(0, 10)(random); });
    upload(kSink, sink);
    for (std::size_t which = 0; which < list_count(); ++which) {
      const view::List& list = std::span(whole.lists)[which];
      Integers indices = random_indices(problem_, list.topk, random);
      Integers lengths(whole.queries, list.topk);
      if (ragged) roughen(indices, lengths, list, inputs, random);
      upload(kCaches.at(which) + kToIndices, indices);
      upload(kCaches.at(which) + kToLengths, lengths);
      gpu::memset(list.pool, kNanByte, list.slots / list.page_size * list.page_bytes, stream);
    }
    const std::int64_t rows = std::max<std::int64_t>(whole.lists[0].slots, whole.queries * whole.heads);
    gpu::launch(plan::load(reference_variant("fill_sparse")), shape_for(rows / 8 + 1), stream, whole, inputs);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    const view::SparseView whole = view_of(addresses);
    gpu::launch(plan::load(reference_variant("attend_sparse")), shape_for(whole.queries * whole.heads), stream, whole,
                expected[kOut], expected[kLse]);
  }

  void launch(const plan::Prepared& prepared, plan::Addresses addresses, Workspace workspace,
              Stream stream) const override {
    MlaSparse call = call_;
    call.out.data = addresses[kOut];
    call.lse.data = static_cast<float*>(addresses[kLse]);
    call.q.data = addresses[kQ];
    call.sink = sink_in(addresses);
    for (std::size_t which = 0; which < list_count(); ++which) {
      Selection& selection = which == 0 ? call.selection : call.extra;
      selection.cache.data = addresses[kCaches.at(which)];
      selection.indices.data = static_cast<const std::int32_t*>(addresses[kCaches.at(which) + kToIndices]);
      selection.lengths.data = static_cast<const std::int32_t*>(addresses[kCaches.at(which) + kToLengths]);
    }
    launch_sparse(prepared, call, workspace, stream);
  }

 private:
  [[nodiscard]] DecodeShape shape() const override { return call_; }

  [[nodiscard]] std::size_t list_count() const { return call_.extra.topk > 0 ? 2 : 1; }

  [[nodiscard]] const float* sink_in(plan::Addresses addresses) const {
    return problem_.sink ? static_cast<const float*>(addresses[kSink]) : nullptr;
  }

  static gpu::LaunchShape shape_for(std::int64_t blocks) {
    constexpr std::int64_t kMaxBlocks = 65536;
    return {.grid = {static_cast<std::uint32_t>(std::min(blocks, kMaxBlocks))}, .block = {view::kThreads}};
  }

  [[nodiscard]] view::List list_of(const Selection& selection, plan::Addresses from_cache) const {
    const PagedCache& cache = selection.cache;
    const int bytes = cache_element_bytes(cache.layout);
    return {.encoding = info_of(cache.layout).encoding,
            .fp16 = call_.dtype == DataType::fp16,
            .page_scales = info_of(cache.layout).page_scales,
            .pool = static_cast<std::uint8_t*>(from_cache.front()),
            .page_bytes = cache.page_stride * bytes,
            .token_bytes = static_cast<int>(cache.token_stride * bytes),
            .page_size = cache.page_size,
            .slots = static_cast<int>(cache.pages * cache.page_size),
            .indices = static_cast<const int*>(from_cache[kToIndices]),
            .lengths = static_cast<const int*>(from_cache[kToLengths]),
            .topk = selection.topk};
  }

  [[nodiscard]] view::SparseView view_of(plan::Addresses addresses) const {
    return {.queries = std::int64_t{call_.batch} * call_.q_len,
            .heads = call_.heads,
            .width = kSparseLatent + call_.rope,
            .q_format = call_.dtype == DataType::bf16 ? view::Format::bf16 : view::Format::fp16,
            .q = static_cast<std::uint8_t*>(addresses[kQ]),
            .lists = {list_of(call_.selection, addresses.subspan(kCaches[0])),
                      list_count() > 1 ? list_of(call_.extra, addresses.subspan(kCaches[1])) : view::List{}},
            .sink = sink_in(addresses)};
  }

  SparseProblem problem_;
  MlaSparse call_;
};

}  // namespace

std::unique_ptr<plan::Op> make_sparse_op(const SparseProblem& problem) { return std::make_unique<SparseOp>(problem); }

}  // namespace ridgeline::ops::mla
