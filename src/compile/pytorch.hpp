// PyTorch's headers, for the source of an extension.
#pragma once

#include <filesystem>
#include <vector>

#include "compile/variant.hpp"

namespace ridgeline::compile {

/// The folders that PyTorch's own build of an extension searches, from the Python of `base::python_program`. There are
/// none for a source that names no header of PyTorch's or finds them all, nor if that Python lacks PyTorch.
std::vector<std::filesystem::path> pytorch_folders(const Variant& variant);

}  // namespace ridgeline::compile
