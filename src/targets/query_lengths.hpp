// The query tokens of a problem's requests, from the flags `--q-len` and `--batch`.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "targets/flags.hpp"

namespace ridgeline::targets {

class QueryLengths {
 public:
  static constexpr std::int32_t kMost = 1 << 22;

  /// `--q-len` is a list, which `--batch` repeats.
  QueryLengths(const FlagValues& flags, std::int32_t q_len, std::int32_t batch) {
    std::vector<std::int32_t> listed;
    if (const auto found = flags.find("--q-len"); found != flags.end()) {
      for (std::string_view rest = found->second; listed.empty() || !rest.empty();)
        listed.push_back(static_cast<std::int32_t>(parse_integer("--q-len", base::take_until(rest, ','), 0, kMost)));
    } else {
      listed = {q_len};
    }
    for (std::int32_t left = integer_flag(flags, "--batch", 1, kMost).value_or(batch); left > 0; --left) {
      for (const std::int32_t length : listed) {
        starts_.push_back(starts_.back() + length);
        if (tokens() > kMost || requests() > kMost)
          throw InputError("--q-len and --batch give more than 2^22 query tokens or requests.");
      }
    }
    is_ragged_ = std::ranges::min(listed) != std::ranges::max(listed);
  }

  [[nodiscard]] std::int32_t requests() const { return static_cast<std::int32_t>(starts_.size()) - 1; }
  [[nodiscard]] std::int32_t tokens() const { return starts_.back(); }
  [[nodiscard]] std::int32_t start(std::size_t request) const { return starts_[request]; }
  [[nodiscard]] std::int32_t length(std::size_t request) const { return starts_[request + 1] - starts_[request]; }
  [[nodiscard]] bool is_ragged() const { return is_ragged_; }

  [[nodiscard]] std::string describe() const {
    return fmt::format("{} {} {}", base::counted(requests(), "request"), is_ragged_ ? "with" : "of",
                       base::counted(is_ragged_ ? tokens() : length(0), "query token"));
  }

 private:
  std::vector<std::int32_t> starts_{0};
  bool is_ragged_ = false;
};

}  // namespace ridgeline::targets
