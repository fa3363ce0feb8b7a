// The start of a spec, from a kernel's signature.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "spec/signature.hpp"

namespace ridgeline::spec {

struct Origin {
  std::filesystem::path source;
  std::vector<std::string> include_dirs;
  std::vector<std::string> defines;  ///< "NAME" or "NAME=VALUE"
};

/// The kernel of that name, with or without its namespaces, in the source or the user's files that it includes. With no
/// name, the only one. Throws an InputError that lists them.
Signature choose_kernel(const Origin& origin, const std::string& name);

/// The text of a spec that will lie in `folder`. The compiler tells the parameters' types, and comments mark what is
/// guessed. Throws an InputError if the source does not compile.
std::string skeleton(const Origin& origin, const Signature& kernel, const std::filesystem::path& folder);

}  // namespace ridgeline::spec
