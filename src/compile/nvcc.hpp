// What NVRTC cannot compile: host functions, of which nvcc makes a shared library, and kernels among host code.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "arch/architecture.hpp"
#include "base/process.hpp"
#include "compile/cubin.hpp"
#include "compile/variant.hpp"
#include "ridgeline/types.hpp"

namespace ridgeline::compile {

/// The header that nvcc compiles beside the variant's own.
inline constexpr const char* kHostFunctionHeader = "spec/host_function.cuh";
inline constexpr const char* kEmulatedRuntime = "spec/emulated_runtime.cpp";

/// The nvcc in $CUDA_HOME, else /usr/local/cuda, else on $PATH.
std::string nvcc_path();
/// Throws an Error if there is no nvcc.
const std::string& nvcc_version();
/// The folder that holds nvcc. The paths of its own headers start with it.
const std::filesystem::path& nvcc_folder();
/// What the environment tells nvcc and its host compiler.
std::string nvcc_settings();

/// For a host function the image is a library, and the name and the report are those of its kernel with the most
/// registers, if it has any. `trailer` follows the source. Throws a CompileError, or an InputError for a flag or for a
/// symbol that nothing defines.
Cubin run_nvcc(const Variant& variant, const arch::Architecture& architecture, std::string_view trailer,
               const base::Bounds& bounds);

/// The paths that its preprocessors try to read, and the static libraries that the flags may name. None if it cannot be
/// traced to its end.
std::vector<std::string> trace_nvcc(const Variant& variant, const arch::Architecture& architecture,
                                    const base::Bounds& bounds);

/// In the InputError for a library that cannot be loaded, this precedes a missing symbol that has C linkage.
inline constexpr std::string_view kNeedsCName = "the C symbol ";

/// A library from `run_nvcc`, loaded for good: its CUDA runtime cannot be unloaded safely.
class HostFunction {
 public:
  explicit HostFunction(std::span<const std::byte> library);

  /// The device memory of `Variant::symbols[index]`. Throws an Error if the CUDA runtime cannot find it.
  [[nodiscard]] std::span<std::byte> symbol(std::size_t index) const;
  /// `arguments` holds the address of each. Throws an Error if the function or the CUDA runtime reports one.
  void call(std::span<const void* const> arguments, Stream stream) const;

 private:
  base::MemoryFile file_;  ///< stays open, since the loader knows a library by its path
  const char* (*find_symbol_)(std::size_t index, void** address, std::size_t* bytes) = nullptr;
  const char* (*call_)(const void* const* arguments, Stream stream) = nullptr;
};

}  // namespace ridgeline::compile
