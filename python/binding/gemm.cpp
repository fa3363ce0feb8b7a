// Matrix products, and packing their operands.
#include "ridgeline/gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/text.hpp"
#include "call.hpp"

namespace ridgeline::binding {
namespace {

// In the order of their enumerators.
constexpr std::array<std::string_view, 4> kActivations{"none", "relu", "gelu", "swiglu"};
constexpr std::array<std::string_view, 3> kProducts{"ones", "signs", "hamming"};
constexpr std::array<std::string_view, 4> kFormats{"gptq", "gptq_v2", "awq", "compressed-tensors"};

template <class Enum>
Enum choice(Call& call, std::string_view name, std::span<const std::string_view> names) {
  const std::string_view given = call.text(name);
  const auto found = std::ranges::find(names, given);
  if (found == names.end()) throw InputError(fmt::format("The call has an {}", base::unknown_name(name, given, names)));
  return static_cast<Enum>(found - names.begin());
}

std::span<const std::int64_t> leading(const Tensor& tensor) {
  if (tensor.rank() == 0) tensor.refuse("has shape []; it must have at least one dimension");
  return tensor.shape().first(tensor.shape().size() - 1);
}

std::int32_t row_count(const Tensor& tensor) {
  std::int64_t rows = 1;
  for (const std::int64_t extent : leading(tensor)) rows *= extent;
  if (rows > std::numeric_limits<std::int32_t>::max())
    tensor.refuse(fmt::format("has {} rows, which is too many", rows));
  return static_cast<std::int32_t>(rows);
}

/// All dimensions but the last count as rows.
template <class Element>
Matrix<Element> matrix_of(const Tensor& tensor) {
  if (!tensor) return {};
  tensor.expect_contiguous_rows();
  std::int64_t stride = 0;
  std::int64_t rows = 1;
  for (int dimension = tensor.rank() - 2; dimension >= 0 && tensor.count() > 0; --dimension) {
    if (rows == 1) stride = tensor.stride(dimension);
    if (tensor.extent(dimension) > 1 && tensor.stride(dimension) != stride * rows) {
      tensor.refuse(fmt::format("has rows that are not evenly spaced. Pass {}.contiguous()", tensor.name()));
    }
    rows *= tensor.extent(dimension);
  }
  return {tensor.data<Element>(), stride};
}

void expect_packed(const Tensor& tensor) {
  if (matrix_of<const void>(tensor).stride == tensor.extent(-1) || row_count(tensor) <= 1 || tensor.count() == 0)
    return;
  tensor.refuse(fmt::format("has gaps between its rows. Pass {}.contiguous()", tensor.name()));
}

template <class Product>
void run(Call& call, const Product& product) {
  const std::size_t bytes = gemm_workspace_bytes(product);
  const Stream stream = call.enter_device();
  ridgeline::gemm(product, call.workspace(bytes), stream);
}

void gemm(Call& call) {
  const Tensor a = call.tensor("a");
  const Tensor b = call.tensor("b");
  const Tensor out = call.tensor("out");
  const Tensor bias = call.optional_tensor("bias");
  const Tensor residual = call.optional_tensor("residual");
  const Tensor data = call.optional_tensor("epilogue_data");
  Gemm product;
  product.scale = call.optional_number("scale").value_or(1);
  product.activation = choice<Activation>(call, "activation", kActivations);
  product.epilogue = {call.text("epilogue"), call.text("epilogue's file"), data.data<const void>()};
  product.n = call.integer("n");
  const std::optional<std::int32_t> group_size = call.optional_integer("group_size");
  const bool permuted = call.flag("permuted");

  a.expect_type({Type::bf16, Type::fp16});
  product.dtype = data_type(a);
  product.m = row_count(a);
  product.k = a.extent(-1);
  product.a = matrix_of<const void>(a);
  if (group_size) {
    const std::size_t words = gemm_int4_bytes(product.n, product.k, *group_size) / sizeof(std::int32_t);
    product.b_int4 = {counts_of(b, static_cast<std::int64_t>(words), "packed weights"), *group_size, permuted};
  } else {
    b.expect_type({a.type()});
    b.expect_shape({product.n, product.k}, "[n, k]");
    product.b = matrix_of<const void>(b);
  }
  for (const Tensor& tensor : {out, residual}) {
    if (!tensor) continue;
    tensor.expect_type({a.type()});
    const bool gated = product.activation == Activation::swiglu;
    tensor.expect_shape(leading(a), gated ? product.n / 2 : product.n, gated ? "[..., n / 2]" : "[..., n]");
  }
  product.out = matrix_of<void>(out);
  product.residual = matrix_of<const void>(residual);
  if (bias) {
    bias.expect_type({a.type()});
    bias.expect_shape({product.n}, "[n]");
    product.bias = matrix_of<const void>(bias).data;
  }
  if (data && product.epilogue.source.empty() && product.epilogue.file.empty()) {
    data.refuse("is given without an epilogue to read it. Leave it out");
  }
  if (data && data.rank() > 0) expect_packed(data);
  run(call, product);
}

void bit_gemm(Call& call) {
  const Tensor a = call.tensor("a");
  const Tensor b = call.tensor("b");
  const Tensor out = call.tensor("out");
  const auto product = choice<BitProduct>(call, "product", kProducts);
  const std::optional<std::int32_t> given_k = call.optional_integer("k");

  a.expect_type({Type::uint8});
  const std::int32_t m = row_count(a);
  const std::int64_t bits = std::int64_t{8} * a.extent(-1);
  const std::int64_t k = given_k ? *given_k : bits;
  if (k < 0 || k > bits || k <= bits - 8 || k > std::numeric_limits<std::int32_t>::max()) {
    a.refuse(
        fmt::format("has rows of {} bytes, and k is {}; they must have ceil(k / 8), with k up to 2^30", bits / 8, k));
  }
  b.expect_type({Type::uint8});
  b.expect_shape({kAny, a.extent(-1)}, "[n, bytes]");
  out.expect_type({Type::int32});
  out.expect_shape(leading(a), b.extent(0), "[..., n]");
  run(call, BitGemm{m, b.extent(0), static_cast<std::int32_t>(k), product, matrix_of<const std::uint8_t>(a),
                    matrix_of<const std::uint8_t>(b), matrix_of<std::int32_t>(out)});
}

void pack_bits(Call& call) {
  // In the order of `PackBits::Type`.
  const std::initializer_list<Type> types{Type::bf16, Type::fp16, Type::fp32, Type::int8, Type::uint8};
  const Tensor values = call.tensor("values");
  const Tensor out = call.tensor("out");
  values.expect_type(types);
  const std::int32_t rows = row_count(values);
  out.expect_type({Type::uint8});
  out.expect_shape(leading(values), (std::int64_t{values.extent(-1)} + 7) / 8, "[..., ceil(k / 8)]");
  const PackBits pack{rows, values.extent(-1),
                      static_cast<PackBits::Type>(std::ranges::find(types, values.type()) - types.begin()),
                      matrix_of<const void>(values), matrix_of<std::uint8_t>(out)};
  gemm_pack_bits(pack, call.enter_device());
}

void int4_words(Call& call) {
  const std::int32_t n = call.integer("n");
  const std::int32_t k = call.integer("k");
  call.result = static_cast<std::int64_t>(gemm_int4_bytes(n, k, call.integer("group_size")) / sizeof(std::int32_t));
}

template <class Element>
Element* on_host(const Tensor& tensor, std::initializer_list<Type> types, std::initializer_list<std::int64_t> shape,
                 std::string_view meaning) {
  if (!tensor) return nullptr;
  tensor.expect_type(types);
  tensor.expect_shape(shape, meaning);
  expect_packed(tensor);
  if (tensor.device().device_type != kDLCPU) tensor.refuse("must be on the CPU");
  return tensor.data<Element>();
}

/// Its result is whether K is permuted.
void pack_int4(Call& call) {
  using Format = Int4Checkpoint::Format;
  using Word = const std::int32_t;
  Int4Checkpoint from;
  from.format = choice<Format>(call, "format", kFormats);
  from.n = call.integer("n");
  from.k = call.integer("k");
  from.group_size = call.integer("group_size");
  const bool by_feature = from.format == Format::compressed_tensors;
  const Tensor codes = call.tensor(by_feature ? "weight_packed" : "qweight");
  const Tensor scales = call.tensor(by_feature ? "weight_scale" : "scales");
  const Tensor zeros = call.optional_tensor(by_feature ? "weight_zero_point" : "qzeros");
  const Tensor groups = call.optional_tensor(by_feature ? "weight_g_idx" : "g_idx");
  const Tensor packed = call.tensor("packed");
  const DataType dtype = call.flag("bf16") ? DataType::bf16 : DataType::fp16;

  const std::size_t words = gemm_int4_bytes(from.n, from.k, from.group_size) / sizeof(std::int32_t);
  const std::int64_t n = from.n;
  const std::int64_t k = from.k;
  const std::int64_t count = from.group_size < 0 ? 1 : (k + from.group_size - 1) / from.group_size;
  if (by_feature) {
    from.codes = on_host<Word>(codes, {Type::int32}, {n, (k + 7) / 8}, "[n, k / 8] for 4 bits");
    from.scales = on_host<void>(scales, {Type::bf16, Type::fp16}, {n, count}, "[n, groups]");
    from.zeros = on_host<Word>(zeros, {Type::int32}, {(n + 7) / 8, count}, "[n / 8, groups] for 4 bits");
  } else {
    from.codes = from.format == Format::awq
                     ? on_host<Word>(codes, {Type::int32}, {k, (n + 7) / 8}, "[k, n / 8] for 4 bits")
                     : on_host<Word>(codes, {Type::int32}, {(k + 7) / 8, n}, "[k / 8, n] for 4 bits");
    from.scales = on_host<void>(scales, {Type::bf16, Type::fp16}, {count, n}, "[groups, n]");
    from.zeros = on_host<Word>(zeros, {Type::int32}, {count, (n + 7) / 8}, "[groups, n / 8] for 4 bits");
  }
  from.scales_dtype = data_type(scales);
  from.groups = on_host<Word>(groups, {Type::int32}, {k}, "[k]");
  auto* const to = on_host<std::uint32_t>(packed, {Type::int32}, {static_cast<std::int64_t>(words)}, "[words]");
  call.result = gemm_pack_int4(from, dtype, {to, words}) ? 1 : 0;
}

}  // namespace
}  // namespace ridgeline::binding

RIDGELINE_EXPORT(gemm)
RIDGELINE_EXPORT(bit_gemm)
RIDGELINE_EXPORT(pack_bits)
RIDGELINE_EXPORT(int4_words)
RIDGELINE_EXPORT(pack_int4)
