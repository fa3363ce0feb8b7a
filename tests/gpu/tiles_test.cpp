// The typed tiles and fragments of kernels/sm90 multiply every element type as the host does.
#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <vector>

#include "gpu/test_kernels.hpp"
#include "support/gpu.hpp"

namespace ridgeline::testing {
namespace {

using Tiles = GpuTest;

TEST_F(Tiles, WgmmaMultipliesFp8AndBothHalvesFromSharedMemoryAndRegisters) {
  constexpr std::size_t kM = 64;
  constexpr std::size_t kN = 16;
  constexpr std::size_t kK = 256;
  constexpr std::size_t kProducts = 6;
  // Small integers are exact in e4m3, and their sums in the few bits with which Hopper accumulates that type.
  std::mt19937 random(1);
  const auto matrix = [&](std::size_t rows) {
    std::vector<float> values(rows * kK);
    for (float& value : values) value = static_cast<float>(random() % 7) - 3;
    return values;
  };
  const std::vector<float> a = matrix(kM);
  const std::vector<float> b = matrix(kN);
  const auto a_buffer = gpu::DeviceBuffer::from(a, stream());
  const auto b_buffer = gpu::DeviceBuffer::from(b, stream());
  const auto out_buffer = gpu::DeviceBuffer::from(std::vector<float>(kProducts * kM * kN, 0.5F), stream());

  const gpu::Module module = load_test_kernels("tiles.cu", "tiles");
  gpu::launch(module.kernel("tiles"), {.block = {128}, .shared_bytes = (kM + kN) * kK * 2}, stream(), a_buffer.data(),
              b_buffer.data(), out_buffer.data());

  const std::vector<float> out = out_buffer.download<float>(stream());
  for (std::size_t index = 0; index < out.size(); ++index) {
    const float* const row = &a[index / kN % kM * kK];
    ASSERT_EQ(out[index], std::inner_product(row, row + kK, &b[index % kN * kK], 0.0F))
        << "product " << index / (kM * kN) << ", element " << index % (kM * kN);
  }
}

}  // namespace
}  // namespace ridgeline::testing
