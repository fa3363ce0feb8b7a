// The files that a source includes, found without a preprocessor.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::compile {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

struct SearchPath {
  std::vector<std::filesystem::path> editable;  ///< searched first, and read again each time
  std::vector<std::filesystem::path> vendored;  ///< CuTe and CUDA: a thousand files, read once in a process
};

/// Text for the compiler to take in place of a file, by the name that `#include` gives.
using Overlay = std::map<std::string, std::string>;

struct Includes {
  std::string digest;  ///< Covers the text of every included file, and not its path.
  Overlay overlay;     ///< NVRTC refuses a byte-order mark, so files that have one are here without it.
  std::set<std::filesystem::path> files;  ///< the editable ones, by the absolute paths that led to them
  std::set<std::string> elsewhere;        ///< the names that no editable folder has
};

/// Conditions are ignored, and `#include MACRO` brings in each file that any macro names. It is no preprocessor, and
/// misses files; see keys.hpp. Throws an InputError for a file that is too large.
Includes scan_includes(const std::string& source, const SearchPath& search_path);

/// Throws an InputError for a path that `#include` cannot name.
std::string include_line(const std::string& file);

}  // namespace ridgeline::compile
