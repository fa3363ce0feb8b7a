#include "spec/shrinking.hpp"

#include <fmt/format.h>

#include <array>
#include <map>
#include <optional>

#include "ridgeline/error.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

/// Sizes are halved in multiples of `step`, until the buffers have `bytes`.
struct Stage {
  std::int64_t step;
  std::size_t bytes;

  [[nodiscard]] std::int64_t halved(std::int64_t size) const {
    return size < 2 * step ? size : size / (2 * step) * step + size % step;
  }

  [[nodiscard]] bool is_met_by(const Spec& spec) const {
    constexpr double kFlopsPerByte = 50;
    std::size_t all = 0;
    for (const Array& array : spec.arrays) all += plan::byte_count(array.buffer);
    return all <= bytes && spec.work.flops <= kFlopsPerByte * static_cast<double>(bytes);
  }
};

// Many kernels need whole tiles. The finer step is for problems of three dimensions or more, which stay too large.
constexpr std::array kStages{Stage{256, kMebibyte}, Stage{64, 8 * kMebibyte}};

std::string settings_for(const Sizes& sizes) {
  std::string text;
  for (const auto& [name, size] : sizes) text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, size);
  return text;
}

/// Nothing if the spec refuses them, as it does where a buffer comes from a file.
std::optional<Spec> read_resized(const std::string& path, const Sizes& sizes) {
  try {
    return read_spec(path, settings_for(sizes));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

Sizes integers_of(const Spec& spec) {
  Sizes sizes;
  for (const auto& [name, value] : spec.scope.constants) {
    if (value.is_integer()) sizes[name] = value.integer();
  }
  return sizes;
}

/// The values that can be halved, and that halving another leaves as they are.
Sizes free_sizes(const std::string& path, const Spec& spec) {
  const Sizes all = integers_of(spec);
  Sizes free = all;
  for (const auto& [name, size] : all) {
    const std::int64_t half = kStages.back().halved(size);
    const std::optional<Spec> changed = half < size ? read_resized(path, {{name, half}}) : std::nullopt;
    if (!changed) free.erase(name);
    for (const auto& [other, value] : changed ? integers_of(*changed) : Sizes{}) {
      if (other != name && all.contains(other) && all.at(other) != value) free.erase(other);
    }
  }
  return free;
}

}  // namespace

std::string small_sizes(const std::string& path) {
  Spec spec = read_spec(path);
  if (kStages.front().is_met_by(spec)) return {};
  Sizes sizes = free_sizes(path, spec);
  std::string settings;
  for (const Stage& stage : kStages) {
    while (!stage.is_met_by(spec)) {
      Sizes smaller = sizes;
      for (auto& [name, size] : smaller) size = stage.halved(size);
      std::optional<Spec> next = smaller == sizes ? std::nullopt : read_resized(path, smaller);
      if (!next) break;
      spec = std::move(*next);
      sizes = smaller;
      settings = settings_for(sizes);
    }
  }
  return settings;
}

}  // namespace ridgeline::spec
