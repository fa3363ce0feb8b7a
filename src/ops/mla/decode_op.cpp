#include "ops/mla/decode_op.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "ops/mla/decode_launch.hpp"
#include "ops/mla/planned_op.hpp"
#include "ops/mla/reference.hpp"
#include "ops/mla/validate.hpp"

namespace ridgeline::ops::mla {
namespace {

using plan::Role;

// The rest of `buffers()`, in order.
constexpr std::size_t kCache = 3;
constexpr std::size_t kTable = 4;
constexpr std::size_t kLengths = 5;
constexpr std::size_t kScales = 6;
constexpr std::size_t kQueryStarts = 7;

constexpr std::uint8_t kNanByte = 0xFF;

std::vector<std::int32_t> query_starts(const Problem& problem) {
  std::vector<std::int32_t> starts(problem.q_lens.size() + 1);
  std::partial_sum(problem.q_lens.begin(), problem.q_lens.end(), starts.begin() + 1);
  return starts;
}

/// The call on packed tensors. Its optional pointers are set, as planning needs, but lead to no device memory.
MlaDecode unbound_call(const Problem& problem) {
  static const std::int32_t placeholder_starts = 0;
  static float placeholder_lse = 0;
  const std::int64_t longest = problem.lengths.empty() ? 0 : std::ranges::max(problem.lengths);
  const std::int64_t table_width = (longest + problem.page_size - 1) / problem.page_size;
  const std::int64_t key_width = token_bytes(problem) / cache_element_bytes(problem.layout);

  MlaDecode call;
  call.batch = static_cast<std::int32_t>(problem.lengths.size());
  call.q_len = problem.q_len;
  call.heads = problem.heads;
  call.kv_heads = problem.kv_heads;
  call.latent = problem.latent;
  call.rope = problem.rope;
  call.dtype = problem.dtype;
  call.q = packed_rows<const void>(problem, problem.latent + problem.rope);
  call.q_starts = problem.q_lens.empty() ? nullptr : &placeholder_starts;
  call.q_tokens = query_starts(problem).back();
  call.cache = {.layout = problem.layout,
                .pages = pool_pages(problem.lengths, problem.page_size),
                .page_size = problem.page_size,
                .page_stride = key_width * problem.kv_heads * problem.page_size,
                .token_stride = key_width * problem.kv_heads,
                .head_stride = key_width};
  call.table = {.width = static_cast<std::int32_t>(table_width), .stride = table_width};
  call.out = packed_rows<void>(problem, problem.latent);
  call.lse = packed_rows<float>(problem, 1);
  call.lse.data = &placeholder_lse;
  call.causal = problem.causal;
  call.batch_invariant = problem.batch_invariant;
  return call;
}

template <class T>
void upload(void* device, const std::vector<T>& values, Stream stream) {
  if (!values.empty()) {
    gpu::upload(device, values.data(), values.size() * sizeof(T), stream);
  }
}

class DecodeOp final : public PlannedOp {
 public:
  explicit DecodeOp(Problem problem) : problem_(std::move(problem)), call_(unbound_call(problem_)) {
    validate_shape(call_);
  }

  [[nodiscard]] std::string describe() const override { return mla::describe(problem_); }
  [[nodiscard]] arch::Work work() const override { return mla::work(problem_); }

  /// The same requests much shorter, longer, and skewed, as far as they fit in a small part of any Hopper card.
  [[nodiscard]] std::vector<std::unique_ptr<plan::Op>> others_of_class() const override {
    constexpr double kMaxCacheBytes = 0x1p32;
    constexpr std::array<std::pair<double, Spread>, 3> kVariations = {
        {{0.125, Spread::ragged}, {4, Spread::ragged}, {1, Spread::skewed}}};
    const double tokens = std::accumulate(problem_.lengths.begin(), problem_.lengths.end(), 0.0);
    const double max_tokens = kMaxCacheBytes / token_bytes(problem_) / problem_.kv_heads;
    std::vector<std::unique_ptr<plan::Op>> others;
    for (const auto& [factor, spread] : kVariations) {
      const auto mean = static_cast<int>(std::min(tokens * factor, max_tokens) / std::max(call_.batch, 1));
      Problem other = problem_;
      other.lengths = spread_lengths(call_.batch, mean, spread);
      if (mean == 0 || other.lengths == problem_.lengths) {
        continue;
      }
      if (auto op = make_decode_op(std::move(other)); op->problem_class() == problem_class()) {
        others.push_back(std::move(op));
      }
    }
    return others;
  }

  [[nodiscard]] std::vector<plan::Buffer> buffers() const override {
    const DataType q_type = call_.dtype;
    const CacheLayout layout = call_.cache.layout;
    const auto input = [](std::string name, DataType type, std::vector<std::int64_t> shape) {
      return plan::Buffer{std::move(name), type, std::move(shape), Role::in, {}};
    };
    return {{"out", q_type == DataType::e4m3 ? DataType::bf16 : q_type, query_shape({call_.heads, call_.latent}),
             Role::out, out_tolerance(call_.dtype)},
            {"lse", DataType::fp32, query_shape({call_.heads}), Role::out, kLseTolerance},
            input("q", q_type, query_shape({call_.heads, call_.latent + call_.rope})),
            input("cache", layout == CacheLayout::plain ? q_type : DataType::uint8,
                  {call_.cache.pages, call_.cache.page_size, call_.kv_heads, call_.cache.head_stride}),
            input("table", DataType::int32, {call_.batch, call_.table.width}),
            input("lengths", DataType::int32, {call_.batch}),
            input("scales", DataType::fp32, {2}),
            input("q_starts", DataType::int32, {std::ssize(problem_.q_lens) + 1})};
  }

  /// In the order of `InputKind`.
  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random", "needle", "telescoping"}; }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    const Inputs inputs{.kind = static_cast<InputKind>(kind), .seed = seed};
    const auto scales = scales_for(inputs.kind);
    upload(addresses[kTable], shuffled_table(problem_.lengths, problem_.page_size, call_.table.width, seed), stream);
    upload(addresses[kLengths], problem_.lengths, stream);
    upload(addresses[kScales], std::vector{scales.q, scales.cache}, stream);
    upload(addresses[kQueryStarts], query_starts(problem_), stream);
    gpu::memset(addresses[kCache], kNanByte, plan::byte_count(buffers()[kCache]), stream);
    fill_inputs(bind(addresses), inputs, stream);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    reference_decode(bind(addresses), static_cast<double*>(expected[kOut]), static_cast<double*>(expected[kLse]),
                     stream);
  }

  void launch(const plan::Prepared& prepared, plan::Addresses addresses, Workspace workspace,
              Stream stream) const override {
    if (has_queries(call_)) {
      launch_decode(prepared, bind(addresses), workspace, stream);
    }
  }

 private:
  [[nodiscard]] DecodeShape shape() const override { return call_; }

  [[nodiscard]] std::vector<std::int64_t> query_shape(std::vector<std::int64_t> inner) const {
    if (call_.q_starts == nullptr) {
      inner.insert(inner.begin(), {call_.batch, call_.q_len});
    } else {
      inner.insert(inner.begin(), call_.q_tokens);
    }
    return inner;
  }

  [[nodiscard]] MlaDecode bind(plan::Addresses addresses) const {
    const auto* scales = static_cast<const float*>(addresses[kScales]);
    MlaDecode call = call_;
    call.out.data = addresses[kOut];
    call.lse.data = static_cast<float*>(addresses[kLse]);
    call.q.data = addresses[kQ];
    call.cache.data = addresses[kCache];
    call.table.data = static_cast<const std::int32_t*>(addresses[kTable]);
    call.lengths = static_cast<const std::int32_t*>(addresses[kLengths]);
    call.q_scale = call.dtype == DataType::e4m3 ? scales : nullptr;
    call.cache.scale = call.cache.layout == CacheLayout::fp8 ? scales + 1 : nullptr;
    call.q_starts = problem_.q_lens.empty() ? nullptr : static_cast<const std::int32_t*>(addresses[kQueryStarts]);
    return call;
  }

  Problem problem_;
  MlaDecode call_;
};

}  // namespace

std::unique_ptr<plan::Op> make_decode_op(Problem problem) { return std::make_unique<DecodeOp>(std::move(problem)); }

}  // namespace ridgeline::ops::mla
