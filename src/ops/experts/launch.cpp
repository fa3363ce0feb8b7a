// The workspace of a mixture of experts, and binding a call's pointers to its kernels.
#include <bit>
#include <cmath>

#include "base/data_type.hpp"
#include "gpu/tensor_map.hpp"
#include "ops/experts/experts.hpp"
#include "ops/gemm/rows.hpp"

namespace ridgeline::ops::experts {
namespace {

using sm90::ceil_div;
using sm90::Divisor;

std::uint32_t size(std::int64_t value) { return static_cast<std::uint32_t>(value); }

/// Addresses are worked out as integers, since a plan has no workspace.
template <class Element>
Element* moved(Element* start, std::int64_t elements) {
  return std::bit_cast<Element*>(std::bit_cast<std::int64_t>(start) +
                                 elements * static_cast<std::int64_t>(sizeof(Element)));
}

/// h of the routed experts or of the shared one, from position `first` on.
struct Intermediate {
  std::int64_t first = 0;
  std::int64_t rows = 0;
  moe::u16* values = nullptr;
  char* quantised = nullptr;
  float* scales = nullptr;
};

/// The workspace of sorted tokens. That of a few needs only its start, for h.
class Layout {
 public:
  Layout(const Experts& call, const ExpertsClass& problem, void* workspace) : start_(static_cast<char*>(workspace)) {
    const std::int64_t pairs = std::int64_t{call.tokens} * call.top_k;
    const std::int64_t shared_rows = problem.shared.width > 0 ? call.tokens : 0;
    routed = intermediate(problem.routed, 0, pairs + (problem.has_shared_apart() ? 0 : shared_rows));
    if (problem.has_shared_apart()) shared = intermediate(problem.shared, pairs, shared_rows);
    y = take<moe::u16>((pairs + shared_rows) * call.hidden);
    counts = take<moe::TileCounts>(1);
    tiles =
        take<moe::TokenTile>(routed_tiles(call, moe::kAtomRows) + ceil_div<std::int64_t>(shared_rows, moe::kAtomRows));
    sources = take<moe::i32>(pairs + shared_rows);
    positions = take<moe::i32>(pairs);
    const moe::Preparation preparation = preparation_for(problem.routed);
    if (preparation == moe::Preparation::none) return;
    const std::int64_t values = std::int64_t{call.tokens} * call.hidden;
    x_stride = (problem.routed.is_quantised() ? 1 : 2) * std::int64_t{call.hidden};
    x = take<char>(call.tokens * x_stride);
    if (problem.routed.is_quantised()) x_scales = take<float>(values / moe::kScaleBlock);
  }

  /// The most that any routing gives: each expert's last tile may be short.
  static std::int64_t routed_tiles(const Experts& call, int block_m) {
    const std::int64_t pairs = std::int64_t{call.tokens} * call.top_k;
    return std::min(pairs, pairs / block_m + call.experts);
  }

  Intermediate routed;
  Intermediate shared;
  moe::u16* y = nullptr;
  moe::TileCounts* counts = nullptr;
  moe::TokenTile* tiles = nullptr;
  moe::i32* sources = nullptr;
  moe::i32* positions = nullptr;
  char* x = nullptr;
  std::int64_t x_stride = 0;
  float* x_scales = nullptr;
  std::int64_t bytes = 0;

 private:
  template <class Element>
  Element* take(std::int64_t count) {
    constexpr std::int64_t kAlignment = 256;
    auto* const taken = std::bit_cast<Element*>(moved(start_, bytes));
    bytes += sm90::round_up(count * static_cast<std::int64_t>(sizeof(Element)), kAlignment);
    return taken;
  }

  Intermediate intermediate(const Kind& kind, std::int64_t first, std::int64_t rows) {
    Intermediate h{first, rows, take<moe::u16>(rows * kind.width)};
    if (!kind.is_quantised()) return h;
    h.quantised = take<char>(rows * kind.width);
    h.scales = take<float>(rows * kind.width / moe::kScaleBlock);
    return h;
  }

  char* start_;
};

moe::Matrices matrices_of(const ExpertWeights& weights, std::int64_t hidden, Product product) {
  const bool is_up = product == Product::up;
  const std::int64_t n = is_up ? std::int64_t{2} * weights.width : hidden;
  const Storage storage = Storage::of(weights, n, is_up ? hidden : weights.width);
  const std::int64_t row = storage.columns * base::bytes_of(storage.type);
  const std::int64_t scale_row = storage.scale_columns * base::bytes_of(storage.scale_type);
  return {static_cast<const char*>(is_up ? weights.w1 : weights.w2),
          row,
          n * row,
          static_cast<const char*>(is_up ? weights.w1_scales : weights.w2_scales),
          scale_row,
          storage.scale_rows * scale_row};
}

gpu::TensorMap weights_map(const moe::Matrices& matrices, std::int64_t experts, const moe::Tiling& kernel) {
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const int halves = kernel.gated() ? 2 : 1;
  const int box_bytes = std::min(kernel.b_row_bytes(), moe::kBlockKBytes);
  const std::int64_t row_block = moe::kAtomRows * matrices.row_stride;
  const std::int64_t half = matrices.expert_stride / halves;
  return gpu::encode_tensor_map(
      {.base = matrices.data,
       .element = DataType::uint8,
       .rank = 5,
       .extents = {wide(matrices.row_stride), moe::kAtomRows, wide(halves), wide(half / row_block), wide(experts)},
       .stride_bytes = {0, wide(matrices.row_stride), wide(half), wide(row_block), wide(matrices.expert_stride)},
       .box = {size(box_bytes), moe::kAtomRows, size(halves), size(kernel.columns() / moe::kAtomRows), 1},
       .swizzle = box_bytes == moe::kBlockKBytes ? gpu::Swizzle::bytes_128 : gpu::Swizzle::bytes_64});
}

// Among the kernels of `variants_of`, from the end.
constexpr int kSortIndex = -2;
constexpr int kCombineIndex = -1;

/// Goes through a call's launches. `Sink` has `kernel(index, shape, params...)` and `pass(pass)`.
/// Its `sort(shape, params)` is the first, and its `map` makes a tensor map.
template <class Sink>
class Chain {
 public:
  Chain(const Experts& call, const Ready& ready, void* workspace, Sink& sink)
      : call_(&call),
        ready_(&ready),
        problem_(ExpertsClass::of(call)),
        layout_(call, problem_, workspace),
        sink_(&sink) {}

  void run() {
    if (ready_->tiling.is_few()) return few();
    sort();
    const std::int64_t routed = Layout::routed_tiles(*call_, ready_->tiling.tokens);
    const std::int64_t shared = problem_.shared.width > 0 ? ceil_div(call_->tokens, ready_->tiling.tokens) : 0;
    if (problem_.has_shared_apart()) {
      products({problem_.routed, &ready_->tiling, &call_->routed, nullptr, layout_.routed, moved(layout_.tiles, shared),
                counter(offsetof(moe::TileCounts, routed)), routed});
      products({problem_.shared, &ready_->shared, nullptr, &call_->shared, layout_.shared, layout_.tiles,
                counter(offsetof(moe::TileCounts, shared)), shared});
    } else {
      products({problem_.routed, &ready_->tiling, &call_->routed, shared > 0 ? &call_->shared : nullptr, layout_.routed,
                layout_.tiles, counter(offsetof(moe::TileCounts, all)), routed + shared});
    }
    combine();
  }

 private:
  /// The experts that share two launches: the routed ones, the shared one, or both.
  struct Group {
    Kind kind;
    const ExpertsTiling* tiling;
    const ExpertWeights* routed;
    const ExpertWeights* shared;
    Intermediate h;
    moe::TokenTile* tiles;
    const moe::i32* count;
    std::int64_t most_tiles;
  };

  /// The member of the workspace's `TileCounts` at `offset`.
  [[nodiscard]] moe::i32* counter(std::size_t offset) const {
    return std::bit_cast<moe::i32*>(moved(std::bit_cast<char*>(layout_.counts), static_cast<std::int64_t>(offset)));
  }
  [[nodiscard]] float clamp() const { return call_->clamp.value_or(HUGE_VALF); }
  [[nodiscard]] std::int64_t stride_of(std::int64_t stride) const { return call_->tokens > 1 ? stride : 0; }

  void few() const {
    const Experts& call = *call_;
    const ExpertsTiling& tiling = ready_->tiling;
    const auto matrices = [&](const ExpertWeights& weights, Product product) {
      return weights.w1 != nullptr ? matrices_of(weights, call.hidden, product) : moe::Matrices{};
    };
    const moe::FewParams params{
        .routing = routing_of(call),
        .hidden = call.hidden,
        .width = problem_.routed.width,
        .shared_width = problem_.shared.width,
        .slot_chunks = Divisor::of(problem_.routed.width / chunk_values(problem_.routed.weights)),
        .routed_threads = problem_.routed_threads(),
        .clamp = clamp(),
        .x = static_cast<const moe::u16*>(call.x.data),
        .x_stride = call.x.stride,
        .h = layout_.routed.values,
        .out = static_cast<moe::u16*>(call.out.data),
        .out_stride = call.out.stride,
        .w1 = matrices(call.routed, Product::up),
        .w2 = matrices(call.routed, Product::down),
        .shared_w1 = matrices(call.shared, Product::up),
        .shared_w2 = matrices(call.shared, Product::down)};
    const auto launch = [&](Product product, std::int64_t rows, std::int32_t columns) {
      const moe::Tiling kernel = tiling.kernel(problem_.routed, product);
      const int threads = tiling.few_threads(problem_, product);
      sink_->kernel(static_cast<int>(product),
                    {.grid = {size(std::max<std::int64_t>(rows, 1)), size(columns / kernel.columns())},
                     .block = {size(threads)},
                     .shared_bytes = size(tiling.few_shared_bytes(problem_, product)),
                     .dependent_launch = true},
                    params);
    };
    launch(Product::up, std::int64_t{call.tokens} * (call.top_k + (params.shared_width > 0 ? 1 : 0)),
           std::max(params.width, params.shared_width));
    launch(Product::down, call.tokens, call.hidden);
  }

  void sort() const {
    moe::Prologue x = gemm::prologue_from({call_->x.data, call_->tokens, call_->hidden, call_->x.stride, 2});
    x.to = layout_.x;
    x.to_stride = layout_.x_stride;
    x.scales = layout_.x_scales;
    x.scales_row_stride = x.row_blocks.value;
    x.scales_k_stride = 1;
    const std::int64_t chunks =
        layout_.x_stride > 0 ? std::int64_t{call_->tokens} * call_->hidden / moe::kChunkValues : 0;
    constexpr int kMaxPairsOfOneBlock = 2 * moe::kSortThreads;
    const int sorters = call_->tokens * call_->top_k > kMaxPairsOfOneBlock ? moe::kMaxSorters : 1;
    // All blocks are resident at once. Clusters cannot fill every SM.
    const std::int64_t room = std::max(sorters == 1 ? ready_->sm_count : ready_->sm_count * 10 / 11 / sorters, 2) - 1;
    const std::int64_t clusters = 1 + std::min(ceil_div(chunks, std::int64_t{moe::kSortThreads} * sorters), room);
    const bool swaps = ready_->tiling.swapped;
    sink_->sort({.grid = {size(clusters * sorters)},
                 .block = {moe::kSortThreads},
                 .cluster = {size(sorters)},
                 .dependent_launch = true},
                moe::SortParams{routing_of(*call_), Divisor::of(ready_->tiling.tokens),
                                swaps ? moe::kBlockMStep : moe::kWgmmaM, sorters, problem_.shared.width > 0,
                                layout_.counts, layout_.tiles, layout_.sources, layout_.positions, x});
  }

  /// One or two launches, with a pass between them if h is quantised.
  void products(const Group& group) {
    const std::int64_t width = group.kind.width;
    const Intermediate& h = group.h;
    const moe::Tiling kernel = group.tiling->kernel(group.kind);
    moe::WeightMaps<gpu::TensorMap> maps{};
    moe::ProductParams up = product(group, Product::up, maps);
    const bool is_prepared = preparation_for(group.kind) != moe::Preparation::none;
    up.a = is_prepared ? layout_.x : static_cast<const char*>(call_->x.data);
    up.a_stride = size(is_prepared ? layout_.x_stride : 2 * stride_of(call_->x.stride));
    up.a_scales = layout_.x_scales;
    up.out = moved(h.values, -h.first * width);

    moe::ProductParams down = product(group, Product::down, maps);
    down.a = group.kind.is_quantised() ? moved(h.quantised, -h.first * width) : std::bit_cast<const char*>(up.out);
    down.a_stride = size((group.kind.is_quantised() ? 1 : 2) * width);
    down.a_scales = moved(h.scales, -h.first * width / moe::kScaleBlock);
    down.out = layout_.y;

    // In small tiles, nearly all weights are read once.
    const moe::u64 policy =
        group.routed != nullptr && kernel.block_m <= 2 * moe::kBlockMStep ? sm90::kEvictFirst : sm90::kEvictNormal;
    moe::GroupedParams params{group.count,
                              group.tiles,
                              nullptr,
                              layout_.sources,
                              Divisor::of(up.column_tiles),
                              Divisor::of(ceil_div(down.column_tiles, group.tiling->run)),
                              group.tiling->run,
                              clamp(),
                              policy,
                              up,
                              down,
                              {}};
    // Lines outlast the others only if those are evicted first.
    if (policy == sm90::kEvictFirst) plan_prefetch(params, group.shared != nullptr);
    const std::int64_t tickets = group.most_tiles * std::max(params.up_tickets.value, params.down_tickets.value);
    const std::int64_t blocks =
        std::clamp<std::int64_t>(tickets, 1, std::int64_t{ready_->sm_count} * kernel.blocks_per_sm());
    const auto launch = [&] {
      params.next_ticket = moved(counter(offsetof(moe::TileCounts, next_tickets)), launched_);
      sink_->kernel(launched_++,
                    {.grid = {size(blocks)},
                     .block = {size(kernel.threads())},
                     .shared_bytes = size(kernel.shared_bytes()),
                     .dependent_launch = true},
                    params, maps);
    };
    launch();
    if (!group.kind.is_quantised()) return;
    // Rows that no pair has are quantised too, and never read.
    moe::Prologue pass = gemm::prologue_from({h.values, h.rows, width, width, 2});
    pass.to = h.quantised;
    pass.to_stride = width;
    pass.scales = h.scales;
    pass.scales_row_stride = pass.row_blocks.value;
    pass.scales_k_stride = 1;
    sink_->pass(gemm::prologue_pass(pass, DataType::bf16));
    launch();
  }

  /// The shared expert is sure to be needed, and with enough pairs so is nearly every other. Each of those has its
  /// first rows fetched, so that the hits are spread over the whole product and memory never waits for them.
  void plan_prefetch(moe::GroupedParams& params, bool has_shared) const {
    constexpr std::int64_t kMostSharedBytes = 4 << 20;
    constexpr std::int64_t kRoutedBytes = 16 << 20;
    constexpr std::int64_t kLeastPairsOfAnExpert = 3;
    const auto runs = [](const moe::Matrices& matrices, std::int32_t count, std::int64_t bytes) {
      const auto pieces =
          static_cast<std::int32_t>(std::min(bytes / count, matrices.expert_stride) / moe::WeightRuns::kPieceBytes);
      return moe::WeightRuns{matrices.data, matrices.expert_stride, Divisor::of(std::max(pieces, 1)), pieces * count};
    };
    if (has_shared) {
      params.prefetched[0] = runs(params.up.shared, 1, kMostSharedBytes);
      params.prefetched[1] = runs(params.down.shared, 1, kMostSharedBytes);
    }
    if (std::int64_t{call_->tokens} * call_->top_k >= kLeastPairsOfAnExpert * problem_.all_experts)
      params.prefetched[2] = runs(params.up.routed, std::max(call_->experts, 1), kRoutedBytes);
  }

  /// A product's sizes and weights, whose maps are set too.
  moe::ProductParams product(const Group& group, Product product, moe::WeightMaps<gpu::TensorMap>& maps) const {
    const moe::Tiling kernel = group.tiling->kernel(group.kind, product);
    moe::ProductParams params{};
    params.n = product == Product::up ? group.kind.width : call_->hidden;
    params.k = product == Product::up ? call_->hidden : group.kind.width;
    params.column_tiles = ceil_div(params.n, kernel.columns());
    params.steps = ceil_div(params.k, kernel.stage_k());
    const auto index = static_cast<std::size_t>(product);
    if (group.shared != nullptr) {
      params.shared = matrices_of(*group.shared, call_->hidden, product);
      maps.shared[index] = sink_->map(params.shared, 1, kernel);
    }
    if (group.routed != nullptr) params.routed = matrices_of(*group.routed, call_->hidden, product);
    // The kernel prefetches this one in any case.
    maps.routed[index] =
        group.routed != nullptr ? sink_->map(params.routed, call_->experts, kernel) : maps.shared[index];
    return params;
  }

  void combine() const {
    constexpr int kBlockColumns = moe::kCombineThreads * moe::kChunkValues;
    constexpr std::int64_t kMostBytesInL2 = 32 << 20;
    const std::int64_t row_bytes = 2 * std::int64_t{call_->hidden};
    const bool discards = (std::bit_cast<std::int64_t>(layout_.y) | row_bytes) % moe::kBlockKBytes == 0 &&
                          std::int64_t{call_->tokens} * call_->top_k * row_bytes <= kMostBytesInL2;
    sink_->kernel(
        kCombineIndex,
        {.grid = {size(std::max(call_->tokens, 1)), size(ceil_div(call_->hidden, kBlockColumns))},
         .block = {moe::kCombineThreads},
         .dependent_launch = true},
        moe::CombineParams{routing_of(*call_), call_->hidden, problem_.shared.width > 0, discards, layout_.positions,
                           layout_.y, static_cast<moe::u16*>(call_->out.data), call_->out.stride});
  }

  const Experts* call_;
  const Ready* ready_;
  ExpertsClass problem_;
  Layout layout_;
  Sink* sink_;
  int launched_ = 0;  ///< kernels of products
};

/// Lists the kernels, and then the passes.
struct Planner {
  std::vector<compile::Variant> variants;
  std::vector<plan::Launch> launches = std::vector<plan::Launch>(variants.size());

  void kernel(int index, const gpu::LaunchShape& shape, const auto&... params) {
    if (index < 0) index += static_cast<int>(variants.size());
    launches.at(index) =
        plan::Launch({.variant = variants.at(index), .shape = shape, .has_loaders = sizeof...(params) > 1});
  }
  void sort(const gpu::LaunchShape& shape, const moe::SortParams& params) { kernel(kSortIndex, shape, params); }
  void pass(const gemm::Pass& pass) { launches.push_back(pass.launch()); }
  static gpu::TensorMap map(const auto&... /*arguments*/) { return {}; }
};

struct Launcher {
  std::span<const gpu::Kernel> kernels;
  const gemm::PreparedPasses* passes;
  Stream stream;
  const OwnSort* own_sort;
  std::size_t passed = 0;

  void kernel(int index, const gpu::LaunchShape& shape, const auto&... params) const {
    gpu::launch(kernels[index < 0 ? std::ssize(kernels) + index : index], shape, stream, params...);
  }
  void sort(const gpu::LaunchShape& shape, const moe::SortParams& params) const {
    if (own_sort != nullptr) return (*own_sort)(params);
    kernel(kSortIndex, shape, params);
  }
  void pass(const gemm::Pass& pass) { passes->enqueue(passed++, pass, stream); }
  static gpu::TensorMap map(const auto&... arguments) { return weights_map(arguments...); }
};

Ready unloaded(const Experts& call, const plan::Tiling& named, const arch::Card& card) {
  const ExpertsClass problem = ExpertsClass::of(call);
  const ExpertsTiling tiling = ExpertsTiling::of(named);
  return {tiling,
          problem.has_shared_apart() && !tiling.is_few() ? shared_tiling(problem, tiling.tokens) : tiling,
          {},
          card.sm_count};
}

}  // namespace

moe::Routing routing_of(const Experts& call) {
  return {.tokens = call.tokens,
          .top_k = Divisor::of(call.top_k),
          .experts = call.experts,
          .all_experts = call.expert_map != nullptr ? call.all_experts : call.experts,
          .ids = {call.ids.data, call.ids.stride, call.ids_dtype == DataType::int64},
          .weights = call.weights.data,
          .weights_stride = call.weights.stride,
          .expert_map = call.expert_map};
}

std::size_t workspace_bytes(const Experts& call) {
  return call.tokens == 0 ? 0 : Layout(call, ExpertsClass::of(call), nullptr).bytes;
}

plan::Plan ExpertsOp::plan(const Call& call, const plan::Tiling& named, const arch::Card& card) {
  const Ready ready = unloaded(call, named, card);
  Planner planner{variants_of(class_of(call), ready.tiling)};
  Chain(call, ready, nullptr, planner).run();
  return {named, planner.launches, workspace_bytes(call)};
}

Ready ExpertsOp::ready(const Call& call, const plan::Prepared& prepared) {
  Ready ready = unloaded(call, prepared.plan.tiling, gpu::current_device().card);
  ready.kernels = prepared.kernels;
  ready.kernels.resize(variants_of(class_of(call), ready.tiling).size());
  ready.passes = {prepared, ready.kernels.size()};
  return ready;
}

void ExpertsOp::launch(const Call& call, const Ready& ready, const runtime::Allocator& allocate, Stream stream,
                       const OwnSort* sort) {
  Launcher launcher{ready.kernels, &ready.passes, stream, sort};
  Chain(call, ready, allocate(workspace_bytes(call)).data, launcher).run();
}

}  // namespace ridgeline::ops::experts
