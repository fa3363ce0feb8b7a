// A variant's flags, sorted by what they do. Those that name a file or a macro may be spelled in any of the ways that
// NVRTC and nvcc know.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "compile/variant.hpp"

namespace ridgeline::compile {

struct Flags {
  std::vector<std::filesystem::path> include_dirs;  ///< Relative paths in these three start at `Variant::folder`.
  std::vector<std::filesystem::path> system_dirs;
  std::vector<std::filesystem::path> library_dirs;
  std::vector<std::string> libraries;
  std::vector<std::string> pre_includes;  ///< as they were given; see `locate_pre_include`
  std::vector<std::string> macros;        ///< "-DNAME=VALUE" or "-UNAME", in order
  std::vector<std::string> others;
};

/// Leaves out the flag that silences all warnings, since one of them tells of a macro that is redefined.
Flags sort_flags(const Variant& variant);

/// The file of that name in the variant's folder if there is one, else the name, for the compiler to search for.
std::string locate_pre_include(const Variant& variant, const std::string& name);

/// Whether a shell leaves the text as one word, and as it is.
bool is_shell_safe(std::string_view text);

/// `Flags::others` as nvcc takes them. It pastes its options into shell commands, and some name programs for it to run,
/// so this throws an InputError for any that is not known to steer only the code.
std::vector<std::string> nvcc_options(const Flags& flags);

/// The same for NVRTC, which runs nothing. Only options that read or write files of their own are refused.
std::vector<std::string> nvrtc_options(const Flags& flags);

}  // namespace ridgeline::compile
