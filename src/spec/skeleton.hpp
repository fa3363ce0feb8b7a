// The start of a spec, from the signature of a kernel or a launcher.
#pragma once

#include <filesystem>
#include <string>

#include "spec/origin.hpp"

namespace ridgeline::spec {

/// The text of a spec that will lie in `folder`. The compiler tells the parameters' types, and comments mark what is
/// guessed. Throws an InputError if the source does not compile.
std::string skeleton(const Origin& origin, const Signature& function, const std::filesystem::path& folder);

}  // namespace ridgeline::spec
