// A fault of the assembler that its report does not show.
//
// ptxas 13.0 may add a uniform register to the shared address of a `cp.async` that has an L2 policy. It then writes a
// descriptor that no GPU accepts, and the kernel ends in an illegal instruction. Whether it does so depends on how it
// happens to allocate the kernel's registers.
#pragma once

#include <cstddef>
#include <span>

#include "arch/architecture.hpp"

namespace ridgeline::compile {

/// This option makes `sm90::copy_async` leave out the L2 policy.
inline constexpr const char* kAvoidMiscodedCopies = "-DRIDGELINE_NO_COPY_POLICY";

/// Whether a cubin has such a copy. Only the code for sm_90 is known.
bool has_miscoded_copy(std::span<const std::byte> image, const arch::Architecture& architecture);

}  // namespace ridgeline::compile
