// One kernel to compile.
#pragma once

#include <string>
#include <vector>

namespace ridgeline::compile {

struct Variant {
  std::string header;  ///< relative to kernels/, such as "mla/decode.cuh", or the absolute path of any source file
  std::string kernel;  ///< a C++ name expression, such as "ridgeline::mla::attend<64, true>"
  std::vector<std::string> defines{};       ///< "NAME" or "NAME=VALUE"
  std::vector<std::string> include_dirs{};  ///< searched before Ridgeline's, CuTe's and CUDA's
  std::vector<std::string> flags{};         ///< more options for the compiler
  std::vector<std::string> symbols{};       ///< `__device__` or `__constant__` variables that the host will look up
  bool is_host_function = false;            ///< `kernel` launches kernels itself, and nvcc compiles it
  bool is_from_spec = false;                ///< its parameters are listed, and nvcc is tried if NVRTC fails
  std::string folder{};                     ///< where relative paths in `flags` start

  bool operator==(const Variant&) const = default;
};

/// Whether all of its source is Ridgeline's, which does not change while a process lives.
bool is_built_in(const Variant& variant);

/// Whether a flag chooses the C++ standard.
bool names_standard(const Variant& variant);

/// An expression for the kernel's address. A name that ends in the parameters' types chooses among overloads.
std::string address_of(const Variant& variant);

/// Whether it is a host function to be linked with the emulator's stand-in for the CUDA runtime.
bool is_for_emulator(const Variant& variant);
inline constexpr const char* kForEmulator = "RIDGELINE_EMULATED";  ///< among its defines

/// One line that differs between any two variants that differ.
std::string to_string(const Variant& variant);

}  // namespace ridgeline::compile
