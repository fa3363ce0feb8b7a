#include "spec/cublas_reference.hpp"

#include <algorithm>
#include <map>
#include <regex>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/text.hpp"

namespace ridgeline::spec {
namespace {

struct Matrix {
  std::size_t array;
  const plan::Buffer* buffer;
  std::int64_t rows;
  std::int64_t columns;
};

Matrix matrix_named(const std::string& name, bool is_transposed, const Node& formula, const Spec& spec) {
  const std::vector<std::string_view> names = spec.array_names();
  const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  if (index == names.size()) formula.fail(base::unknown_name("buffer", name, names));
  const plan::Buffer& buffer = spec.arrays[index].buffer;
  if (buffer.shape.size() != 2) formula.fail(fmt::format("{} must have two extents to be a matrix", name));
  return {index, &buffer, buffer.shape[is_transposed ? 1 : 0], buffer.shape[is_transposed ? 0 : 1]};
}

std::string product_for(const Matrix& a, const Matrix& b, const Matrix& c, const Node& formula) {
  using enum DataType;
  static const std::map<DataType, std::string_view> types = {
      {fp64, "double"}, {fp32, "float"}, {fp16, "__half"}, {bf16, "__nv_bfloat16"}};
  const DataType in = a.buffer->type;
  const DataType out = c.buffer->type;
  if (!types.contains(in) || b.buffer->type != in || (out != in && (out != fp32 || in == fp64)))
    formula.fail("cuBLAS multiplies two of f64, f32, f16 or bf16 into the same type, or 16 bits into f32");
  if (a.columns != b.rows || c.rows != a.rows || c.columns != b.columns) {
    formula.fail(fmt::format("{} x {} times {} x {} does not give {} x {}", a.rows, a.columns, b.rows, b.columns,
                             c.rows, c.columns));
  }
  return fmt::format("ridgeline::spec::product<{}, {}", types.at(in), types.at(out));
}

}  // namespace

Step cublas_reference(const Node& formula, const Spec& spec) {
  enum Group : std::uint8_t { kC = 1, kAlpha, kA, kTransposedA, kB, kTransposedB, kAdded, kBeta };
  constexpr std::size_t kLongest = 256;
  static const std::regex pattern(R"((\w+)=(?:(-?[\w.]+)\*)?(\w+)(\.T)?@(\w+)(\.T)?(\+(?:(-?[\w.]+)\*)?\1)?)");
  std::string text = formula.text();
  std::erase(text, ' ');
  std::smatch parts;
  if (text.size() > kLongest || !std::regex_match(text, parts, pattern)) {
    formula.fail(R"(write one product, as in "c = alpha * a @ b.T + beta * c"; each factor is a name or a number)");
  }
  const Matrix a = matrix_named(parts[kA], parts[kTransposedA].matched, formula, spec);
  const Matrix b = matrix_named(parts[kB], parts[kTransposedB].matched, formula, spec);
  const Matrix c = matrix_named(parts[kC], false, formula, spec);
  if (c.array == a.array || c.array == b.array) formula.fail("cuBLAS cannot write the product over one of its factors");
  if (c.buffer->role != plan::Role::inout && (parts[kAdded].matched || c.buffer->role != plan::Role::out))
    formula.fail(fmt::format("{} needs the role {}", c.buffer->name, parts[kAdded].matched ? "inout" : "out or inout"));

  Step step{formula.place, base::resource_folder() / "kernels/spec/cublas.cuh",
            fmt::format("{}, {}, {}>", product_for(a, b, c, formula), parts[kTransposedA].matched,
                        parts[kTransposedB].matched),
            true};
  step.own_flags = {"-lcublas"};
  step.arguments = {Pointer{a.array}, Pointer{b.array}, Pointer{c.array}};
  const auto add = [&](DataType type, std::string value) {
    step.arguments.emplace_back(Scalar{type, {std::move(value), formula.place, spec.scope}});
  };
  for (const std::int64_t size : {c.rows, c.columns, a.columns}) add(DataType::int32, std::to_string(size));
  add(DataType::fp64, parts[kAlpha].matched ? parts[kAlpha].str() : "1");
  add(DataType::fp64, parts[kBeta].matched ? parts[kBeta].str() : parts[kAdded].matched ? "1" : "0");
  return step;
}

}  // namespace ridgeline::spec
