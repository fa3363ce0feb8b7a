#include "ridgeline/gemm.hpp"

#include <fmt/format.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <tuple>

#include "base/files.hpp"
#include "gpu/device.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/int4.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/gemm/model.hpp"
#include "ops/gemm/rows.hpp"
#include "plan/store.hpp"

namespace ridgeline {
namespace {

using ops::gemm::Call;
using ops::gemm::GemmClass;
using ops::gemm::GemmTiling;
using ops::gemm::Ready;

GemmTiling choose(const GemmClass& problem, const arch::Card& card) {
  const GemmTiling fallback = ops::gemm::choose_tiling(problem, card);
  if (const auto refusal = GemmTiling::refusal(problem, fallback.named(), *card.architecture)) {
    throw NoDeviceError(fmt::format("gemm cannot run on {}: it {}", card.full_name, *refusal));
  }
  const std::optional<plan::Tiling> tuned = plan::tuned_tiling(card, "gemm", problem.to_string());
  if (!tuned) return fallback;
  if (const auto refusal = GemmTiling::refusal(problem, *tuned, *card.architecture)) {
    base::warn(fmt::format("the tuned tiling {} is refused, so the default is used: {}", tuned->to_string(), *refusal));
    return fallback;
  }
  return GemmTiling::of(problem, *tuned);
}

// The kernel of the call's class and epilogue on the current device. It is found again only after an edit of the
// epilogue or of what it includes.
Ready ready_for(const Call& call) {
  using Key = std::tuple<int, GemmClass, std::string>;
  struct Entry {
    Ready ready;
    std::shared_ptr<const compile::Watch> includes;
  };
  static std::shared_mutex mutex;
  // Never destroyed: another thread may still be multiplying when the process exits.
  static auto& known = *new std::map<Key, Entry>;

  const gpu::Device& device = gpu::current_device();
  const GemmClass problem = GemmClass::of(call);
  const Key key{device.ordinal, problem, ops::gemm::epilogue_identity(call.epilogue)};
  {
    const std::shared_lock lock(mutex);
    const auto found = known.find(key);
    if (found != known.end() && !(found->second.includes && found->second.includes->has_changed())) {
      return found->second.ready;
    }
  }
  // Outside the lock, since it may compile.
  const GemmTiling tiling = choose(problem, device.card);
  const ops::gemm::CompiledEpilogue compiled =
      call.has_user_epilogue() ? ops::gemm::compile_epilogue(call.epilogue, tiling, *device.card.architecture)
                               : ops::gemm::CompiledEpilogue{tiling.variant(), nullptr};
  const Ready ready{tiling, plan::load(compiled.variant), device.card.sm_count};
  const std::unique_lock lock(mutex);
  known.insert_or_assign(key, Entry{ready, compiled.includes});
  return ready;
}

std::size_t checked_bytes(const Call& call) {
  validate_shape(call);
  if (!call.empty()) validate_strides(call);
  return ops::gemm::workspace_bytes(call);
}

void multiply(const Call& call, Workspace workspace, Stream stream) {
  validate(call);
  if (call.empty()) return;
  launch_gemm(call, ready_for(call), workspace, stream);
}

}  // namespace

std::size_t gemm_workspace_bytes(const Gemm& call) { return checked_bytes(Call{call}); }
std::size_t gemm_workspace_bytes(const BitGemm& call) { return checked_bytes(Call::of(call)); }

void gemm(const Gemm& call, Workspace workspace, Stream stream) { multiply(Call{call}, workspace, stream); }
void gemm(const BitGemm& call, Workspace workspace, Stream stream) { multiply(Call::of(call), workspace, stream); }

void gemm_pack_bits(const PackBits& call, Stream stream) {
  ops::gemm::validate(call);
  if (call.rows == 0 || call.k == 0) return;
  const arch::Card& card = gpu::current_device().card;
  if (const auto refusal = arch::feature_refusal(*card.architecture, {arch::Feature::dependent_launch})) {
    throw NoDeviceError(fmt::format("gemm_pack_bits cannot run on {}: it {}", card.full_name, *refusal));
  }
  ops::gemm::pack_pass(call).enqueue(stream);
}

std::size_t gemm_int4_bytes(std::int32_t n, std::int32_t k, std::int32_t group_size) {
  return ops::gemm::checked_layout(n, k, group_size).words() * sizeof(std::uint32_t);
}

bool gemm_pack_int4(const Int4Checkpoint& checkpoint, DataType dtype, std::span<std::uint32_t> packed) {
  return ops::gemm::pack_int4(checkpoint, dtype, packed);
}

}  // namespace ridgeline
