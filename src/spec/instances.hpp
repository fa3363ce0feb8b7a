// The arguments that a source itself gives to a kernel template.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::spec {

/// As source text. Integers have no suffix.
using TemplateArguments = std::vector<std::string>;

/// Those of "name<a, b>"; none if it has no brackets.
TemplateArguments template_arguments(std::string_view instance);

/// Of each instance of `kernel` that the assembler's log names, the smallest first.
std::vector<TemplateArguments> instances_in(std::string_view log, std::string_view kernel);

/// Whether it is an integer or a truth value.
bool is_tunable(std::string_view argument);

}  // namespace ridgeline::spec
