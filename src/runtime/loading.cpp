#include "runtime/loading.hpp"

#include <fmt/format.h>

#include <bit>

#include "base/files.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::runtime {

plan::Tiling choose_tiling(std::string_view what, const arch::Card& card, std::optional<plan::Tiling> tuned,
                           const std::function<plan::Tiling()>& fallback,
                           const std::function<Refusal(const plan::Tiling&)>& refusal) {
  if (tuned) {
    const Refusal why = refusal(*tuned);
    if (!why) return std::move(*tuned);
    base::warn(fmt::format("the tuned tiling {} is refused, so the default is used: {}", tuned->to_string(), *why));
  }
  plan::Tiling tiling = fallback();
  if (const Refusal why = refusal(tiling)) {
    throw NoDeviceError(fmt::format("{} cannot run on the {}: {}", what, card.full_name, *why));
  }
  return tiling;
}

Workspace Lender::operator()(std::size_t bytes) const {
  const Refuser refuse = Refuser::for_cpp(call_);
  if (bytes == 0) return {};
  if (workspace_.data == nullptr || workspace_.bytes < bytes) {
    refuse("workspace has {} bytes, and this call needs {}. Ask {}_workspace_bytes.",
           workspace_.data == nullptr ? 0 : workspace_.bytes, bytes, call_);
  }
  if (std::bit_cast<std::uintptr_t>(workspace_.data) % kVectorBytes != 0) {
    refuse("workspace is at {}, which is not a multiple of {} bytes.", workspace_.data, kVectorBytes);
  }
  return workspace_;
}

}  // namespace ridgeline::runtime
