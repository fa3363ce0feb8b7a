// Positions and slots, which engines keep in either width.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::attention {

using namespace sm90;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

/// int32 or int64, one for each token.
struct Integers {
  const void* data;
  bool is_wide;

  [[nodiscard]] RIDGELINE_PORTABLE i64 operator[](i64 token) const {
    return is_wide ? static_cast<const i64*>(data)[token] : static_cast<const i32*>(data)[token];
  }
};

}  // namespace ridgeline::attention
