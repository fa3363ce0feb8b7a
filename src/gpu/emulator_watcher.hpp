// How a program that has loaded the emulator follows it. The emulator includes this too.
#pragma once

#include <cstdint>
#include <string_view>

namespace ridgeline::gpu {

/// Starts the text of a fault that is the emulator's own, and not the kernel's.
inline constexpr std::string_view kEmulatorLacks = "the emulator ";

inline constexpr const char* kEmulatorName = "Emulated Hopper";

class EmulatorWatcher {
 public:
  virtual ~EmulatorWatcher() = default;

  /// Chooses the order in which the next launch's warps run and its copies land.
  [[nodiscard]] virtual std::uint64_t seed() const = 0;
  /// Called many times a second while a kernel runs. Returning false ends the launch with a fault.
  virtual bool goes_on(std::string_view kernel, std::uint64_t done_blocks, std::uint64_t all_blocks) = 0;
  /// Gets each fault in place of standard error. The driver's call then fails as usual.
  virtual void note_fault(std::string_view text) = 0;
  /// Gets what is no fault, and may yet spoil the result.
  virtual void note_suspicion(std::string_view text) = 0;
};

/// The emulator exports this. Null ends the watch.
extern "C" void ridgeline_watch_emulator(EmulatorWatcher* next);

}  // namespace ridgeline::gpu
