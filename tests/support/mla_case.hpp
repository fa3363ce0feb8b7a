// A test case of MLA decode, and where its tensors lie in host or device memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "measure/compare.hpp"
#include "ridgeline/mla.hpp"
#include "targets/mla/reference.hpp"

namespace ridgeline::testing {

using targets::mla::InputKind;
using Integers = std::vector<std::int32_t>;

struct Types {
  DataType dtype = DataType::bf16;
  CacheLayout layout = CacheLayout::plain;
};
inline constexpr Types kBf16{DataType::bf16, CacheLayout::plain};
inline constexpr Types kFp16{DataType::fp16, CacheLayout::plain};
inline constexpr Types kFp8{DataType::bf16, CacheLayout::fp8};
inline constexpr Types kFp8Fp16{DataType::fp16, CacheLayout::fp8};
inline constexpr Types kE4m3{DataType::e4m3, CacheLayout::fp8};
inline constexpr Types kV32{DataType::bf16, CacheLayout::deepseek_v32};
inline constexpr std::array kAllTypes = {kBf16, kFp16, kFp8, kFp8Fp16, kE4m3, kV32};

struct Widths {
  int latent = 512;
  int rope = 64;
};
inline constexpr std::array<Widths, 4> kAllWidths = {{{512, 64}, {256, 64}, {256, 32}, {512, 0}}};

enum class Strides : std::uint8_t {
  packed,
  padded,     ///< a gap after every dimension; the table is a slice of a wider one
  permuted,   ///< heads are the outermost dimension
  reversed,   ///< q's strides are negative
  broadcast,  ///< all requests and query tokens have the same q
  arbitrary,  ///< packed, with nonsense as the stride of each dimension that has one entry
};

struct MlaCase {
  Types types{};
  Widths widths{};
  int heads = 16;
  int kv_heads = 1;
  int q_len = 1;
  Integers q_lens{};   ///< if given, the call has `q_starts`, and room for some tokens of no request
  Integers lengths{};  ///< of all ranks together
  int page_size = 64;
  bool causal = true;
  bool batch_invariant = false;
  std::optional<float> softmax_scale{};
  int rank = 0;
  int world_size = 1;
  Strides strides = Strides::packed;
  bool two_tensor_q = false;
  bool lse = true;
  int spare_columns = 2;  ///< of the table
  int first_page = 0;     ///< those before it are unused
  float magnitude = 1;
  std::uint64_t seed = 1;
};

std::string describe(const MlaCase& shape);
std::string_view to_string(InputKind kind);

/// The separate allocations of a call.
enum Region : std::uint8_t { kQ, kQRope, kCache, kTable, kLengths, kTotals, kStarts, kScales, kOut, kLse, kRegions };
template <class T>
using PerRegion = std::array<T, kRegions>;

class MlaLayout {
 public:
  explicit MlaLayout(MlaCase shape);

  [[nodiscard]] const MlaCase& shape() const { return shape_; }
  [[nodiscard]] std::size_t bytes(std::size_t region) const { return bytes_.at(region); }
  /// What the table, the lengths, the totals and the starts hold. Other regions give nothing.
  [[nodiscard]] const Integers& integers(std::size_t region) const { return integers_.at(region); }
  [[nodiscard]] MlaDecode bind(const PerRegion<void*>& bases) const;

  /// The query tokens that the outputs have room for.
  [[nodiscard]] std::int64_t tokens() const;
  /// Where a request's query tokens start among those. `request` may be the batch.
  [[nodiscard]] std::int64_t first_token(int request) const;

  [[nodiscard]] plan::Buffer out_buffer(std::int64_t tokens) const;
  [[nodiscard]] plan::Buffer lse_buffer(std::int64_t tokens) const;

 private:
  void place_indices();
  void place_cache();
  template <class Element>
  QueryTensor<Element> place_rows(Region region, std::int64_t width, int element_bytes);

  MlaCase shape_;
  MlaDecode call_;
  PerRegion<std::size_t> bytes_{};
  PerRegion<std::size_t> origins_{};  ///< the offset of element 0
  PerRegion<Integers> integers_;
};

/// Packed out and lse in float64.
struct Expected {
  std::vector<double> out;
  std::vector<double> lse;
};

}  // namespace ridgeline::testing
