#include "support/int4_case.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "gemm/reference.hpp"

namespace ridgeline::testing {
namespace {

using Format = Int4Checkpoint::Format;

void put(std::vector<std::int32_t>& words, int word, int place, unsigned code) {
  words.at(word) |= static_cast<std::int32_t>(code << 4 * place);
}

int place_along_n(Format format, int feature) {
  constexpr std::array kAwqOrder{0, 2, 4, 6, 1, 3, 5, 7};
  return format == Format::awq ? static_cast<int>(std::ranges::find(kAwqOrder, feature % 8) - kAwqOrder.begin())
                               : feature % 8;
}

void put_code(Int4Case& to, int feature, int input, unsigned code) {
  if (to.options.format == Format::awq) {
    put(to.codes, input * sm90::ceil_div(to.n, 8) + feature / 8, place_along_n(Format::awq, feature), code);
  } else if (to.options.format == Format::compressed_tensors) {
    put(to.codes, feature * sm90::ceil_div(to.k, 8) + input / 8, input % 8, code);
  } else {
    put(to.codes, input / 8 * to.n + feature, input % 8, code);
  }
}

}  // namespace

std::uint16_t to_half(double value, DataType dtype) {
  return static_cast<std::uint16_t>(spec::encode(matmul::half_format(dtype == DataType::bf16), value));
}

double from_half(std::uint16_t bits, DataType dtype) {
  return spec::decode(matmul::half_format(dtype == DataType::bf16), bits);
}

Int4Case::Int4Case(std::int32_t rows, std::int32_t inputs, DataType dtype, Int4Options chosen, std::uint32_t seed)
    : n(rows), k(inputs), options(chosen), groups(k) {
  std::mt19937 random(seed);
  const int size = options.group_size < 0 ? std::max(k, 1) : options.group_size;
  const int count = sm90::ceil_div(k, size);
  const int n_words = sm90::ceil_div(n, 8);
  const int k_words = sm90::ceil_div(k, 8);
  const bool by_feature = options.format == Format::compressed_tensors;
  for (int input = 0; input < k; ++input) groups[input] = input / size;
  if (options.act_order) std::ranges::shuffle(groups, random);
  codes.resize(options.format == Format::awq ? k * n_words : k_words * n);
  scales.resize(std::size_t{1} * count * n);
  zeros.resize(std::size_t{1} * count * n_words);

  for (int feature = 0; feature < n; ++feature) {
    const int along_n = place_along_n(options.format, feature);
    std::vector<std::pair<double, double>> zero_and_scale;
    for (int group = 0; group < count; ++group) {
      const unsigned zero = options.symmetric ? 8 : random() % 16;
      const std::uint16_t scale =
          to_half(std::uniform_real_distribution(0.1, 0.2)(random) / std::sqrt(k), DataType::fp16);
      scales[by_feature ? feature * count + group : group * n + feature] = scale;
      put(zeros, by_feature ? feature / 8 * count + group : group * n_words + feature / 8, along_n, zero);
      zero_and_scale.emplace_back(zero, from_half(to_half(from_half(scale, DataType::fp16), dtype), dtype));
    }
    for (int input = 0; input < k; ++input) {
      const unsigned code = random() % 16;
      put_code(*this, feature, input, code);
      const auto [zero, scale] = zero_and_scale[groups[input]];
      weights.push_back(from_half(to_half((code - zero) * scale, dtype), dtype));
    }
  }
  if (options.format != Format::gptq) return;
  for (std::int32_t& word : zeros) word = static_cast<std::int32_t>(static_cast<std::uint32_t>(word) - 0x11111111U);
}

Int4Checkpoint Int4Case::checkpoint() const {
  return {.format = options.format,
          .n = n,
          .k = k,
          .group_size = options.group_size,
          .codes = codes.data(),
          .scales = scales.data(),
          .zeros = options.symmetric ? nullptr : zeros.data(),
          .groups = options.act_order ? groups.data() : nullptr};
}

}  // namespace ridgeline::testing
