#include "plan/plan.hpp"

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "compile/nvcc.hpp"
#include "gpu/device.hpp"
#include "gpu/emulator_watcher.hpp"
#include "plan/store.hpp"

namespace ridgeline::plan {
namespace {

// Each has its own lock, so that a kernel that is being compiled holds up only those who want it.
struct Slot {
  std::mutex mutex;
  std::optional<gpu::Module> module;
  gpu::Kernel kernel;
  UserSymbols user_symbols;
  std::optional<std::vector<compile::Parameter>> parameters;
};

Slot& find_slot(int device, std::string name) {
  static std::mutex mutex;
  // Never destroyed: the driver may shut down first when the process exits.
  static auto& slots = *new std::map<std::pair<int, std::string>, Slot>;
  const std::lock_guard lock(mutex);
  return slots[{device, std::move(name)}];
}

// A user's source may be edited while the process lives, so its name alone does not identify it.
std::string identity(const compile::Variant& variant, const arch::Architecture& architecture) {
  return is_built_in(variant) ? to_string(variant) : compile::fingerprint(variant, architecture);
}

const Slot& loaded_slot(const compile::Variant& variant) {
  const gpu::Device& device = gpu::current_device();
  const arch::Architecture& architecture = *device.card.architecture;
  compile::Variant wanted = with_debug_setting(variant);
  if (wanted.is_host_function && device.card.full_name == gpu::kEmulatorName)
    wanted.defines.emplace_back(compile::kForEmulator);

  Slot& slot = find_slot(device.ordinal, identity(wanted, architecture));
  const std::lock_guard lock(slot.mutex);
  if (slot.kernel.handle != nullptr || slot.user_symbols.function != nullptr) return slot;
  std::optional<compile::Cubin> tuned = Store::shared().cubin(wanted, architecture);
  const compile::Cubin cubin = tuned ? std::move(*tuned) : compile::obtain(wanted, architecture);
  slot.parameters = compile::parameters_of(wanted, cubin);
  if (wanted.is_host_function) {
    // Never unloaded, even if a symbol cannot be found.
    const compile::HostFunction& function = *new compile::HostFunction(cubin.image);
    UserSymbols user_symbols{.symbols = {}, .function = &function};
    for (std::size_t index = 0; index < wanted.symbols.size(); ++index) {
      const std::span<std::byte> memory = function.symbol(index);
      user_symbols.symbols.push_back({memory.data(), memory.size()});
    }
    slot.user_symbols = std::move(user_symbols);
    return slot;
  }
  const gpu::Module& module = slot.module.emplace(cubin.image);
  slot.user_symbols.symbols.clear();
  for (const std::string& name : cubin.mangled_symbols) slot.user_symbols.symbols.push_back(module.symbol(name));
  slot.kernel = module.kernel(cubin.mangled_name);
  // Before C++11 the compiler cannot list them, and the driver knows only their sizes.
  if (wanted.is_from_spec && !slot.parameters) {
    slot.parameters.emplace();
    for (const std::size_t bytes : gpu::parameter_bytes(slot.kernel)) slot.parameters->push_back({.bytes = bytes});
  }
  return slot;
}

std::optional<std::string> misfit_of(const Launch& launch,
                                     const std::optional<std::vector<compile::Parameter>>& parameters) {
  return launch.arguments && parameters ? argument_mismatch(*launch.arguments, launch.variant.kernel, *parameters)
                                        : std::nullopt;
}

}  // namespace

std::optional<std::string> argument_mismatch(const Launch& launch, const compile::Cubin& cubin) {
  return misfit_of(launch, compile::parameters_of(launch.variant, cubin));
}

compile::Variant with_debug_setting(compile::Variant variant) {
  const std::string setting = base::environment("RIDGELINE_DEBUG");
  if (!setting.empty() && setting != "0") {
    if (setting != "lines") variant.defines.emplace_back("RIDGELINE_DEBUG");
    variant.flags.emplace_back("-lineinfo");
  }
  return variant;
}

gpu::Kernel load(const compile::Variant& variant) { return loaded_slot(variant).kernel; }

Prepared prepare(Plan plan) {
  Prepared prepared{std::move(plan), {}};
  for (const Launch& launch : prepared.plan.launches) {
    if (launch.foreign) continue;
    const Slot& slot = loaded_slot(launch.variant);
    if (const auto why = misfit_of(launch, slot.parameters)) throw InputError(*why);
    prepared.kernels.push_back(slot.kernel);
    prepared.user_symbols.push_back(slot.user_symbols);
  }
  return prepared;
}

}  // namespace ridgeline::plan
