// How the emulator gives up.
#pragma once

#include <stdexcept>
#include <string>

namespace ridgeline::emulator {

/// Something that a GPU would punish, or that the emulator cannot do.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// These take printf's formats, which cost the many small files here far less time to compile than fmt's.

[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);
[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

}  // namespace ridgeline::emulator
