// One product on the device, checked element by element against float64 on the host.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpu/handles.hpp"
#include "ops/gemm/call.hpp"
#include "support/int4_case.hpp"

namespace ridgeline::testing {

/// Where a matrix lies in its buffer, in elements. All around it is NaN, or set bits.
struct Placement {
  int offset = 0;
  int gap = 0;  ///< between rows, once they are padded to 16 bytes
};

enum class Residual : std::uint8_t { none, apart, in_place };

struct GemmOptions {
  int m = 0;
  int n = 0;
  int k = 0;
  DataType dtype = DataType::bf16;
  std::optional<Int4Options> int4{};
  std::optional<BitProduct> bits{};
  float scale = 1;
  bool bias = false;
  Activation activation = Activation::none;
  Residual residual = Residual::none;
  bool constant_weights = false;
  Placement a{};
  Placement b{};
  Placement out{};  ///< and the residual
  /// Changes to the default tiling, which then runs as on a card of `sm_count` SMs. If empty, the public call runs.
  std::string tiling{};
  int sm_count = 2;
  std::uint32_t seed = 1;
};

class GemmScenario {
 public:
  /// What the epilogue's last step gives for `x`.
  using Last = std::function<double(double x, int row, int column, double residual)>;

  GemmScenario(GemmOptions options, Stream stream);

  void enqueue();
  /// Names the first wrong element or stray write; empty if there is none.
  [[nodiscard]] std::string failure(const Last& last = {}) const;
  /// With its surroundings.
  [[nodiscard]] std::vector<std::uint8_t> output() const { return out_.download<std::uint8_t>(stream_); }

  ops::gemm::Call call;

 private:
  [[nodiscard]] double sum(int row, int feature) const;
  [[nodiscard]] double expected(int row, int column, const Last& last) const;

  GemmOptions options_;
  Stream stream_;
  std::vector<double> a_;
  std::vector<double> b_;
  std::vector<double> bias_;
  std::vector<double> residual_;
  std::vector<gpu::DeviceBuffer> inputs_;
  gpu::DeviceBuffer out_;
  gpu::DeviceBuffer workspace_;
};

}  // namespace ridgeline::testing
