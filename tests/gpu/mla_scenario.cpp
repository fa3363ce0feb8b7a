#include "gpu/mla_scenario.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

namespace ridgeline::testing {
namespace {

using measure::GuardedBuffer;
using measure::kGarbageByte;

/// Over fewer elements the error of a right output scatters too widely for the bound on its mean. Rows keep theirs.
constexpr std::int64_t kElementsForAMean = 4096;

std::vector<GuardedBuffer> allocate(const MlaLayout& layout, std::size_t guard_bytes) {
  std::vector<GuardedBuffer> regions;
  regions.reserve(kRegions);
  for (std::size_t region = 0; region < kRegions; ++region) regions.emplace_back(layout.bytes(region), guard_bytes);
  return regions;
}

PerRegion<void*> addresses(const std::vector<GuardedBuffer>& regions) {
  PerRegion<void*> bases{};
  std::ranges::transform(regions, bases.begin(), &GuardedBuffer::data);
  return bases;
}

}  // namespace

Scenario::Scenario(const MlaCase& shape, Stream stream, std::size_t guard_bytes,
                   std::optional<std::size_t> workspace_bytes)
    : layout_(shape),
      stream_(stream),
      regions_(allocate(layout_, guard_bytes)),
      call_(layout_.bind(addresses(regions_))),
      workspace_(workspace_bytes ? *workspace_bytes : mla_decode_workspace_bytes(call_), guard_bytes) {
  for (std::size_t index = 0; index < kRegions; ++index) {
    region(index).reset(stream_);
    set(static_cast<Region>(index), layout_.integers(index));
  }
}

void Scenario::set(Region region, const Integers& values) const {
  if (values.empty()) return;
  gpu::upload(regions_.at(region).data(), values.data(), values.size() * sizeof(std::int32_t), stream_);
}

void Scenario::fill(InputKind kind) {
  kind_ = kind;
  const auto scales = targets::mla::scales_for(kind);
  if (region(kScales).bytes() > 0) gpu::upload(region(kScales).data(), &scales, sizeof(scales), stream_);
  region(kCache).reset(stream_);
  targets::mla::fill_inputs(call_, {kind, layout_.shape().seed, layout_.shape().magnitude}, stream_);
  poison_outputs();
}

void Scenario::poison_outputs() const {
  region(kOut).reset(stream_);
  region(kLse).reset(stream_);
  workspace_.reset(stream_);
}

template <class Element>
std::vector<std::byte> Scenario::gather(Region region, const QueryTensor<Element>& tensor, std::size_t element_bytes,
                                        std::size_t width, std::string& stray_write) const {
  if (tensor.data == nullptr) return {};
  auto stored = gpu::download<std::byte>(tensor.data, layout_.bytes(region), stream_);
  const std::size_t row_bytes = width * element_bytes;
  std::vector<std::byte> packed;
  packed.reserve(stored.size());
  for (int request = 0; request < call_.batch; ++request) {
    const std::int64_t first = layout_.first_token(request);
    const std::int64_t start =
        call_.q_starts == nullptr ? request * tensor.request_stride : first * tensor.token_stride;
    for (std::int64_t row = 0; row < (layout_.first_token(request + 1) - first) * call_.heads; ++row) {
      const std::int64_t at = start + row / call_.heads * tensor.token_stride + row % call_.heads * tensor.head_stride;
      std::byte* const bytes = &stored[at * element_bytes];
      packed.insert(packed.end(), bytes, bytes + row_bytes);
      std::memset(bytes, kGarbageByte, row_bytes);
    }
  }
  const char* const name = region == kOut ? "out" : "lse";
  const auto written = std::ranges::find_if(stored, [](std::byte byte) { return byte != std::byte{kGarbageByte}; });
  if (written != stored.end()) {
    stray_write = fmt::format("byte {} of {} was written, and is in no request's row", written - stored.begin(), name);
  }
  if (const auto breach = regions_.at(region).breach(stream_))
    stray_write = fmt::format("wrote {} of {}", *breach, name);
  return packed;
}

Outputs Scenario::outputs() const {
  Outputs outputs;
  outputs.out = gather(kOut, call_.out, sizeof(std::uint16_t), call_.latent, outputs.stray_write);
  outputs.lse = gather(kLse, call_.lse, sizeof(float), 1, outputs.stray_write);
  if (const auto breach = workspace_.breach(stream_)) outputs.stray_write = "wrote " + *breach + " of the workspace";
  return outputs;
}

Outputs Scenario::part(const Outputs& whole, Requests requests) const {
  const auto cut = [&](const std::vector<std::byte>& bytes) {
    if (bytes.empty()) return bytes;
    const std::int64_t token_bytes = std::ssize(bytes) / layout_.first_token(call_.batch);
    return std::vector(bytes.begin() + layout_.first_token(requests.first) * token_bytes,
                       bytes.begin() + layout_.first_token(requests.end) * token_bytes);
  };
  return {cut(whole.out), cut(whole.lse), whole.stray_write};
}

Expected Scenario::expected() const {
  const std::size_t rows = layout_.tokens() * call_.heads;
  const gpu::DeviceBuffer out(rows * call_.latent * sizeof(double));
  const gpu::DeviceBuffer lse(rows * sizeof(double));
  targets::mla::reference_decode(call_, out.as<double>(), lse.as<double>(), stream_);
  return {out.download<double>(stream_), lse.download<double>(stream_)};
}

std::string Scenario::failure(Requests requests) const {
  const Outputs actual = part(outputs(), requests);
  if (!actual.stray_write.empty()) return actual.stray_write;
  const Expected wanted = expected();
  const std::int64_t first = layout_.first_token(requests.first);
  const std::int64_t tokens = layout_.first_token(requests.end) - first;
  const auto lse = std::span(wanted.lse).subspan(first * call_.heads, tokens * call_.heads);
  const auto out = std::span(wanted.out).subspan(first * call_.heads * call_.latent, lse.size() * call_.latent);

  plan::Buffer out_buffer = layout_.out_buffer(tokens);
  const auto seeing = std::ranges::count_if(lse, [](double value) { return std::isfinite(value); });
  if (seeing * call_.latent < kElementsForAMean) out_buffer.tolerance.relative_l2 = 0;
  std::string text = measure::compare(out_buffer, actual.out, out).failure;
  if (call_.lse.data != nullptr) {
    const std::string lse_text = measure::compare(layout_.lse_buffer(tokens), actual.lse, lse).failure;
    text += text.empty() || lse_text.empty() ? lse_text : "; " + lse_text;
  }
  return text.empty() || first == 0 ? text : fmt::format("counting from query token {}, {}", first, text);
}

::testing::AssertionResult Scenario::right(Requests requests) const {
  const std::string text = failure(requests);
  if (text.empty()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << describe(layout_.shape()) << " inputs=" << to_string(kind_) << ": " << text;
}

void MlaTest::check(const MlaCase& shape, Kinds kinds, std::size_t guard_bytes) const {
  try {
    Scenario scenario(shape, stream(), guard_bytes);
    for (const InputKind kind : kinds) {
      scenario.fill(kind);
      scenario.launch();
      if (const auto result = scenario.right(); !result) ADD_FAILURE() << result.message();
    }
  } catch (const Error& error) {
    ADD_FAILURE() << describe(shape) << ": " << error.what();
    gpu::synchronize(stream());
  }
}

}  // namespace ridgeline::testing
