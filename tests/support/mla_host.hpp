// MLA decode in host memory, by the definition. It reads tensors with none of the reference kernel's code.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "support/mla_case.hpp"

namespace ridgeline::testing {

using Vector = std::vector<double>;

/// The tensors of a case.
class HostTensors {
 public:
  explicit HostTensors(const MlaLayout& layout);
  HostTensors(const HostTensors&) = delete;
  HostTensors& operator=(const HostTensors&) = delete;

  /// Writes inputs with the generator that the device uses.
  void fill(InputKind kind);
  [[nodiscard]] std::vector<std::byte>& region(std::size_t region) { return regions_.at(region); }
  [[nodiscard]] const MlaDecode& call() const { return call_; }

  /// Dequantised, and multiplied by the softmax scale.
  [[nodiscard]] Vector query(int request, int token, int head) const;
  [[nodiscard]] Vector key(int request, int token, int kv_head) const;

  /// Of the rows that belong to a request.
  [[nodiscard]] Expected decode() const;

 private:
  const MlaLayout* layout_;
  PerRegion<std::vector<std::byte>> regions_;
  MlaDecode call_;
};

/// One row's attention, without a running maximum: its scores must be below 700.
class RowAttention {
 public:
  RowAttention(Vector query, int latent) : query_(std::move(query)), sums_(latent) {}

  /// Counts a key `times` more times; -1 takes it back.
  void add(const Vector& key, double times = 1);
  void append_to(Expected& expected) const;

 private:
  Vector query_;
  Vector sums_;
  double weight_ = 0;
};

}  // namespace ridgeline::testing
