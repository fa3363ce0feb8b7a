// `ridgeline new`.
#pragma once

#include <string>

#include "spec/skeleton.hpp"

namespace ridgeline::cli {

/// Writes NAME.toml and NAME.cu, or NAME.py, and returns the target's path. Throws an InputError rather than replace a
/// file.
std::string write_scaffold(const std::string& name, const std::string& language);

/// The same for NAME.toml alone, around a kernel or launcher that exists. With no `name`, it takes that one's.
std::string write_skeleton(const std::string& name, const spec::Origin& origin);

}  // namespace ridgeline::cli
