#include "support/mla_host.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

namespace ridgeline::testing {
namespace {

template <class T>
T read(const void* base, std::int64_t index) {
  return static_cast<const T*>(base)[index];
}

double small_float(unsigned bits, unsigned exponent_bits, unsigned mantissa_bits) {
  const int mantissas = 1 << mantissa_bits;
  const int exponents = 1 << exponent_bits;
  const double fraction = static_cast<double>(bits % mantissas) / mantissas;
  const auto exponent = static_cast<int>(bits / mantissas % exponents);
  const double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1 + fraction, exponent - (exponents / 2 - 1));
  return bits / mantissas / exponents == 0 ? magnitude : -magnitude;
}

double element(DataType type, const void* base, std::int64_t index) {
  if (type == DataType::e4m3) return small_float(read<std::uint8_t>(base, index), 4, 3);
  const unsigned bits = read<std::uint16_t>(base, index);
  return type == DataType::fp16 ? small_float(bits, 5, 10) : std::bit_cast<float>(bits << 16U);
}

}  // namespace

HostTensors::HostTensors(const MlaLayout& layout) : layout_(&layout) {
  PerRegion<void*> bases{};
  for (std::size_t index = 0; index < kRegions; ++index) {
    region(index).assign(layout.bytes(index), std::byte{0xFF});
    std::ranges::copy(std::as_bytes(std::span(layout.integers(index))), region(index).begin());
    bases.at(index) = region(index).data();
  }
  call_ = layout.bind(bases);
}

void HostTensors::fill(InputKind kind) {
  const auto scales = targets::mla::scales_for(kind);
  if (!region(kScales).empty()) std::memcpy(region(kScales).data(), &scales, sizeof(scales));
  const auto view = targets::mla::reference_view(call_);
  const targets::mla::Inputs inputs{kind, layout_->shape().seed, layout_->shape().magnitude};
  for (int request = 0; request < call_.batch; ++request) {
    const mla::reference::RequestInputs source(view, inputs, request);
    for (int row = 0; row < view.queries(request).count * call_.heads; ++row) {
      source.write_query(row / call_.heads, row % call_.heads, 0, 1);
    }
    for (int key = 0; key < view.length(request) * call_.kv_heads; ++key) {
      source.write_key_scales(key / call_.kv_heads, key % call_.kv_heads);
      source.write_key(key / call_.kv_heads, key % call_.kv_heads, 0, 1);
    }
  }
}

Vector HostTensors::query(int request, int token, int head) const {
  const double softmax_scale = call_.softmax_scale.value();
  const double scale = softmax_scale * (call_.q_scale == nullptr ? 1 : *call_.q_scale);
  Vector values;
  for (int column = 0; column < call_.latent + call_.rope; ++column) {
    const bool apart = call_.q_rope.data != nullptr && column >= call_.latent;
    const auto& q = apart ? call_.q_rope : call_.q;
    const std::int64_t start =
        call_.q_starts == nullptr ? request * q.request_stride : call_.q_starts[request] * q.token_stride;
    const std::int64_t row = start + token * q.token_stride + head * q.head_stride;
    values.push_back(scale * element(call_.dtype, q.data, row + column - (apart ? call_.latent : 0)));
  }
  return values;
}

Vector HostTensors::key(int request, int token, int kv_head) const {
  const PagedCache& cache = call_.cache;
  const std::int64_t page = call_.table.data[request * call_.table.stride + token / cache.page_size];
  const std::int64_t start =
      page * cache.page_stride + token % cache.page_size * cache.token_stride + kv_head * cache.head_stride;
  Vector values;
  for (int column = 0; column < call_.latent + call_.rope; ++column) {
    if (cache.layout == CacheLayout::plain) {
      values.push_back(element(call_.dtype, cache.data, start + column));
    } else if (cache.layout == CacheLayout::fp8) {
      values.push_back(element(DataType::e4m3, cache.data, start + column) * (cache.scale ? *cache.scale : 1));
    } else if (column < 512) {
      const auto scale = read<float>(cache.data, (start + 512) / 4 + column / 128);
      values.push_back(element(DataType::e4m3, cache.data, start + column) * scale);
    } else {
      values.push_back(element(DataType::bf16, cache.data, (start + 528) / 2 + column - 512));
    }
  }
  return values;
}

Expected HostTensors::decode() const {
  Expected expected;
  for (int request = 0; request < call_.batch; ++request) {
    const auto queries = static_cast<int>(layout_->first_token(request + 1) - layout_->first_token(request));
    for (int row = 0; row < queries * call_.heads; ++row) {
      const int head = row % call_.heads;
      const int position = layout_->shape().lengths[request] - queries + row / call_.heads;
      RowAttention attention(query(request, row / call_.heads, head), call_.latent);
      for (int token = 0; token < call_.lengths[request]; ++token) {
        if (call_.causal != true || token * call_.shard.world_size + call_.shard.rank <= position) {
          attention.add(key(request, token, head * call_.kv_heads / call_.heads));
        }
      }
      attention.append_to(expected);
    }
  }
  return expected;
}

void RowAttention::add(const Vector& key, double times) {
  const double weight = times * std::exp(std::inner_product(query_.begin(), query_.end(), key.begin(), 0.0));
  weight_ += weight;
  for (std::size_t column = 0; column < sums_.size(); ++column) {
    sums_[column] += weight * key[column];
  }
}

void RowAttention::append_to(Expected& expected) const {
  for (const double sum : sums_) {
    expected.out.push_back(weight_ == 0 ? 0 : sum / weight_);
  }
  expected.lse.push_back(std::log(weight_));
}

}  // namespace ridgeline::testing
