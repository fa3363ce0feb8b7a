// A published source, and what its text and the compiler tell of one kernel or launcher in it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "arch/architecture.hpp"
#include "compile/parameters.hpp"
#include "spec/instances.hpp"
#include "spec/signature.hpp"

namespace ridgeline::spec {

struct Origin {
  std::filesystem::path source;
  std::vector<std::string> include_dirs;
  std::vector<std::string> defines;  ///< "NAME" or "NAME=VALUE"
  /// With or without its namespaces and its template's arguments. Empty for the only kernel.
  std::string name;
  bool is_host_function = false;
  const arch::Architecture* architecture = nullptr;
};

/// Looks in the source and the user's files that it includes. Throws an InputError that lists what they have.
Signature choose_function(const Origin& origin);

struct Compiled {
  /// For a template: the arguments in the origin's name, or else the source's own, or else guesses.
  std::vector<TemplateArguments> instances;
  bool is_guessed = false;
  std::vector<compile::Parameter> parameters;  ///< of the first instance
};

/// Throws an InputError if the source does not compile.
Compiled compile_origin(const Origin& origin, const Signature& function);

/// `name`, with the arguments in brackets if it is a template.
std::string instance_of(const Signature& function, const TemplateArguments& arguments);

}  // namespace ridgeline::spec
