// The digests that tell whether a variant's source has changed.
//
// A scan of the text lists the files that its directives name. That needs no compiler and is exact for Ridgeline's own
// kernels. A user's source can reach files in other ways, so it is also preprocessed once, and what the compiler looked
// for is recorded.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "arch/architecture.hpp"
#include "base/process.hpp"
#include "compile/lookups.hpp"
#include "compile/variant.hpp"

namespace ridgeline::compile {

enum class Tool : std::uint8_t { nvrtc, nvcc };

/// What one compiler would read of a variant.
struct Inputs {
  Tool tool = Tool::nvrtc;
  std::string key;  ///< the variant's key in the cubin cache
  Lookups own{};    ///< those outside Ridgeline, CUDA and the system; none for a built-in kernel

  [[nodiscard]] std::vector<std::string> own_files() const;
};

/// Runs the preprocessor unless its lookups are recorded and still hold. If it cannot be traced, the key is new each
/// time, so that nothing is taken from a cache.
Inputs inputs_of(const Variant& variant, const arch::Architecture& architecture, Tool tool, const base::Bounds& bounds);
/// The same, for the tool that compiles the variant.
Inputs inputs_of(const Variant& variant, const arch::Architecture& architecture, const base::Bounds& bounds);
/// The same, but nothing if that would take the preprocessor.
std::optional<Inputs> recall_inputs(const Variant& variant, const arch::Architecture& architecture);

/// Notes that NVRTC cannot compile these inputs, and nvcc can.
void leave_to_nvcc(const Inputs& inputs);

/// 32 hex digits that change with the variant, every file that the compiler reads, the compiler's version and the
/// architecture, and not with where Ridgeline is installed. Needs the compiler, but compiles nothing.
std::string fingerprint(const Variant& variant, const arch::Architecture& architecture);

// Stored tilings and measurements are filed under the next three, so their values must not change between releases.
// They also cover share/ridgeline/standard and kernels/spec/host_function.cuh: an edit of those orphans users' winners.

/// The digest of the files that the scan lists.
std::string digest_sources(const Variant& variant);
/// The digest of those files, the variant, the compiler's version and the architecture.
std::string digest_variant(const Variant& variant, const arch::Architecture& architecture);
/// The digest of the user's files that the compiler reads and the scan does not list; empty if there are none.
std::string digest_unlisted(const Variant& variant, const arch::Architecture& architecture);

}  // namespace ridgeline::compile
