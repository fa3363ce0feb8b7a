#include "workbench/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "workbench/pairing.hpp"

namespace ridgeline::workbench {
namespace {

// Parsing and destroying it use no recursion, so any depth is safe as long as nothing is copied or printed whole.
using Json = nlohmann::json;

constexpr std::size_t kMaxMebibytes = 64;
/// Two runs of one program can differ by about this much, however close the rounds within each are.
constexpr double kLeastNoise = 0.02;

struct Entry {
  std::string name;
  std::optional<double> time_us;
  std::optional<double> min_us;
  std::optional<double> max_us;
  std::map<std::string, std::string> facts{};
  LaunchGroup launches{};
};

struct Saved {
  bool is_profile = false;
  std::vector<Entry> entries{};
};

const Json& member(const Json& object, const char* key) {
  static const Json null;
  return object.contains(key) ? object[key] : null;
}

std::optional<double> time_of(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_number() && value.get<double>() > 0 ? std::optional(value.get<double>()) : std::nullopt;
}

std::int64_t integer_of(const Json& value) {
  constexpr double kLargest = 1e18;
  return value.is_number() ? std::llround(std::clamp(value.get<double>(), 0.0, kLargest)) : 0;
}

std::string text_of(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::to_string(value.get<double>());
  return value.is_number() ? value.dump() : "";
}

void add_facts(const Json& object, std::initializer_list<const char*> keys, Entry& entry) {
  for (const char* key : keys) {
    if (std::string text = text_of(member(object, key)); !text.empty()) entry.facts[key] = std::move(text);
  }
}

Entry timed(const Json& name, const Json& object) {
  return {text_of(name), time_of(object, "time_us"), time_of(object, "min_us"), time_of(object, "max_us")};
}

void add_verdict(const Json& kernel, Entry& entry) {
  add_facts(kernel, {"bottleneck"}, entry);
  const Json& advice = member(kernel, "advice");
  entry.facts["first remedy"] = advice.is_array() && !advice.empty() ? text_of(member(advice[0], "remedy")) : "none";
}

Entry op_entry(const Json& result) {
  const bool tuned = result.contains("best");
  Entry entry = timed(member(result, "op"), tuned ? result["best"] : result);
  add_facts(result, {"op", "problem", "device", "status"}, entry);
  const Json& tiling = member(result, tuned ? "best" : "tiling");
  add_facts(tiling, {"registers", "shared_bytes", "spill_bytes", "blocks_per_sm"}, entry);
  for (const auto& [name, value] : member(tiling, "params").items()) entry.facts["tiling " + name] = text_of(value);
  if (const Json& kernels = member(result, "kernels"); kernels.is_array() && !kernels.empty())
    add_verdict(kernels[0], entry);
  return entry;
}

Entry kernel_entry(const Json& kernel) {
  Entry entry = timed(member(kernel, "name"), kernel);
  add_facts(kernel, {"name", "device", "launches", "blocks", "threads", "registers", "shared_bytes"}, entry);
  add_verdict(kernel, entry);
  if (entry.facts["launches"] == "1") entry.min_us = entry.max_us = std::nullopt;
  entry.launches = {integer_of(member(kernel, "blocks")), integer_of(member(kernel, "threads"))};
  for (const Json& id : member(kernel, "ids")) entry.launches.ids.push_back(integer_of(id));
  return entry;
}

Saved read_saved(const std::string& path) {
  const Json result = Json::parse(base::read_text_file(path, kMaxMebibytes), nullptr, false);
  if (member(result, "format").is_number() && result["format"] != 1) {
    throw InputError(
        fmt::format("{} has format {}, and this version reads 1.", base::in_quotes(path), text_of(result["format"])));
  }
  Saved saved{.is_profile = member(result, "kernels").is_array() && !result.contains("op")};
  if (saved.is_profile) {
    for (const Json& kernel : result["kernels"]) saved.entries.push_back(kernel_entry(kernel));
  } else if (result.contains("op") && result.contains("status")) {
    saved.entries.push_back(op_entry(result));
  } else {
    throw InputError(
        fmt::format("{} is not a result; save one with `run`, `tune` or `explain` and --json.", base::in_quotes(path)));
  }
  return saved;
}

Trend trend_of(const Entry& before, const Entry& after) {
  if (!before.time_us || !after.time_us) return Trend::untimed;
  const auto [shorter, longer] = std::minmax(*before.time_us, *after.time_us);
  if (longer <= shorter * (1 + kLeastNoise)) return Trend::within_noise;
  if (!before.min_us || !before.max_us || !after.min_us || !after.max_us) return Trend::noise_unknown;
  if (*after.max_us < *before.min_us) return Trend::faster;
  return *after.min_us > *before.max_us ? Trend::slower : Trend::within_noise;
}

Difference about(const Entry& entry) {
  const auto known = [](std::int64_t count) { return count > 0 ? std::optional(count) : std::nullopt; };
  return {.name = entry.name, .blocks = known(entry.launches.blocks), .threads = known(entry.launches.threads)};
}

Difference unpaired(const Entry& entry, bool is_new) {
  Difference result = about(entry);
  (is_new ? result.after_us : result.before_us) = entry.time_us;
  result.changes = {is_new ? "new" : "gone"};
  return result;
}

Difference difference(const Entry& before, const Entry& after) {
  Difference result = about(after);
  result.before_us = before.time_us;
  result.after_us = after.time_us;
  result.trend = trend_of(before, after);
  for (const auto& [name, value] : before.facts) {
    const auto now = after.facts.find(name);
    if (now != after.facts.end() && now->second != value)
      result.changes.push_back(fmt::format("{}: {} -> {}", name, value, now->second));
  }
  return result;
}

/// For each entry of `before`, the indices of its partners in `after`.
std::vector<std::vector<std::size_t>> find_partners(const Saved& before, const Saved& after) {
  struct Namesakes {
    std::vector<std::size_t> indices;
    std::vector<LaunchGroup> groups;
  };
  const auto by_name = [](const Saved& saved) {
    std::map<std::string_view, Namesakes> all;
    for (std::size_t index = 0; index < saved.entries.size(); ++index) {
      Namesakes& namesakes = all[saved.entries[index].name];
      namesakes.indices.push_back(index);
      namesakes.groups.push_back(saved.entries[index].launches);
    }
    return all;
  };
  std::vector<std::vector<std::size_t>> partners(before.entries.size());
  auto later = by_name(after);
  for (const auto& [name, earlier] : by_name(before)) {
    for (const auto& [first, second] : pair_groups(earlier.groups, later[name].groups))
      partners[earlier.indices[first]].push_back(later[name].indices[second]);
  }
  return partners;
}

}  // namespace

bool is_regression(const Difference& difference, double share) {
  if (!difference.after_us) return difference.changes != std::vector<std::string>{"gone"};
  return difference.before_us && difference.trend != Trend::within_noise &&
         *difference.after_us > *difference.before_us * (1 + share);
}

Comparison compare_files(const std::string& before, const std::string& after) {
  const Saved first = read_saved(before);
  const Saved second = read_saved(after);
  if (first.is_profile != second.is_profile) {
    throw InputError("one result is of a profile, whose times the profiler changes; compare it with another profile.");
  }
  if (first.entries.size() == 1 && second.entries.size() == 1)
    return {{difference(first.entries[0], second.entries[0])}};

  Comparison comparison;
  const std::vector<std::vector<std::size_t>> partners = find_partners(first, second);
  std::vector<bool> is_paired(second.entries.size());
  for (std::size_t index = 0; index < first.entries.size(); ++index) {
    if (partners[index].empty()) comparison.differences.push_back(unpaired(first.entries[index], false));
    for (const std::size_t partner : partners[index]) {
      comparison.differences.push_back(difference(first.entries[index], second.entries[partner]));
      is_paired[partner] = true;
    }
  }
  for (std::size_t index = 0; index < second.entries.size(); ++index) {
    if (!is_paired[index]) comparison.differences.push_back(unpaired(second.entries[index], true));
  }
  return comparison;
}

}  // namespace ridgeline::workbench
