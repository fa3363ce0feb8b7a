// Requests of unequal lengths, whose tokens lie one after another.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::attention {

using namespace sm90;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

struct TokenRange {
  i32 start;
  i32 length;
};

/// Request r has the tokens from `starts[r]` to before `starts[r + 1]`. Without `starts`, all have equally many. No
/// value of `starts` gives a range outside the tokens.
struct Ragged {
  const i32* starts;
  i32 requests;
  i32 tokens;
  Divisor equal_length;

  static constexpr Ragged of(const i32* starts, i32 requests, i32 tokens) {
    return {starts, requests, tokens, Divisor::of(max(tokens / max(requests, 1), 1))};
  }

  [[nodiscard]] RIDGELINE_PORTABLE TokenRange range(i32 request) const {
    if (starts == nullptr) return {min(request * equal_length.value, tokens), min(equal_length.value, tokens)};
    const i32 start = clamp(starts[request], 0, tokens);
    return {start, clamp(starts[request + 1], start, tokens) - start};
  }

  /// The request that has `token`, or -1.
  [[nodiscard]] RIDGELINE_PORTABLE i32 request_of(i32 token) const {
    if (starts == nullptr) return equal_length.quotient(token);
    if (requests == 0) return -1;
    i32 low = 0;
    for (i32 high = requests; high - low > 1;) {
      const i32 middle = low + (high - low) / 2;
      (starts[middle] <= token ? low : high) = middle;
    }
    return starts[low] <= token && token < starts[low + 1] ? low : -1;
  }
};

}  // namespace ridgeline::attention
