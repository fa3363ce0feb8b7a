// Loading and launching kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "ridgeline/types.hpp"

struct CUkern_st;
struct CUlib_st;

namespace ridgeline::gpu {

struct Dim3 {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;

  [[nodiscard]] constexpr std::uint64_t count() const { return std::uint64_t{x} * y * z; }
  bool operator==(const Dim3&) const = default;
};

struct LaunchShape {
  Dim3 grid{};  ///< in blocks
  Dim3 block{};
  Dim3 cluster{};                 ///< one block means whatever the kernel itself declares
  std::size_t shared_bytes = 0;   ///< dynamic
  bool dependent_launch = false;  ///< may start before the stream's previous kernel has ended
  /// An SM's split between L1 and shared memory changes only while it is idle. This asks for the most shared memory, so
  /// that blocks of the next kernel can start beside these.
  bool leaves_room = false;
};

/// A cheap handle, valid as long as its module.
struct Kernel {
  CUkern_st* handle = nullptr;
};

struct DeviceSymbol {
  void* address = nullptr;
  std::size_t bytes = 0;
};

/// A loaded cubin, or PTX that ends in a null byte. Loading is safe during graph capture.
class Module {
 public:
  explicit Module(std::span<const std::byte> cubin);

  /// On the current device it may have all the shared memory of a block, and clusters beyond the portable 8.
  [[nodiscard]] Kernel kernel(const std::string& mangled_name) const;
  /// A `__device__` or `__constant__` variable on the current device.
  [[nodiscard]] DeviceSymbol symbol(const std::string& mangled_name) const;

 private:
  struct Unload {
    void operator()(CUlib_st* library) const;
  };
  std::unique_ptr<CUlib_st, Unload> library_;
};

/// `arguments` holds the address of each of the kernel's parameters.
void launch_packed(Kernel kernel, const LaunchShape& shape, Stream stream, std::span<const void* const> arguments);

/// Each argument has exactly the type of its parameter. Allocates nothing.
template <class... Arguments>
void launch(Kernel kernel, const LaunchShape& shape, Stream stream, const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Arguments> && ...));
  const std::array<const void*, sizeof...(Arguments)> addresses{&arguments...};
  launch_packed(kernel, shape, stream, addresses);
}

/// How many clusters of this shape the current device holds at once. The grid is ignored.
int max_active_clusters(Kernel kernel, const LaunchShape& shape);
/// The driver's count of such blocks that an SM holds at once.
int max_active_blocks(Kernel kernel, const LaunchShape& shape);
/// The size of each of the kernel's parameters.
std::vector<std::size_t> parameter_bytes(Kernel kernel);

}  // namespace ridgeline::gpu
