#include "workbench/subject.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "gpu/device.hpp"
#include "plan/literal.hpp"
#include "ridgeline/error.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::workbench {
namespace {

constexpr std::string_view kUsualCard = "h100";

/// Whether a tiling that `other` takes is sure to suit `one` too.
bool covers(const arch::Architecture& one, const arch::Architecture& other) {
  return one.shared_bytes_per_block >= other.shared_bytes_per_block &&
         std::ranges::all_of(arch::all_features(),
                             [&](arch::Feature feature) { return one.has(feature) || !other.has(feature); });
}

DeviceChoice stand_in(const plan::Op& op, const std::string& reason) {
  const arch::Card& usual = arch::find_card(kUsualCard);
  const std::optional<std::string> refusal = card_refusal(op, usual);
  if (!refusal) {
    return {usual, Status::skipped, reason};
  }
  // Each refusal costs a walk through all the tilings.
  std::vector refused{usual.architecture};
  for (const arch::Card& card : arch::cards()) {
    if (std::ranges::any_of(refused, [&](const auto* one) { return covers(*one, *card.architecture); })) continue;
    if (!card_refusal(op, card)) return {card, Status::skipped, reason};
    refused.push_back(card.architecture);
  }
  return {usual, Status::no_tiling, "no tiling is valid on any card: " + *refusal};
}

/// Any integer is worth a try, but another value must be one of the op's own.
void require_listed(const plan::Op& op, const plan::Tiling::Entry& change) {
  if (plan::is_integer(change.value)) return;
  std::set<std::int64_t> values;
  op.visit_tilings([&](const plan::Tiling& tiling) {
    if (const auto value = tiling.find(change.name)) values.insert(*value);
    return !values.contains(change.value);
  });
  if (values.contains(change.value)) return;
  std::vector<std::string> spellings(values.size());
  std::ranges::transform(values, spellings.begin(), plan::spelling);
  throw InputError(fmt::format("--tiling sets {} to {}; use {}", change.name, plan::spelling(change.value),
                               std::ranges::all_of(values, plan::is_integer)
                                   ? "an integer"
                                   : fmt::format("one of {}", fmt::join(spellings, ", "))));
}

}  // namespace

std::optional<std::string> card_refusal(const plan::Op& op, const arch::Card& card) {
  std::optional<std::string> first;
  bool any_valid = false;
  op.visit_tilings([&](const plan::Tiling& tiling) {
    any_valid = op.accepts(tiling, *card.architecture);
    if (!any_valid && !first) first = op.refusal(tiling, *card.architecture);
    return !any_valid;
  });
  return any_valid ? std::nullopt : std::optional(first.value_or("the problem has no tilings"));
}

Subject subject_of(const plan::Op& op, const arch::Card& card) {
  const arch::Work work = op.work();
  arch::Card roofed = with_stored_roofs(card);
  const arch::Roofline roofline = arch::roofline(work, roofed);
  roofed.source = source_of(roofed, roofline.bound == arch::Bound::compute ? std::optional(work.unit) : std::nullopt);
  return {op.name(), op.describe(), std::move(roofed), work, roofline, op.has_reference()};
}

const arch::Card& nearest_card() {
  try {
    return gpu::devices().front().card;
  } catch (const NoDeviceError&) {
    return arch::find_card(kUsualCard);
  }
}

DeviceChoice choose_device(const plan::Op& op) {
  try {
    const arch::Card& card = gpu::devices().front().card;
    if (const auto refusal = card_refusal(op, card)) {
      return stand_in(op, fmt::format("no tiling is valid on this machine's {}: {}", card.full_name, *refusal));
    }
    return {card, Status::ok, ""};
  } catch (const NoDeviceError& error) {
    return stand_in(op, error.what());
  }
}

std::optional<plan::Tiling> tuned_tiling(const plan::Op& op, const arch::Card& card, plan::Store& store, const Log& log,
                                         bool will_check) {
  std::optional<plan::Tiling> tiling = store.tiling(card, op, will_check || op.has_reference());
  if (!tiling) {
    return std::nullopt;
  }
  std::optional<std::string> refusal;
  try {
    refusal = op.refusal(*tiling, *card.architecture);
  } catch (const InputError& error) {
    refusal = error.what();  // Another version's tilings may have other names.
  }
  if (refusal) {
    log(fmt::format("warning: the tuned tiling {} is not used: {}", tiling->to_string(), *refusal));
    return std::nullopt;
  }
  return tiling;
}

Choice choose_tiling(const plan::Op& op, const arch::Card& card, const plan::Tiling& changes, const Log& log) {
  if (changes.empty()) {
    const std::optional<plan::Tiling> tuned = tuned_tiling(op, card, plan::Store::shared(), log);
    return tuned ? Choice{*tuned, Origin::tuned} : Choice{op.default_tiling(card), Origin::by_default};
  }
  const plan::Tiling tiling = op.default_tiling(card).overridden_by(changes);
  for (const plan::Tiling::Entry& change : changes.entries()) require_listed(op, change);
  if (const auto refusal = op.refusal(tiling, *card.architecture)) {
    throw InputError(fmt::format("--tiling {} is refused: {}", tiling.to_string(), *refusal));
  }
  return {tiling, Origin::given};
}

}  // namespace ridgeline::workbench
