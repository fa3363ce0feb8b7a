#include "spec/origin.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "compile/search.hpp"
#include "compile/trace_format.hpp"

namespace ridgeline::spec {
namespace {

namespace fs = std::filesystem;

compile::Variant variant_in(const Origin& origin, const fs::path& file) {
  compile::Variant variant{.header = fs::absolute(file),
                           .kernel = "ridgeline_probe",
                           .is_host_function = origin.is_host_function,
                           .is_from_spec = true};
  for (const std::string& folder : origin.include_dirs) variant.include_dirs.push_back(fs::absolute(folder));
  if (!origin.is_host_function) variant.include_dirs.push_back(compile::standard_headers());
  for (const std::string& define : origin.defines) variant.flags.push_back("-D" + define);
  return variant;
}

std::string_view flag_for(std::string_view cause) {
  const auto says = [&](std::string_view words) { return base::contains(cause, words); };
  if (says("No such file") || says("cannot open")) return "; --include DIR gives a folder to search";
  if (says(".target")) return "; --device names the card that it is written for";
  return says("is undefined") || says("#error") ? "; --define gives a macro that its build sets" : "";
}

/// The source, with the parameters of `instance` listed if that is not empty. Only its type is used, so its body is not
/// compiled with guesses.
compile::Cubin probe(const Origin& origin, const std::string& instance) {
  std::string text = compile::include_line(fs::absolute(origin.source));
  if (!instance.empty()) {
    compile::Variant listed = variant_in(origin, origin.source);
    listed.kernel = instance;
    text += compile::parameter_listing(listed);
    text += "#undef RIDGELINE_LIST_PARAMETERS\n#define RIDGELINE_LIST_PARAMETERS(...)\n";
  }
  text += fmt::format("{}void ridgeline_probe() {{}}\n", origin.is_host_function ? "" : "__global__ ");
  const base::TemporaryFolder folder;
  const std::string file = folder / "probe.cu";
  base::write_file_atomically(file, text);
  try {
    return compile::compile(variant_in(origin, file), *origin.architecture);
  } catch (const compile::CompileError& error) {
    const std::string_view cause = compile::first_error(error.log()).value_or(error.what());
    if (!cause.starts_with(file)) throw InputError(fmt::format("{}{}", cause, flag_for(cause)));
    throw InputError(
        fmt::format("the compiler does not take {} for one function. Give a template's arguments in its name, or write "
                    "the spec yourself, with the parameters' types after the name of an overload:{}",
                    instance, cause.substr(cause.find(':', file.size()) + 1)));
  }
}

TemplateArguments guessed_arguments(const Signature& function) {
  TemplateArguments arguments;
  for (const Declared& declared : function.template_parameters) {
    if (declared.has_default) break;
    arguments.emplace_back(declared.has("class") || declared.has("typename") ? "float"
                           : declared.has("bool")                            ? "false"
                                                                             : "32");
  }
  return arguments;
}

/// Those that differ from the first only in what a tiling can hold.
std::vector<TemplateArguments> like_the_first(std::vector<TemplateArguments> instances) {
  if (instances.empty()) return instances;
  std::erase_if(instances, [first = instances.front()](const TemplateArguments& other) {
    return !std::ranges::equal(first, other, [](const std::string& one, const std::string& another) {
      return one == another || (is_tunable(one) && is_tunable(another));
    });
  });
  return instances;
}

}  // namespace

Signature choose_function(const Origin& origin) {
  const std::string source = base::in_quotes(origin.source.string());
  if (!base::read_file(origin.source, compile::kMaxSourceMebibytes))
    throw InputError(source + " is not a file that can be read.");
  std::vector<Signature> all;
  for (const fs::path& file : compile::includes_of(variant_in(origin, origin.source)).files) {
    if (compile::is_ridgelines(file)) continue;
    Functions found = find_functions(base::read_file(file).value_or(""));
    std::ranges::move(origin.is_host_function ? found.on_host : found.kernels, std::back_inserter(all));
  }
  const std::string name(base::trim(std::string_view(origin.name).substr(0, origin.name.find('<'))));
  std::set<std::string> names;
  std::set<std::string> matches;
  for (const Signature& function : all) {
    names.insert(function.name);
    if (name.empty() || function.name.ends_with("::" + name)) matches.insert(function.name);
  }
  const std::string_view kind = origin.is_host_function ? "function" : "kernel";
  if (names.empty())
    throw InputError(
        fmt::format("{} defines no {} function.", source, origin.is_host_function ? "host" : "__global__"));
  if (names.contains(name)) matches = {name};
  if (matches.size() == 1) return *std::ranges::find(all, *matches.begin(), &Signature::name);
  throw InputError(fmt::format("{}{} has {}; name one with --{}.",
                               matches.empty() ? fmt::format("there is no {} {}. ", kind, base::in_quotes(name)) : "",
                               source, fmt::join(matches.empty() ? names : matches, ", "), kind));
}

Compiled compile_origin(const Origin& origin, const Signature& function) {
  const auto is_tensor = [](const Declared& one) { return one.has("Tensor") && (one.has("torch") || one.has("at")); };
  if (std::ranges::any_of(function.parameters, is_tensor)) {
    throw InputError(function.name +
                     " takes PyTorch's tensors, which a spec does not have. Name its kernel with --kernel, or call the "
                     "extension from a .py target.");
  }
  Compiled compiled;
  if (base::contains(origin.name, "<")) {
    compiled.instances = {template_arguments(origin.name)};
  } else if (!function.template_parameters.empty() && !origin.is_host_function) {
    compiled.instances = like_the_first(instances_in(probe(origin, "").log, function.name));
  }
  compiled.is_guessed = compiled.instances.empty();
  if (compiled.is_guessed) compiled.instances = {guessed_arguments(function)};
  compiled.parameters = compile::parameters_of(variant_in(origin, origin.source),
                                               probe(origin, instance_of(function, compiled.instances.front())))
                            .value_or(std::vector<compile::Parameter>{});
  return compiled;
}

std::string instance_of(const Signature& function, const TemplateArguments& arguments) {
  if (function.template_parameters.empty() && arguments.empty()) return function.name + function.overload;
  return fmt::format("{}<{}>", function.name, fmt::join(arguments, ", "));
}

}  // namespace ridgeline::spec
