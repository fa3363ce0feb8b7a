#include "gpu/sparse_scenario.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "measure/compare.hpp"
#include "ops/mla/decode_plan.hpp"
#include "ops/mla/sparse.hpp"
#include "targets/mla/reference.hpp"

namespace ridgeline::testing {
namespace {

constexpr int kLatent = 512;
constexpr std::size_t kSparseGuardBytes = 4096;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

int width_of(const SparseCase& shape) {
  if (shape.selection.layout == CacheLayout::plain) return kLatent + shape.rope;
  return shape.selection.layout == CacheLayout::deepseek_v32 ? 576 : 512;
}

bool is_hole(int slot) { return slot % 7 == 2; }

/// None is a hole. Without `repeats`, a slot comes again only after all the others.
std::vector<int> draw_slots(int count, int slots, bool repeats, std::mt19937& random) {
  std::vector<int> filled(std::max(slots, 1));
  std::iota(filled.begin(), filled.end(), 0);
  std::erase_if(filled, is_hole);
  std::ranges::shuffle(filled, random);
  std::vector<int> drawn(count);
  for (int entry = 0; entry < count; ++entry) drawn[entry] = filled[(repeats ? random() : entry) % filled.size()];
  return drawn;
}

}  // namespace

SparseScenario::SparseScenario(SparseCase shape, Stream stream)
    : shape_(std::move(shape)), stream_(stream), random_(shape_.seed), width_(width_of(shape_)) {
  call_.batch = shape_.batch;
  call_.q_len = shape_.q_len;
  call_.heads = shape_.heads;
  call_.rope = width_ - kLatent;
  call_.dtype = shape_.dtype;
  call_.softmax_scale = shape_.softmax_scale.value_or(1 / std::sqrt(width_));
  call_.batch_invariant = shape_.batch_invariant;
  make_queries();
  call_.selection = make_list(shape_.selection);
  if (shape_.extra.topk > 0) call_.extra = make_list(shape_.extra);
  for (int head = 0; shape_.sink && head < shape_.heads; ++head) {
    sink_.push_back(head % 5 == 3 ? kInfinity : head % 5 == 4 ? -kInfinity : static_cast<float>(random_() % 90) / 10);
  }
  if (shape_.sink) call_.sink = upload(sink_);

  const std::int64_t heads = shape_.heads;
  const auto statistic = [&] {
    return QueryTensor<float>{static_cast<float*>(allocate(queries() * heads * 4)), shape_.q_len * heads, heads, 1};
  };
  call_.out = {allocate(queries() * heads * kLatent * 2), shape_.q_len * heads * kLatent, heads * kLatent, kLatent};
  call_.lse = statistic();
  if (shape_.max_logits) call_.max_logits = statistic();

  runtime::Runtime<ops::mla::SparseOp>::check(call_);
  const arch::Card& card = gpu::current_device().card;
  plan::Tiling tiling = ops::mla::default_decode_tiling(call_, card);
  if (!shape_.tiling.empty()) tiling = tiling.overridden_by(plan::Tiling::parse(shape_.tiling));
  if (const auto refusal = ops::mla::decode_refusal(call_, tiling, *card.architecture)) throw InputError(*refusal);
  prepared_ = plan::prepare(ops::mla::plan_decode(call_, tiling, card));
  workspace_ = {allocate(prepared_.plan.workspace_bytes), prepared_.plan.workspace_bytes};
}

void* SparseScenario::allocate(std::size_t bytes) {
  memory_.emplace_back(bytes, kSparseGuardBytes).reset(stream_);
  return memory_.back().data();
}

template <class T>
T* SparseScenario::upload(const std::vector<T>& values) {
  void* const data = allocate(values.size() * sizeof(T));
  if (!values.empty()) gpu::upload(data, values.data(), values.size() * sizeof(T), stream_);
  return static_cast<T*>(data);
}

void SparseScenario::make_queries() {
  const std::int64_t row = width_ + (shape_.strided ? 8 : 0);
  const std::int64_t token = shape_.strided ? row : row * shape_.heads;
  const std::int64_t head = shape_.strided ? row * queries() : row;
  std::vector<std::uint16_t> stored(row * shape_.heads * queries(), 0xFFFF);
  for (std::int64_t index = 0; index < std::int64_t{queries()} * shape_.heads * width_; ++index) {
    const std::uint16_t bits = random_16_bit(random_, shape_.dtype, shape_.q_size);
    const std::int64_t column = index % width_;
    const std::int64_t gap = shape_.strided && column >= kLatent ? 8 : 0;
    stored.at(index / width_ / shape_.heads * token + index / width_ % shape_.heads * head + column + gap) = bits;
    q_.push_back(decode_16_bit(bits, shape_.dtype));
  }
  const std::uint16_t* const data = upload(stored);
  call_.q = {data, token * shape_.q_len, token, head};
  if (shape_.strided && call_.rope > 0) call_.q_rope = {data + kLatent + 8, token * shape_.q_len, token, head};
}

Selection SparseScenario::make_list(const ListCase& shape) {
  const int pages = (shape.slots + shape.page_size - 1) / shape.page_size;
  List& list = lists_.emplace_back(
      List{.pool = HostPool({shape.layout, shape_.dtype, width_, pages, shape.page_size, shape_.strided ? 48 : 0}),
           .topk = shape.topk,
           .stride = shape.topk + (shape_.strided ? 3 : 0)});
  const int slots = list.pool.slots();
  for (int slot = 0; slot < slots; ++slot) {
    if (!is_hole(slot)) list.pool.randomise(slot, random_, shape_.cache_exponent);
    list.tokens.push_back(is_hole(slot) ? Values{} : list.pool.values(slot));
  }
  using Limits = std::numeric_limits<std::int32_t>;
  const std::array bad{-1, slots, Limits::min(), Limits::max()};
  for (int query = 0; query < queries(); ++query) {
    const int length = shape.lengths.empty() ? shape.topk : shape.lengths[query % shape.lengths.size()];
    list.lengths.push_back(length);
    const std::vector<int> drawn = draw_slots(list.stride, slots, shape.repeats, random_);
    for (int entry = 0; entry < list.stride; ++entry) {
      const bool is_bad = static_cast<int>(random_() % 100) < shape.bad_percent;
      const bool counts = entry < std::min(length, shape.topk);
      list.indices.push_back(!counts ? 2 : is_bad ? bad.at(random_() % bad.size()) : drawn[entry]);
    }
  }
  return {.cache = list.pool.described_at(upload(list.pool.bytes())),
          .indices = {upload(list.indices), std::int64_t{list.stride} * shape_.q_len, list.stride},
          .topk = shape.topk,
          .lengths = {shape.lengths.empty() ? nullptr : upload(list.lengths), shape_.q_len, 1}};
}

void SparseScenario::select(int query, const std::vector<std::int32_t>& indices) {
  List& list = lists_.front();
  const auto row = std::span(list.indices).subspan(query * list.stride, list.topk);
  std::fill(std::ranges::copy(indices, row.begin()).out, row.end(), -1);
  auto* const on_device = const_cast<std::int32_t*>(call_.selection.indices.data) + query * list.stride;
  gpu::upload(on_device, row.data(), row.size_bytes(), stream_);
}

void SparseScenario::launch() const {
  runtime::Runtime<ops::mla::SparseOp>::enqueue(call_, prepared_, workspace_, stream_);
}

std::vector<std::uint16_t> SparseScenario::out() const {
  return gpu::download<std::uint16_t>(call_.out.data, std::size_t{kLatent} * queries() * shape_.heads, stream_);
}

SparseScenario::Row SparseScenario::attend(int query, int head) const {
  const double* const q = &q_.at((std::int64_t{query} * shape_.heads + head) * width_);
  const double scale = call_.softmax_scale.value();
  Row row{Values(kLatent), -HUGE_VAL, -HUGE_VAL};
  double weights = 0;
  for (const List& list : lists_) {
    std::vector<int> counts(list.tokens.size());
    for (int entry = 0; entry < std::min(list.lengths[query], list.topk); ++entry) {
      const int slot = list.indices[query * list.stride + entry];
      if (slot >= 0 && slot < list.pool.slots()) ++counts[slot];
    }
    for (std::size_t slot = 0; slot < counts.size(); ++slot) {
      if (counts[slot] == 0) continue;
      const Values& token = list.tokens[slot];
      const double score = scale * std::inner_product(token.begin(), token.end(), q, 0.0);
      const double weight = counts[slot] * std::exp(score);
      row.max_logit = std::max(row.max_logit, score);
      weights += weight;
      for (int column = 0; column < kLatent; ++column) row.out[column] += weight * token.at(column);
    }
  }
  if (weights == 0) return row;
  row.lse = std::log(weights);
  for (double& value : row.out) value /= weights + (sink_.empty() ? 0 : std::exp(double{sink_[head]}));
  return row;
}

::testing::AssertionResult SparseScenario::right() const {
  Values out;
  Values lse;
  Values max_logits;
  for (int index = 0; index < queries() * shape_.heads; ++index) {
    const Row row = attend(index / shape_.heads, index % shape_.heads);
    out.insert(out.end(), row.out.begin(), row.out.end());
    lse.push_back(row.lse);
    max_logits.push_back(row.max_logit);
  }
  std::string failures;
  const auto judge = [&](const plan::Buffer& buffer, const void* data, const Values& expected) {
    if (data == nullptr) return;
    failures +=
        measure::compare(buffer, gpu::download<std::byte>(data, plan::byte_count(buffer), stream_), expected).failure;
  };
  using plan::Role;
  const bool bf16 = shape_.dtype == DataType::bf16;
  const plan::Tolerance rows{.relative_l2 = bf16 ? 3e-3 : 5e-4, .row_relative_l2 = bf16 ? 6e-3 : 1e-3};
  const plan::Tolerance scores = targets::mla::kLseTolerance;
  judge({"out", bf16 ? DataType::bf16 : DataType::fp16, {queries(), shape_.heads, kLatent}, Role::out, rows},
        call_.out.data, out);
  judge({"lse", DataType::fp32, {queries(), shape_.heads}, Role::out, scores}, call_.lse.data, lse);
  judge({"max_logits", DataType::fp32, {queries(), shape_.heads}, Role::out, scores}, call_.max_logits.data,
        max_logits);
  for (const measure::GuardedBuffer& buffer : memory_) failures += buffer.breach(stream_).value_or("");
  if (failures.empty()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << ops::mla::decode_class(call_) << "; " << prepared_.plan.tiling.to_string()
                                       << "; seed " << shape_.seed << ": " << failures;
}

void SparseTest::check(const SparseCase& shape) const {
  const SparseScenario scenario(shape, stream());
  scenario.launch();
  EXPECT_TRUE(scenario.right());
}

}  // namespace ridgeline::testing
