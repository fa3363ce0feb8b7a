#include "emulator/fault.hpp"

#include <array>
#include <cstdarg>
#include <cstdio>

namespace ridgeline::emulator {
namespace {

std::string expand(const char* format, std::va_list arguments) {
  std::array<char, 4096> buffer{};
  std::vsnprintf(buffer.data(), buffer.size(), format, arguments);
  return buffer.data();
}

}  // namespace

std::string text(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  std::string result = expand(format, arguments);
  va_end(arguments);
  return result;
}

void fault(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  const std::string message = expand(format, arguments);
  va_end(arguments);
  throw Fault(message);
}

}  // namespace ridgeline::emulator
