// Where a variant's includes are looked for, and what NVRTC is told.
#pragma once

#include <string>
#include <vector>

#include "arch/architecture.hpp"
#include "compile/includes.hpp"
#include "compile/variant.hpp"

namespace ridgeline::compile {

/// What stands in for the standard library under NVRTC.
std::filesystem::path standard_headers();

/// Whether the path is under share/ridgeline.
bool is_ridgelines(const std::filesystem::path& path);

SearchPath search_path(const Variant& variant);

/// The files that the variant's text names. Defines and pre-included files can bring in more than the header does.
Includes includes_of(const Variant& variant);

/// The options that no flag gives: the target, the standard unless a flag has one, and the defines.
std::vector<std::string> own_options(const Variant& variant, const arch::Architecture& architecture);

/// All of NVRTC's options. Throws an InputError for a flag that is refused.
std::vector<std::string> all_options(const Variant& variant, const arch::Architecture& architecture);

}  // namespace ridgeline::compile
