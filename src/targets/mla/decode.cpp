// The target `mla-decode`.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/mla/decode.hpp"
#include "targets/mla/problem.hpp"
#include "targets/mla/reference.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets::mla {

using namespace ops::mla;  // NOLINT(google-build-using-namespace): the target is made of the op's parts

namespace {

std::vector<std::int32_t> query_starts(const Problem& problem) {
  std::vector<std::int32_t> starts(problem.q_lens.size() + 1);
  std::partial_sum(problem.q_lens.begin(), problem.q_lens.end(), starts.begin() + 1);
  return starts;
}

DecodeCall call_for(const Problem& problem) {
  const std::int64_t longest = problem.lengths.empty() ? 0 : std::ranges::max(problem.lengths);
  DecodeCall call;
  call.batch = static_cast<std::int32_t>(problem.lengths.size());
  call.q_len = problem.q_len;
  call.heads = problem.heads;
  call.kv_heads = problem.kv_heads;
  call.latent = problem.latent;
  call.rope = problem.rope;
  call.dtype = problem.dtype;
  call.q_tokens = query_starts(problem).back();
  call.cache = {.layout = problem.layout,
                .pages = pool_pages(problem.lengths, problem.page_size),
                .page_size = problem.page_size};
  call.table.width = static_cast<std::int32_t>((longest + problem.page_size - 1) / problem.page_size);
  call.softmax_scale = 1 / std::sqrt(problem.latent + problem.rope);
  call.causal = problem.causal;
  call.batch_invariant = problem.batch_invariant;
  give(call.lse.data);
  if (!problem.q_lens.empty()) give(call.q_starts);
  if (problem.dtype == DataType::e4m3) give(call.q_scale);
  if (problem.layout == CacheLayout::fp8) give(call.cache.scale);
  return call;
}

/// Does nothing where the call lacks that input.
template <class T>
void write_input(const T* input, const std::vector<T>& values, Stream stream) {
  if (input == nullptr || values.empty()) return;
  gpu::upload(runtime::writable_bytes(input), values.data(), values.size() * sizeof(T), stream);
}

class DecodeTarget final : public OpTarget<DecodeCall> {
 public:
  explicit DecodeTarget(Problem problem)
      : OpTarget("mla-decode", "mla_decode", call_for(problem)), problem_(std::move(problem)) {}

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
      const auto mean = static_cast<int>(std::min(tokens * factor, max_tokens) / std::max(call().batch, 1));
      Problem other = problem_;
      other.lengths = spread_lengths(call().batch, mean, spread);
      if (mean == 0 || other.lengths == problem_.lengths) {
        continue;
      }
      if (auto op = make_decode_op(std::move(other)); op->problem_class() == problem_class()) {
        others.push_back(std::move(op));
      }
    }
    return others;
  }

  /// In the order of `InputKind`.
  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random", "needle", "telescoping"}; }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    const Inputs inputs{.kind = static_cast<InputKind>(kind), .seed = seed};
    const auto scales = scales_for(inputs.kind);
    const DecodeCall bound = bind(addresses);
    write_input(bound.table.data, shuffled_table(problem_.lengths, problem_.page_size, bound.table.width, seed),
                stream);
    write_input(bound.lengths, problem_.lengths, stream);
    write_input(bound.q_scale, {scales.q}, stream);
    write_input(bound.cache.scale, {scales.cache}, stream);
    write_input(bound.q_starts, query_starts(problem_), stream);
    gpu::memset(addresses[index_of("cache")], kNanByte, plan::byte_count(buffers()[index_of("cache")]), stream);
    fill_inputs(bound, inputs, stream);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    reference_decode(bind(addresses), static_cast<double*>(expected[index_of("out")]),
                     static_cast<double*>(expected[index_of("lse")]), stream);
  }

 private:
  [[nodiscard]] plan::Tolerance tolerance(std::string_view output) const override {
    return output == "lse" ? kLseTolerance : out_tolerance(call().dtype);
  }

  Problem problem_;
};

const Registration kDecode(
    {.name = "mla-decode",
     .flags = problem_flags(),
     .make = [](const FlagValues& flags) { return make_decode_op(problem_from_flags(flags)); },
     .small_problems =
         {{{"--heads", "3"}, {"--q-len", "2"}, {"--lengths", "70,0,9"}, {"--page-size", "8"}},
          {{"--heads", "4"}, {"--kv-heads", "2"}, {"--dtype", "e4m3"}, {"--lengths", "30,5"}, {"--page-size", "3"}}},
     .shipped = reference_variants()});

}  // namespace

std::unique_ptr<plan::Op> make_decode_op(Problem problem) { return std::make_unique<DecodeTarget>(std::move(problem)); }

}  // namespace ridgeline::targets::mla
