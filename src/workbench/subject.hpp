// What the commands share: the card and the tiling that they work on, and how they end.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/op.hpp"
#include "plan/store.hpp"

namespace ridgeline::workbench {

/// Takes one line of progress at a time.
using Log = std::function<void(const std::string& line)>;

enum class Status : std::uint8_t {
  ok,
  wrong,      ///< a kernel gave a wrong result, faulted or did not compile
  no_tiling,  ///< no tiling serves the problem
  skipped     ///< the right GPU is absent
};

/// A problem on a card.
struct Subject {
  std::string op;
  std::string problem;
  arch::Card card;
  arch::Work work;
  arch::Roofline roofline;
  bool has_reference = true;
};

Subject subject_of(const plan::Op& op, const arch::Card& card);

/// Where an op runs, or would run.
struct DeviceChoice {
  arch::Card card;  ///< this machine's GPU if the status is `ok`, else a listed card that stands in for it
  Status status = Status::ok;
  std::string reason;
};

/// This machine's first GPU, or else an H100.
const arch::Card& nearest_card();

/// This machine's first GPU, if it has a valid tiling. Creates no CUDA context.
DeviceChoice choose_device(const plan::Op& op);

/// Why the first tiling is refused, if they all are.
std::optional<std::string> card_refusal(const plan::Op& op, const arch::Card& card);

/// The stored winner, if there is one and it is valid. One that was never checked is only for a caller that checks it.
std::optional<plan::Tiling> tuned_tiling(const plan::Op& op, const arch::Card& card, plan::Store& store, const Log& log,
                                         bool will_check = false);

enum class Origin : std::uint8_t { by_default, tuned, given };

struct Choice {
  plan::Tiling tiling;
  Origin origin = Origin::by_default;
};

/// The default with `changes`; without any, the stored winner or else the default. The op has a valid tiling on `card`.
/// Throws an InputError if the changes give a tiling that is refused.
Choice choose_tiling(const plan::Op& op, const arch::Card& card, const plan::Tiling& changes, const Log& log);

}  // namespace ridgeline::workbench
