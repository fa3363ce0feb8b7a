#include "spec/steps.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/format.h>

#include "arch/occupancy.hpp"
#include "base/text.hpp"
#include "compile/search.hpp"
#include "ridgeline/error.hpp"
#include "spec/layout.hpp"

namespace ridgeline::spec {
namespace {

using Refusal = std::optional<std::string>;
using Extents = std::array<std::int64_t, 3>;

/// An architecture has no number of SMs, so validity is checked with this one.
constexpr int kNominalSmCount = 128;

constexpr Extents kMaxGrid{std::numeric_limits<std::int32_t>::max(), 65'535, 65'535};
constexpr Extents kMaxBlock{1024, 1024, 64};
constexpr std::int64_t kMaxClusterBlocks = 16;

std::string outside(const Expression& expression, std::string_view what, std::int64_t value, std::string_view allowed) {
  return fmt::format("{}: {} is {}; {}", expression.place(), what, value, allowed);
}

/// Holds one tiling against CUDA's limits. A large space may have a million refusals, so they are returned, not thrown,
/// and may be left blank: the words are most of their cost.
class Judge {
 public:
  enum class Words : bool { blank, given };

  Judge(const Spec& spec, Variables variables, const arch::Architecture& architecture, Words words)
      : spec_(spec), variables_(variables), architecture_(architecture), words_(words) {}

  [[nodiscard]] Refusal tiling_refusal() const {
    if (Refusal refusal = feature_refusal(spec_.features)) return refusal;
    for (const Expression& condition : spec_.conditions) {
      if (!condition.holds(variables_)) return failure(condition);
    }
    for (const Step& step : spec_.launches) {
      gpu::LaunchShape shape;
      if (Refusal refusal = step_refusal(step, shape)) return refusal;
    }
    return std::nullopt;
  }

  Refusal step_refusal(const Step& step, gpu::LaunchShape& shape) const {
    if (Refusal refusal = read_shape(step, shape)) return refusal;
    return arguments_refusal(step.arguments);
  }

 private:
  template <class Wording>
  [[nodiscard]] Refusal refuse(const Wording& wording) const {
    return words_ == Words::given ? Refusal(wording()) : Refusal("");
  }

  [[nodiscard]] Refusal refuse(const Expression& expression, std::string_view what, std::int64_t value,
                               std::string_view allowed) const {
    return refuse([&] { return outside(expression, what, value, allowed); });
  }

  [[nodiscard]] Refusal failure(const Expression& expression) const {
    return refuse([&] { return expression.failure(variables_); });
  }

  Refusal read_integer(const Expression& expression, std::int64_t& integer) const {
    const std::optional<std::int64_t> value = expression.try_integer(variables_);
    if (!value) return failure(expression);
    integer = *value;
    return std::nullopt;
  }

  [[nodiscard]] Refusal feature_refusal(std::span<const arch::Feature> needed) const {
    if (std::ranges::all_of(needed, [&](arch::Feature one) { return architecture_.has(one); })) return std::nullopt;
    return refuse([&] { return arch::feature_refusal(architecture_, needed); });
  }

  Refusal read_extents(std::span<const Expression> expressions, const Extents& limits, std::string_view what,
                       gpu::Dim3& extents) const {
    const std::array axes{&extents.x, &extents.y, &extents.z};
    for (std::size_t axis = 0; axis < expressions.size(); ++axis) {
      std::int64_t extent = 0;
      if (Refusal refusal = read_integer(expressions[axis], extent)) return refusal;
      if (extent < 1 || extent > limits.at(axis)) {
        return refuse([&] {
          return outside(expressions[axis], fmt::format("the {}'s {}", what, "xyz"[axis]), extent,
                         "CUDA allows 1 to " + base::grouped(limits.at(axis)));
        });
      }
      *axes.at(axis) = static_cast<std::uint32_t>(extent);
    }
    return std::nullopt;
  }

  [[nodiscard]] Refusal cluster_refusal(const Step& step, const gpu::Dim3& grid, const gpu::Dim3& cluster) const {
    if (cluster.count() == 1) return std::nullopt;
    if (Refusal refusal = feature_refusal(std::array{arch::Feature::clusters})) return refusal;
    if (cluster.count() <= kMaxClusterBlocks && grid.x % cluster.x == 0 && grid.y % cluster.y == 0 &&
        grid.z % cluster.z == 0)
      return std::nullopt;
    return refuse([&] {
      return fmt::format("{}: the cluster is {}x{}x{}; it must divide the grid of {}x{}x{}, and have at most {} blocks",
                         step.cluster.front().place(), cluster.x, cluster.y, cluster.z, grid.x, grid.y, grid.z,
                         kMaxClusterBlocks);
    });
  }

  Refusal read_shape(const Step& step, gpu::LaunchShape& shape) const {
    constexpr Extents kMaxCluster{kMaxClusterBlocks, kMaxClusterBlocks, kMaxClusterBlocks};
    if (Refusal refusal = read_extents(step.block, kMaxBlock, "block", shape.block)) return refusal;
    if (Refusal refusal = read_extents(step.grid, kMaxGrid, "grid", shape.grid)) return refusal;
    if (Refusal refusal = read_extents(step.cluster, kMaxCluster, "cluster", shape.cluster)) return refusal;
    std::int64_t shared = 0;
    if (Refusal refusal = step.shared ? read_integer(*step.shared, shared) : std::nullopt) return refusal;
    if (shared < 0) return refuse(*step.shared, "shared", shared, "it cannot be negative");
    shape.shared_bytes = static_cast<std::size_t>(shared);
    if (Refusal refusal = cluster_refusal(step, shape.grid, shape.cluster)) return refusal;
    const arch::BlockResources block{.threads = static_cast<int>(shape.block.count()),
                                     .shared_bytes = shape.shared_bytes};
    if (arch::block_fits(architecture_, block)) return std::nullopt;
    return refuse([&] { return arch::block_refusal(architecture_, block); });
  }

  [[nodiscard]] Refusal arguments_refusal(std::span<const Argument> arguments) const {
    for (const Argument& argument : arguments) {
      if (const auto* const map = std::get_if<TensorMap>(&argument)) {
        if (Refusal refusal = map_refusal(*map)) return refusal;
      } else if (const auto* const scalar = std::get_if<Scalar>(&argument)) {
        if (Refusal refusal = scalar_refusal(*scalar)) return refusal;
      } else if (const auto* const record = std::get_if<Struct>(&argument)) {
        if (Refusal refusal = arguments_refusal(record->fields)) return refusal;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Refusal map_refusal(const TensorMap& map) const {
    constexpr std::int64_t kMaxSide = 256;
    constexpr std::int64_t kRowAlignment = 16;
    std::int64_t side = 0;
    for (const Expression& expression : map.box) {
      if (Refusal refusal = read_integer(expression, side)) return refusal;
      if (side < 1 || side > kMaxSide) return refuse(expression, "a side of the box", side, "TMA allows 1 to 256");
    }
    std::int64_t swizzle = 0;
    if (Refusal refusal = read_integer(map.swizzle, swizzle)) return refusal;
    if (std::ranges::count(std::array{0, 32, 64, 128}, swizzle) == 0)
      return refuse(map.swizzle, "the swizzle", swizzle, "use 0, 32, 64 or 128 bytes");
    const plan::Buffer& buffer = spec_.arrays[map.array].buffer;
    const std::int64_t row = side * element(buffer.type).format.bytes();  // The last side runs along a row.
    if (row % kRowAlignment != 0 || (swizzle != 0 && row > swizzle)) {
      return refuse(map.box.back(), "a row of the box, in bytes,", row,
                    "TMA needs a multiple of 16 that fits the swizzle");
    }
    return std::nullopt;
  }

  [[nodiscard]] Refusal scalar_refusal(const Scalar& scalar) const {
    const std::optional<double> value = scalar.value.try_real(variables_);
    if (!value) return failure(scalar.value);
    if (fits(scalar.type, *value)) return std::nullopt;
    return refuse([&] {
      return fmt::format("{}: {} is {}, which {} cannot hold", scalar.value.place(),
                         base::in_quotes(scalar.value.text()), *value, to_string(scalar.type));
    });
  }

  const Spec& spec_;
  Variables variables_;
  const arch::Architecture& architecture_;
  Words words_;
};

Refusal judge(const Spec& spec, const plan::Tiling& tiling, const arch::Architecture& architecture,
              Judge::Words words) {
  try {
    const std::vector<std::int64_t> variables = variables_of(spec, tiling, kNominalSmCount);
    return Judge(spec, variables, architecture, words).tiling_refusal();
  } catch (const InputError& error) {
    return error.what();
  }
}

/// Puts values for the spec's names among the template arguments. A member such as `.rows` or `Tile::rows` is left.
std::string instantiate(std::string_view kernel, const Scope& scope, Variables variables) {
  std::string name(kernel.substr(0, kernel.find('<')));
  for (std::string_view rest = kernel.substr(name.size()); !rest.empty();) {
    const std::string_view word = leading_word(rest);
    const bool is_known = scope.constants.contains(word) || std::ranges::count(scope.variables, word) > 0;
    const bool is_member = name.ends_with('.') || name.ends_with("::");
    const std::string_view taken = word.empty() ? rest.substr(0, 1) : word;
    if (is_known && !is_member) {
      const std::string value = Expression(std::string(word), "", scope).value(variables).source_text();
      name += value.starts_with('-') ? "(" + value + ")" : value;
    } else {
      name += taken;
    }
    rest.remove_prefix(taken.size());
  }
  return name;
}

plan::Argument as_passed(const Spec& spec, const Argument& argument, Variables variables) {
  using enum plan::Argument::Kind;
  if (const auto* const number = std::get_if<Scalar>(&argument)) {
    if (number->is_by_address)
      return {buffer, number->type, fmt::format("&{}({})", to_string(number->type), number->value.text())};
    const bool is_zero = element(number->type).format.is_integer() && number->value.real(variables) == 0;
    return {is_zero ? zero : scalar, number->type,
            fmt::format("{}({})", to_string(number->type), number->value.text())};
  }
  if (const auto* const pointer = std::get_if<Pointer>(&argument)) {
    const plan::Buffer& given = spec.arrays[pointer->array].buffer;
    // A kernel may keep anything in scratch that starts as garbage.
    const bool is_raw = given.role == plan::Role::scratch && !given.is_preset;
    return {buffer, is_raw ? DataType::uint8 : given.type,
            fmt::format("the {} buffer {}", to_string(given.type), given.name)};
  }
  if (const auto* const map = std::get_if<TensorMap>(&argument)) {
    if (map->is_by_address) return {map_address, {}, "the address of a map"};
    return {tensor_map, {}, "a map"};
  }
  const std::size_t bytes = layout_of(argument).bytes;
  return {structure, {}, fmt::format("a struct of {} bytes", bytes), bytes};
}

}  // namespace

std::vector<std::int64_t> variables_of(const Spec& spec, const plan::Tiling& tiling, int sm_count) {
  std::vector<std::int64_t> values;
  values.reserve(spec.parameters.size() + 1);
  for (const Parameter& parameter : spec.parameters) {
    // Tilings nearly always come in the spec's order, which spares a search.
    const auto rest = tiling.entries().subspan(std::min(values.size(), tiling.entries().size()));
    values.push_back(!rest.empty() && rest[0].name == parameter.name ? rest[0].value : tiling.at(parameter.name));
  }
  values.push_back(sm_count);
  return values;
}

Refusal refusal(const Spec& spec, const plan::Tiling& tiling, const arch::Architecture& architecture) {
  return judge(spec, tiling, architecture, Judge::Words::given);
}

bool accepts(const Spec& spec, const plan::Tiling& tiling, const arch::Architecture& architecture) {
  return !judge(spec, tiling, architecture, Judge::Words::blank);
}

compile::Variant bare_variant(const Spec& spec, const Step& step) {
  compile::Variant variant{.header = step.source,
                           .kernel = step.kernel,
                           .include_dirs = spec.include_dirs,
                           .flags = spec.flags,
                           .is_host_function = step.is_host_function,
                           .is_from_spec = true,
                           .folder = spec.folder};
  if (step.own_flags) {
    variant.flags = *step.own_flags;
    variant.include_dirs.clear();
  }
  if (step.is_host_function && step.is_captured) variant.flags.emplace_back("-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1");
  if (!step.is_host_function) variant.include_dirs.push_back(compile::standard_headers());
  for (const std::size_t array : step.constants) variant.symbols.push_back(spec.arrays[array].symbol);
  return variant;
}

plan::Plan plan_steps(const Spec& spec, std::span<const Step> steps, const plan::Tiling& tiling,
                      const arch::Card& card) {
  const std::vector<std::int64_t> variables = variables_of(spec, tiling, card.sm_count);
  const Judge limits(spec, variables, *card.architecture, Judge::Words::given);
  plan::Plan plan{.tiling = tiling, .launches = {}};
  for (const Step& step : steps) {
    plan::Launch& launch = plan.launches.emplace_back(plan::Launch{bare_variant(spec, step), {}});
    if (const Refusal refusal = limits.step_refusal(step, launch.shape)) throw InputError(*refusal);
    plan::Arguments& arguments = launch.arguments.emplace(plan::Arguments{step.place, {}});
    for (const Argument& argument : step.arguments) arguments.list.push_back(as_passed(spec, argument, variables));
    if (step.own_flags) continue;
    launch.variant.kernel = instantiate(step.kernel, spec.scope, variables);
    for (const Macro& macro : spec.macros)
      launch.variant.defines.push_back(macro.name + "=" + macro.value.value(variables).source_text());
  }
  return plan;
}

}  // namespace ridgeline::spec
