// A tiling of MLA decode in typed form, and what follows from it for one call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "arch/architecture.hpp"
#include "compile/variant.hpp"
#include "mla/schedule.hpp"
#include "mla/tiling.hpp"
#include "ops/mla/decode_class.hpp"
#include "plan/tiling.hpp"

namespace ridgeline::ops::mla {

namespace device = ridgeline::mla;

inline constexpr int kMaxTeam = 32;

struct DecodeTiling {
  device::Tiling kernel{};
  int team = 1;        ///< blocks that read the same tokens side by side, each for its own rows
  int overhead = 0;    ///< what the schedule charges for starting and ending an item, in tokens
  bool paced = false;  ///< one tile on its way at a time
  int joined = 1;      ///< A team has the rows of so many of the named tiling's. See `for_common_q_len`.
  int paired = 1;      ///< A block has the rows of so many of the named tiling's.
  int group = 1;       ///< sparse only: So many query tokens may share a block. See united.hpp.

  /// `named` must have passed `refusal`.
  static DecodeTiling of(const DecodeClass& problem, const plan::Tiling& named);
  /// Why `named` cannot serve `problem` on `architecture`; nothing if it can.
  static std::optional<std::string> refusal(const DecodeClass& problem, const plan::Tiling& named,
                                            const arch::Architecture& architecture);

  /// A batch-invariant tiling is chosen for one query token. With more, several of its teams join and read each token
  /// once, where they would take a pass each. Two blocks of 16 rows become one of 32. A row has the same splits as
  /// before, and so the same bits.
  [[nodiscard]] DecodeTiling for_common_q_len(const DecodeClass& problem, int sm_count) const;

  [[nodiscard]] plan::Tiling named() const;
  [[nodiscard]] compile::Variant variant() const;

 private:
  void pair_blocks();
};

/// The fields of a kernel's description that the problem decides. The rest are 0.
device::Tiling kernel_for(const DecodeClass& problem, bool tma);
device::Tiling with_most_stages(device::Tiling kernel);
/// The kernel with tokens on wgmma's M, and `rows` on its N.
device::Tiling transposed_kernel(device::Tiling kernel, int rows);

/// A call's schedule, and where the parts of its workspace lie.
struct DecodeLayout {
  device::Schedule schedule{};
  std::int32_t wave = 0;  ///< requests of one launch: all of them, unless fixed parts would need too much workspace
  std::size_t scales_offset = 0;
  std::size_t max_offset = 0;  ///< sparse only
  std::size_t partials_offset = 0;
  std::size_t bytes = 0;

  static DecodeLayout of(const DecodeShape& shape, const DecodeTiling& tiling, int team_count);

  /// The first dimension of the merge's grid.
  [[nodiscard]] std::uint32_t merge_jobs(std::int32_t requests) const;
};

}  // namespace ridgeline::ops::mla
