#include "workbench/devices.hpp"

#include <fmt/format.h>

#include "compile/compiler.hpp"
#include "ridgeline/error.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::workbench {

DevicesResult list_devices() {
  constexpr int kMajor = 1000;
  constexpr int kMinor = 10;
  try {
    const std::span<const gpu::Device> devices = gpu::devices();
    const int version = gpu::driver_version();
    return {.devices = devices, .driver = fmt::format("{}.{}", version / kMajor, version % kMajor / kMinor)};
  } catch (const NoDeviceError& error) {
    return {.reason = error.what()};
  }
}

DevicesResult probe_devices(const Log& log) {
  DevicesResult result = list_devices();
  if (result.devices.empty()) return result;
  const arch::Card& card = result.devices.front().card;
  log(fmt::format("probing the {}, which should be idle", card.full_name));
  // This compiles the probes on all cores at once. Loading them reports any failure.
  compile::obtain_all(measure::probe_variants(*card.architecture), *card.architecture);
  result.stored_in = store_roofs(card, measure::probe_roofs(measure::probe_sizes(card)));
  return result;
}

}  // namespace ridgeline::workbench
