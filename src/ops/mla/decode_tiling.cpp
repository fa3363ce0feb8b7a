#include "ops/mla/decode_tiling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "mla/params.hpp"
#include "ops/mla/united.hpp"
#include "runtime/ranges.hpp"

namespace ridgeline::ops::mla {
namespace {

using Refusal = std::optional<std::string>;
using runtime::Range;
using sm90::ceil_div;
using sm90::round_up;

constexpr int kMaxOverhead = 4096;
constexpr int kPairedRows = 32;
constexpr std::size_t kKiB = 1024;

constexpr std::array kRanges{Range{"rows", 8, device::kMmaRows, 8},
                             Range{"tokens", 32, device::kMmaRows, device::kStepColumns},
                             Range{"stages", 2, 16, 1},
                             Range{"q_atoms", 0, 9, 1},
                             Range{"tma", 0, 1, 1},
                             Range{"cluster", 1, 2, 1},
                             Range{"team", 1, kMaxTeam, 1},
                             Range{"overhead", device::kAtomRows, kMaxOverhead, device::kAtomRows},
                             Range{"paced", 0, 1, 1}};
constexpr Range kGroup{"group", 1, device::kMaxGroupQueries, 1};  // It may be left out.

// Selected tokens lie apart, so no box can bring them.
bool has_value(bool sparse, std::string_view name) { return !sparse || (name != "tma" && name != "cluster"); }

std::vector<Range> ranges_of(bool sparse, const plan::Tiling& named) {
  std::vector<Range> ranges(kRanges.begin(), kRanges.end());
  std::erase_if(ranges, [&](const Range& range) { return !has_value(sparse, range.name); });
  if (sparse && named.find(kGroup.name)) ranges.push_back(kGroup);
  return ranges;
}

Refusal shape_refusal(const device::Tiling& kernel) {
  if ((kernel.rows & (kernel.rows - 1)) != 0)
    return fmt::format("rows={} has no kernel. Use 8, 16, 32 or 64.", kernel.rows);
  if (!kernel.wide() && (kernel.tokens != device::kMmaRows || kernel.q_atoms != 0)) {
    return fmt::format(
        "rows={} puts the tokens on wgmma's M and the queries in shared memory. Use tokens=64,q_atoms=0.", kernel.rows);
  }
  if (kernel.wide() && (kernel.q_atoms < 1 || kernel.q_atoms > kernel.atoms())) {
    return fmt::format("q_atoms={} does not fit rows=64, whose queries have {} atoms. Use 1 to {}.", kernel.q_atoms,
                       kernel.atoms(), kernel.atoms());
  }
  if (kernel.stages <= kernel.query_stages()) {
    return fmt::format("the queries take {} stages of {} tokens, which leaves none for a tile. Use {} stages.",
                       kernel.query_stages(), kernel.tokens, kernel.query_stages() + 1);
  }
  if (kernel.wide() && kernel.loader_registers() < kernel.least_loader_registers()) {
    return fmt::format("q_atoms={} with {} tokens leaves the loader {} registers; it needs {}. Use fewer q_atoms.",
                       kernel.q_atoms, kernel.tokens, kernel.loader_registers(), kernel.least_loader_registers());
  }
  return std::nullopt;
}

Refusal source_refusal(const DecodeClass& problem, const DecodeTiling& tiling, bool tma) {
  if (tma && !problem.fits_tma) {
    return "tma=1 needs a 16-bit cache, a page size that is a multiple of 8 and a rope width of 0 or 64. Use tma=0.";
  }
  if (tiling.kernel.cluster > 1 && !(tma && tiling.kernel.wide())) {
    return "cluster=2 multicasts tiles, which needs tma=1 and rows=64. Use cluster=1.";
  }
  if (const int largest = largest_group(problem); tiling.group > largest) {
    return fmt::format(
        "group={} needs a 16-bit cache and several query tokens in a request, which together have at most {} heads "
        "and {} indices. Use group={}.",
        tiling.group, device::kMmaRows, device::kMaxUnitedEntries, largest);
  }
  if (tiling.paced && tiling.kernel.wide()) return "paced=1 would starve rows=64. Use paced=0.";
  if (tiling.paced && tiling.kernel.staged())
    return "paced=1 is for 16-bit caches, as these have only one tile on its way. Use paced=0.";
  if (tiling.team % tiling.kernel.cluster != 0) {
    return fmt::format("team={} is not a whole number of clusters of {}. Use an even team.", tiling.team,
                       tiling.kernel.cluster);
  }
  return std::nullopt;
}

Refusal memory_refusal(const device::Tiling& kernel, const arch::Architecture& architecture) {
  const auto fits = [&](const device::Tiling& candidate) {
    return static_cast<std::size_t>(candidate.shared_bytes()) <= architecture.shared_bytes_per_block;
  };
  if (!fits(kernel)) {
    device::Tiling smaller = kernel;
    while (smaller.stages > 2 && !fits(smaller)) --smaller.stages;
    return fmt::format("{} stages of {} tokens need {} KiB of shared memory; {} allows {} KiB a block. {}",
                       kernel.stages, kernel.tokens, kernel.shared_bytes() / kKiB, architecture.name(),
                       architecture.shared_bytes_per_block / kKiB,
                       fits(smaller) ? fmt::format("Use {} stages.", smaller.stages) : "Use fewer tokens.");
  }
  if (kernel.stages > device::kMaxStages) {
    return fmt::format("stages={} is more than the ring has barriers for. Use {}.", kernel.stages, device::kMaxStages);
  }
  return std::nullopt;
}

}  // namespace

device::Tiling with_most_stages(device::Tiling kernel) {
  kernel.stages = 4;
  const std::size_t limit = arch::find_architecture(90).shared_bytes_per_block;
  while (static_cast<std::size_t>(kernel.shared_bytes()) > limit) --kernel.stages;
  return kernel;
}

device::Tiling transposed_kernel(device::Tiling kernel, int rows) {
  kernel.rows = rows;
  kernel.tokens = device::kMmaRows;
  kernel.q_atoms = 0;
  return with_most_stages(kernel);
}

device::Tiling kernel_for(const DecodeClass& problem, bool tma) {
  device::Tiling kernel{};
  kernel.bf16 = problem.dtype != DataType::fp16;
  kernel.source = tma ? device::Source::tma : device::Source::gather;
  if (problem.layout == CacheLayout::fp8) kernel.source = device::Source::fp8;
  if (problem.layout == CacheLayout::deepseek_v32) kernel.source = device::Source::v32;
  if (problem.layout == CacheLayout::deepseek_v32_no_rope) kernel.source = device::Source::v32;
  if (problem.layout == CacheLayout::deepseek_v4) kernel.source = device::Source::v4;
  if (problem.layout == CacheLayout::deepseek_v41) kernel.source = device::Source::v41;
  kernel.sparse = problem.sparse();
  kernel.cluster = 1;
  kernel.latent = problem.latent;
  kernel.rope = problem.rope;
  return kernel;
}

DecodeTiling DecodeTiling::of(const DecodeClass& problem, const plan::Tiling& named) {
  const auto value = [&](std::string_view name) { return static_cast<int>(named.at(name)); };
  DecodeTiling tiling{kernel_for(problem, named.find("tma") == 1), value("team"), value("overhead"),
                      value("paced") != 0};
  tiling.group = static_cast<int>(named.find(kGroup.name).value_or(1));
  tiling.kernel.rows = value("rows");
  tiling.kernel.tokens = value("tokens");
  tiling.kernel.stages = value("stages");
  tiling.kernel.cluster = problem.sparse() ? 1 : value("cluster");
  tiling.kernel.q_atoms = value("q_atoms");
  if (tiling.kernel.keeps_fp8()) tiling.kernel = transposed_kernel(tiling.kernel, tiling.kernel.rows);
  return tiling;
}

Refusal DecodeTiling::refusal(const DecodeClass& problem, const plan::Tiling& named,
                              const arch::Architecture& architecture) {
  using arch::Feature;
  if (Refusal why = arch::feature_refusal(architecture, {Feature::wgmma, Feature::tma, Feature::dependent_launch})) {
    return why;
  }
  if (Refusal why = runtime::range_refusal(ranges_of(problem.sparse(), named), named)) return why;
  const DecodeTiling tiling = of(problem, named);
  if (Refusal why = source_refusal(problem, tiling, named.find("tma") == 1)) return why;
  if (Refusal why = shape_refusal(tiling.kernel)) return why;
  return memory_refusal(tiling.kernel, architecture);
}

DecodeTiling DecodeTiling::for_common_q_len(const DecodeClass& problem, int sm_count) const {
  constexpr int kLargestTeam = 4;
  if (kernel.wide() || problem.common_q_len == 1) return *this;
  const int passes = ceil_div(problem.common_q_len * problem.heads_per_kv, team * kernel.rows);
  const int team_count = std::clamp(sm_count / team, 1, device::kMaxSplits);
  // No block may idle: neither in a last pass, nor for want of a team.
  for (int count = kLargestTeam / team; count > 1; --count) {
    if (passes % count == 0 && team_count % count == 0 && sm_count / (count * team) == team_count / count) {
      DecodeTiling together{kernel, count * team, count * overhead, paced, count};
      // With V3.2's scales, blocks of 16 and of 32 rows round their scores differently.
      if (kernel.rows == kPairedRows / 2 && count % 2 == 0 && kernel.source != device::Source::v32)
        together.pair_blocks();
      return together;
    }
  }
  return *this;
}

void DecodeTiling::pair_blocks() {
  kernel.rows *= 2;
  kernel = with_most_stages(kernel);
  team /= 2;
  paired = 2;
}

plan::Tiling DecodeTiling::named() const {
  plan::Tiling named{
      {"rows", kernel.rows}, {"tokens", kernel.tokens}, {"stages", kernel.stages}, {"q_atoms", kernel.q_atoms}};
  if (!kernel.sparse) {
    named.set("tma", kernel.source == device::Source::tma ? 1 : 0);
    named.set("cluster", kernel.cluster);
  }
  named.set("team", team);
  named.set("overhead", overhead);
  named.set("paced", paced ? 1 : 0);
  if (kernel.sparse) named.set(kGroup.name, group);
  return named;
}

compile::Variant DecodeTiling::variant() const {
  constexpr std::array kSources{"tma", "gather", "fp8", "v32", "v4", "v41"};
  compile::Variant variant{
      "mla/decode.cuh",
      fmt::format("ridgeline::mla::decode<ridgeline::mla::Tiling{{{}, ridgeline::mla::Source::{}, {}, {}{}}}>",
                  kernel.bf16, kSources.at(static_cast<std::size_t>(kernel.source)),
                  fmt::join({kernel.latent, kernel.rope, kernel.rows, kernel.tokens, kernel.stages, kernel.cluster,
                             kernel.q_atoms},
                            ", "),
                  kernel.sparse, kernel.united ? ", true" : "")};
  // CuTe's atoms for other widths than powers of two take a second to read.
  if ((kernel.tokens & (kernel.tokens - 1)) != 0) variant.defines.emplace_back("CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED");
  return variant;
}

DecodeLayout DecodeLayout::of(const DecodeShape& shape, const DecodeTiling& tiling, int team_count) {
  // With fixed parts a request has partial results of its own, so launches take as many requests as fit in this.
  constexpr std::int64_t kFixedWorkspaceBytes = std::int64_t{256} << 20U;
  constexpr std::size_t kAlignment = 256;
  constexpr int kLargestGranuleShift = 30;

  const int work_tile_rows = tiling.team * tiling.kernel.rows;
  const int items = ceil_div(shape.most_rows, work_tile_rows) * shape.kind.kv_heads;
  const std::int64_t slot_bytes = std::int64_t{work_tile_rows} * shape.kind.latent * 2;
  DecodeLayout layout;
  device::Schedule& schedule = layout.schedule;
  schedule.team_count = sm90::Divisor::of(team_count);
  schedule.max_work_tiles = std::max(items, 1);
  layout.wave = std::clamp(device::Schedule::kMaxCost / 2 / schedule.max_work_tiles, 1, std::max(shape.requests, 1));
  if (shape.kind.batch_invariant()) {
    schedule.fixed_splits = ceil_div(team_count * tiling.joined / tiling.paired, 2);
    if (tiling.joined > 1) {
      const int passes = ceil_div(shape.most_rows, work_tile_rows / tiling.joined) * shape.kind.kv_heads;
      schedule.fixed_splits = std::max(schedule.fixed_splits / std::max(passes, 1), 1) * schedule.max_work_tiles;
    }
    if (shape.kind.sparse()) {
      // Lists are short and query tokens many. No list is cut differently for want of the parts that none can have.
      const std::int64_t most_parts = ceil_div(std::max(shape.max_length, 1), device::Schedule::kShortestFixedSplit);
      schedule.fixed_splits = static_cast<std::int32_t>(
          std::min<std::int64_t>(schedule.fixed_splits, most_parts * schedule.max_work_tiles));
    }
    layout.wave = static_cast<std::int32_t>(
        std::clamp<std::int64_t>(kFixedWorkspaceBytes / (schedule.slots(1) * slot_bytes), 1, layout.wave));
  }
  // A shorter share costs more in partial results than it saves.
  const int least_tiles = tiling.kernel.rows == device::kMmaRows ? (tiling.kernel.wide() ? 4 : 3) : 1;
  // The finest granules that keep the line short enough, even if every request fills the table.
  const std::int64_t most_items = std::int64_t{layout.wave} * schedule.max_work_tiles;
  for (schedule.granule_shift = device::Schedule::kLeastGranuleShift;; ++schedule.granule_shift) {
    schedule.overhead = schedule.granules(tiling.overhead);
    schedule.min_range_cost = schedule.granules(least_tiles * tiling.kernel.tokens);
    const std::int64_t longest = most_items * (schedule.overhead + schedule.granules(shape.max_length));
    if (longest <= device::Schedule::kMaxCost || schedule.granule_shift == kLargestGranuleShift) break;
  }
  const auto slots = static_cast<std::size_t>(layout.schedule.slots(layout.wave));
  layout.scales_offset = round_up(team_count * sizeof(device::MergeNote), kAlignment);
  layout.max_offset = layout.scales_offset + slots * work_tile_rows * 2 * sizeof(device::PartialScale);
  layout.partials_offset =
      round_up(layout.max_offset + (shape.kind.sparse() ? slots * work_tile_rows * sizeof(float) : 0), kAlignment);
  layout.bytes = layout.partials_offset + slots * slot_bytes;
  return layout;
}

std::uint32_t DecodeLayout::merge_jobs(std::int32_t requests) const {
  return schedule.fixed_splits == 0 ? schedule.team_count.value : requests * schedule.fixed_merges();
}

}  // namespace ridgeline::ops::mla
