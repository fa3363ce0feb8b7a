#include "api/mla_plans.hpp"

#include <fmt/format.h>

#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <utility>

#include "base/files.hpp"
#include "gpu/device.hpp"
#include "ops/mla/decode_plan.hpp"
#include "plan/store.hpp"

namespace ridgeline::api {
namespace {

plan::Tiling choose(const ops::mla::DecodeShape& shape, const arch::Card& card) {
  plan::Tiling fallback = ops::mla::default_decode_tiling(shape, card);
  if (const auto refusal = ops::mla::decode_refusal(shape, fallback, *card.architecture)) {
    throw NoDeviceError(fmt::format("{} cannot run on {}: it {}", shape.kind.sparse() ? "mla_sparse" : "mla_decode",
                                    card.full_name, *refusal));
  }
  std::optional<plan::Tiling> tuned = plan::tuned_tiling(card, shape.kind.op_name(), ops::mla::decode_class(shape));
  if (!tuned) return fallback;
  if (const auto refusal = ops::mla::decode_refusal(shape, *tuned, *card.architecture)) {
    base::warn(fmt::format("the tuned tiling {} is refused, so the default is used: {}", tuned->to_string(), *refusal));
    return fallback;
  }
  return std::move(*tuned);
}

}  // namespace

const plan::Prepared& prepared_for(const ops::mla::DecodeShape& shape) {
  using Key = std::pair<int, ops::mla::DecodeClass>;
  static std::shared_mutex mutex;
  // Never destroyed: another thread may still be decoding when the process exits.
  static auto& plans = *new std::map<Key, plan::Prepared>;

  const gpu::Device& device = gpu::current_device();
  const Key key{device.ordinal, shape.kind};
  {
    const std::shared_lock lock(mutex);
    if (const auto found = plans.find(key); found != plans.end()) return found->second;
  }
  // Outside the lock, since it may compile.
  plan::Prepared prepared = plan::prepare(ops::mla::plan_decode(shape, choose(shape, device.card), device.card));
  const std::unique_lock lock(mutex);
  return plans.try_emplace(key, std::move(prepared)).first->second;
}

}  // namespace ridgeline::api
