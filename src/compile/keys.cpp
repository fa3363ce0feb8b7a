#include "compile/keys.hpp"

#include <algorithm>
#include <random>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "compile/helper.hpp"
#include "compile/nvcc.hpp"
#include "compile/parameters.hpp"
#include "compile/pytorch.hpp"
#include "compile/search.hpp"
#include "compile/toolkit.hpp"
#include "compile/tracing.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

/// Raise it when the text around a user's source, or what is checked after compiling it, changes.
constexpr int kWrappingVersion = 2;

Tool first_tool(const Variant& variant) { return variant.is_host_function ? Tool::nvcc : Tool::nvrtc; }

fs::path nvcc_note(const Inputs& inputs) { return base::cache_folder() / "lookups" / (inputs.key + ".nvcc"); }

bool is_left_to_nvcc(const Inputs& inputs) {
  return inputs.tool == Tool::nvrtc && stamp_of(nvcc_note(inputs).c_str()) != 0;
}

/// All that decides the cubin, but for the files that the scan misses.
std::string digest_recipe(const Variant& variant, const arch::Architecture& architecture, Tool tool) {
  return base::digest(fmt::format("{} {} {} {}", kWrappingVersion, digest_variant(variant, architecture),
                                  variant.is_from_spec, tool == Tool::nvcc ? nvcc_version() + nvcc_settings() : ""));
}

/// A record holds absolute paths, so unlike a cubin it is not shared between folders.
std::string record_key(const Variant& variant, const arch::Architecture& architecture, Tool tool,
                       const std::string& recipe) {
  std::string folders = tool == Tool::nvcc ? nvcc_path() : "";
  if (tool == Tool::nvcc) {
    for (const fs::path& folder : pytorch_folders(variant)) folders += folder.string();
  }
  return base::digest(fmt::format("{} {} {} {}", recipe, to_string(variant),
                                  fmt::join(all_options(variant, architecture), " "), folders));
}

/// The folders of Ridgeline, CUDA, PyTorch and the system, whose files the user does not edit.
std::vector<std::string> foreign_prefixes(const Variant& variant, Tool tool) {
  std::vector<std::string> prefixes{base::resource_folder() / "", "/usr/include/", "/usr/lib/", "/usr/share/", "/etc/"};
  for (const fs::path& folder : toolkit().include_dirs) prefixes.push_back(folder / "");
  if (tool == Tool::nvcc) {
    prefixes.push_back(nvcc_folder() / "");
    for (const fs::path& folder : pytorch_folders(variant)) prefixes.push_back(folder / "");
  }
  return prefixes;
}

Inputs inputs_from(const Variant& variant, Tool tool, const std::string& recipe, const Findings& findings) {
  Inputs inputs{tool, base::digest(recipe + findings.digest)};
  const std::vector<std::string> prefixes = foreign_prefixes(variant, tool);
  std::ranges::copy_if(findings.lookups, std::back_inserter(inputs.own), [&](const Lookup& lookup) {
    return std::ranges::none_of(prefixes, [&](const std::string& prefix) { return lookup.path.starts_with(prefix); });
  });
  return inputs;
}

std::vector<std::string> trace_nvrtc(const Variant& variant, const arch::Architecture& architecture,
                                     const base::Bounds& bounds) {
  Overlay overlay = includes_of(variant).overlay;
  overlay[kUnitName] = fmt::format("{}{}{}", kTraceMarker, include_line(variant.header), parameter_listing(variant));
  // The first stops after the preprocessor, but is not documented; the second parses too.
  for (const char* const shortcut : {"-Xcudafe=--dependencies", "--fdevice-syntax-only"}) {
    std::vector<std::string> options = all_options(variant, architecture);
    options.emplace_back(shortcut);
    std::vector<std::string> paths = trace_helper({kUnitName, variant.kernel}, overlay, options, bounds);
    if (!paths.empty() || bounds.stop.stop_requested()) return paths;
  }
  return {};
}

std::optional<Inputs> recall_inputs(const Variant& variant, const arch::Architecture& architecture, Tool tool) {
  if (is_built_in(variant)) return Inputs{tool, digest_variant(variant, architecture)};
  const std::string recipe = digest_recipe(variant, architecture, tool);
  const std::optional<Findings> findings = recall_lookups(record_key(variant, architecture, tool, recipe));
  return findings ? std::optional(inputs_from(variant, tool, recipe, *findings)) : std::nullopt;
}

}  // namespace

std::vector<std::string> Inputs::own_files() const {
  std::vector<std::string> files;
  for (const Lookup& lookup : own) {
    if (!lookup.digest.empty()) files.push_back(lookup.path);
  }
  return files;
}

Inputs inputs_of(const Variant& variant, const arch::Architecture& architecture, Tool tool,
                 const base::Bounds& bounds) {
  if (std::optional<Inputs> known = recall_inputs(variant, architecture, tool)) return std::move(*known);
  const std::string recipe = digest_recipe(variant, architecture, tool);
  const std::optional<Findings> findings = record_lookups(record_key(variant, architecture, tool, recipe), [&] {
    return tool == Tool::nvcc ? trace_nvcc(variant, architecture, bounds) : trace_nvrtc(variant, architecture, bounds);
  });
  if (findings) return inputs_from(variant, tool, recipe, *findings);
  std::random_device random;
  return {tool, base::digest(fmt::format("{} {} {}", recipe, random(), random())), {{variant.header, recipe}}};
}

Inputs inputs_of(const Variant& variant, const arch::Architecture& architecture, const base::Bounds& bounds) {
  const Inputs inputs = inputs_of(variant, architecture, first_tool(variant), bounds);
  return is_left_to_nvcc(inputs) ? inputs_of(variant, architecture, Tool::nvcc, bounds) : inputs;
}

std::optional<Inputs> recall_inputs(const Variant& variant, const arch::Architecture& architecture) {
  const std::optional<Inputs> inputs = recall_inputs(variant, architecture, first_tool(variant));
  return inputs && is_left_to_nvcc(*inputs) ? recall_inputs(variant, architecture, Tool::nvcc) : inputs;
}

void leave_to_nvcc(const Inputs& inputs) {
  try {
    base::write_file_atomically(nvcc_note(inputs), "");
  } catch (const Error&) {
    return;  // Storing the cubin will warn of it.
  }
}

std::string fingerprint(const Variant& variant, const arch::Architecture& architecture) {
  return inputs_of(variant, architecture, {kMaxCompileSeconds}).key;
}

std::string digest_sources(const Variant& variant) { return includes_of(variant).digest; }

std::string digest_variant(const Variant& variant, const arch::Architecture& architecture) {
  Variant placeless{.header = fs::path(variant.header).filename(),
                    .kernel = variant.kernel,
                    .flags = own_options(variant, architecture),
                    .symbols = variant.symbols};
  placeless.flags.insert(placeless.flags.end(), variant.flags.begin(), variant.flags.end());
  const std::string& compiler = variant.is_host_function ? nvcc_version() : toolkit().version;
  return base::digest(compiler + digest_sources(variant) + to_string(placeless));
}

std::string digest_unlisted(const Variant& variant, const arch::Architecture& architecture) {
  const std::set<fs::path> listed = includes_of(variant).files;
  std::string all;
  Lookups own;
  try {
    own = inputs_of(variant, architecture, {kMaxCompileSeconds}).own;
  } catch (const CompileError&) {
    return {};  // The preprocessor ran out of time, and so will the compiler.
  }
  for (const Lookup& lookup : own) {
    const fs::path path = fs::absolute(lookup.path).lexically_normal();
    if (!lookup.digest.empty() && !listed.contains(path)) all += path.filename().string() + lookup.digest;
  }
  return all.empty() ? "" : base::digest(all);
}

}  // namespace ridgeline::compile
