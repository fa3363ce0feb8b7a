#include "functions.hpp"

#include <map>
#include <memory>

#include "binder.hpp"
#include "ridgeline/gemm.hpp"
#include "ridgeline/l2_window.hpp"
#include "ridgeline/mla_prefill.hpp"

namespace ridgeline::binding {
namespace {

using Arguments = std::span<PyObject* const>;

void list_int4_shape(Int4Checkpoint& c, runtime::Operands& v) {
  v.scalar("n", c.n);
  v.scalar("k", c.k);
  v.scalar("group_size", c.group_size);
}

std::int64_t words_of(const Int4Checkpoint& c) {
  return static_cast<std::int64_t>(gemm_int4_bytes(c.n, c.k, c.group_size) / sizeof(std::int32_t));
}

std::int64_t int4_words(Arguments arguments) {
  Int4Checkpoint c;
  Binder v(arguments, Binder::Mode::on_host);
  v.bind([&] { list_int4_shape(c, v); });
  return words_of(c);
}

/// Returns whether K is permuted.
std::int64_t pack_int4(Arguments arguments) {
  using enum DataType;
  using Format = Int4Checkpoint::Format;
  using runtime::Axis, runtime::kOptional;
  constexpr std::array<std::string_view, 4> kFormats{"gptq", "gptq_v2", "awq", "compressed-tensors"};
  Int4Checkpoint c;
  std::uint32_t* packed = nullptr;
  bool is_bf16 = false;
  Binder v(arguments, Binder::Mode::on_host);
  v.bind([&] {
    v.choice("format", c.format, kFormats);
    list_int4_shape(c, v);
    const std::int64_t words = words_of(c);
    const Axis n{"n", c.n};
    const Axis k{"k", c.k};
    const Axis n_words{"n / 8", (std::int64_t{c.n} + 7) / 8};
    const Axis k_words{"k / 8", (std::int64_t{c.k} + 7) / 8};
    const Axis groups{"groups", c.group_size < 0 ? 1 : (std::int64_t{c.k} + c.group_size - 1) / c.group_size};
    const runtime::Types scales(c.scales_dtype, {bf16, fp16});
    if (c.format == Format::compressed_tensors) {
      v.in("weight_packed", c.codes, int32, {n, k_words});
      v.in("weight_scale", c.scales, scales, {n, groups});
      v.in("weight_zero_point", c.zeros, int32, {n_words, groups}, kOptional);
      v.in("weight_g_idx", c.groups, int32, {k}, kOptional);
    } else {
      v.in("qweight", c.codes, int32, {c.format == Format::awq ? k : k_words, c.format == Format::awq ? n_words : n});
      v.in("scales", c.scales, scales, {groups, n});
      v.in("qzeros", c.zeros, int32, {groups, n_words}, kOptional);
      v.in("g_idx", c.groups, int32, {k}, kOptional);
    }
    v.out("packed", packed, int32, {{"words", words}});
    v.scalar("bf16", is_bf16);
  });
  const WithoutGil unlocked;
  return gemm_pack_int4(c, is_bf16 ? bf16 : fp16, {packed, static_cast<std::size_t>(words_of(c))}) ? 1 : 0;
}

/// The GIL guards it. It is never destroyed, since the driver may shut down first when the process exits.
std::map<std::int32_t, std::unique_ptr<L2Window>>& open_windows() {
  static auto& all = *new std::map<std::int32_t, std::unique_ptr<L2Window>>;
  return all;
}

/// Returns the window's number.
std::int64_t open_l2_window(Arguments arguments) {
  const void* data = nullptr;
  std::int32_t bytes = 0;
  Binder v(arguments, Binder::Mode::direct);
  v.bind([&] { v.in("buffer", data, DataType::uint8, {{"bytes", bytes}}); });
  std::unique_ptr<L2Window> window;
  v.on_device(
      [&](const auto& /*allocate*/, Stream stream) { window = std::make_unique<L2Window>(data, bytes, stream); });
  std::int32_t number = 0;
  while (open_windows().contains(number)) ++number;
  open_windows()[number] = std::move(window);
  return number;
}

std::int64_t close_l2_window(Arguments arguments) {
  std::int32_t number = 0;
  Binder v(arguments, Binder::Mode::direct);
  v.bind([&] { v.scalar("window", number); });
  auto window = open_windows().extract(number);
  const WithoutGil unlocked;  // Closing waits for the stream.
  window = {};
  return 0;
}

std::int64_t prefers_prefill(Arguments arguments) {
  SparseRequest c;
  Binder v(arguments, Binder::Mode::on_host);
  v.bind([&] {
    v.scalar("q_len", c.q_len);
    v.scalar("context", c.context);
    v.scalar("topk", c.topk);
    v.scalar("heads", c.heads);
    v.scalar("qk_width", c.qk_width);
    v.scalar("v_width", c.v_width);
  });
  return ridgeline::prefers_prefill(c) ? 1 : 0;
}

constexpr std::array kFunctions{Function{"prefers_prefill", prefers_prefill}, Function{"int4_words", int4_words},
                                Function{"pack_int4", pack_int4}, Function{"open_l2_window", open_l2_window},
                                Function{"close_l2_window", close_l2_window}};

}  // namespace

std::span<const Function> functions() { return kFunctions; }

}  // namespace ridgeline::binding
