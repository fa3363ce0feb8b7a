// A .py target runs in Python, which calls the command back. See python/ridgeline/_target.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ridgeline::cli {

inline bool is_python_file(std::string_view target) { return target.ends_with(".py"); }

/// Replaces this process. Throws an InputError if Python cannot be started.
[[noreturn]] void become_python(std::span<const std::string> words);

}  // namespace ridgeline::cli
