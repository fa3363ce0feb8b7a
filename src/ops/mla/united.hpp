// A sparse call whose neighbouring query tokens may share a block, and so gather once what several of them select.
//
// Whether that pays depends on the lists, which the host cannot see. So both ways are launched after the kernel of
// unite.cuh, and the one that it did not choose finds no work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/mla/decode_tiling.hpp"
#include "plan/plan.hpp"

namespace ridgeline::ops::mla {

/// The places in a plan of the launches that follow the usual two.
inline constexpr std::size_t kUnitedDecode = 2;
inline constexpr std::size_t kUnite = 4;

/// The most query tokens that one block can take.
int largest_group(const DecodeClass& problem);
/// A group of 1 unless the call is long enough for the further launches not to count.
int default_group(const DecodeClass& problem);

/// The tiling for united lists.
DecodeTiling united_tiling(const DecodeClass& problem);
/// United lists are quicker than `apart` if they have no more than this share of its entries.
float most_united_share(const DecodeTiling& apart);
plan::Launch unite_launch(const arch::Card& card);

/// How a call's groups are launched, and where their lists lie in the workspace.
struct UnitedLayout {
  std::int32_t request_groups = 0;
  std::int32_t groups = 0;
  std::int32_t capacity = 0;  ///< of a united list
  DecodeLayout attention;     ///< Its requests are the groups.
  std::size_t choice_offset = 0;
  std::size_t lengths_offset = 0;
  std::size_t lists_offset = 0;
  std::size_t bytes = 0;

  /// `apart` is the layout of the query tokens one by one.
  static UnitedLayout of(const DecodeShape& shape, int group, const DecodeLayout& apart, int team_count);
};

}  // namespace ridgeline::ops::mla
