#include "spec/source.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/flags.hpp"
#include "compile/search.hpp"
#include "compile/trace_format.hpp"
#include "spec/signature.hpp"
#include "spec/steps.hpp"

namespace ridgeline::spec {
namespace {

/// Whether a name could come from anywhere but `text`. What angle brackets include from CUDA or CuTe is in namespaces.
bool may_borrow_names(const Spec& spec, const Step& step, std::string_view text) {
  const auto brings_text = [](std::string_view flag) {
    return flag.starts_with("-I") || flag.starts_with("-isystem") || flag.starts_with("-D") ||
           base::contains(flag, "include") || base::contains(flag, "define");
  };
  if (!spec.include_dirs.empty() || std::ranges::any_of(spec.flags, brings_text)) return true;
  if (step.is_host_function && base::contains(text, "include")) return true;  // nvcc also has the system's headers
  if (base::contains(text, "##") || base::contains(text, "using namespace")) return true;
  for (base::take_until(text, '#'); !text.empty(); base::take_until(text, '#')) {
    const std::string_view line = base::trim(text.substr(0, text.find('\n')));
    if (line.starts_with("include") && (!base::contains(line, "<") || base::contains(line, "</"))) return true;
  }
  return false;
}

/// Sorted, and each once.
std::vector<std::string_view> words_of(std::string_view text) {
  std::set<std::string_view> words;
  while (!text.empty()) {
    const std::string_view word = leading_word(text);
    text.remove_prefix(std::max<std::size_t>(word.size(), 1));
    if (is_identifier(word)) words.insert(word);
  }
  return {words.begin(), words.end()};
}

bool mentions(std::string_view text, std::string_view name) { return std::ranges::binary_search(words_of(text), name); }

bool declares_constant(std::string_view text, std::string_view symbol) {
  constexpr std::string_view kKeyword = "__constant__";
  const std::string_view name = symbol.substr(symbol.rfind(':') + 1);
  while (base::contains(text, kKeyword)) {
    text.remove_prefix(text.find(kKeyword));
    if (mentions(base::take_until(text, ';'), name)) return true;
  }
  return false;
}

}  // namespace

void check_macro_use(const Spec& spec, const Step& step, const Node& entry) {
  const std::string& name = entry.key;
  if (std::ranges::find(spec.parameters, name, &Parameter::name)->values.size() == 1) return;
  if (std::ranges::count(spec.macros, name, &Macro::name) > 0 || mentions(step.kernel, name)) return;
  const std::string text = base::read_file(step.source).value_or("");
  int number = 1;
  for (std::string_view rest = text; !rest.empty(); ++number) {
    std::string_view line = base::trim(base::take_until(rest, '\n'));
    if (!line.starts_with('#')) continue;
    line = base::trim(line.substr(1));
    const std::string_view directive = leading_word(line);
    if (directive != "define" || leading_word(base::trim(line.substr(directive.size()))) != name) continue;
    entry.fail(
        fmt::format("{}({}) defines its own {}, which the tiling does not reach; list it in macros, or rename it",
                    step.source, number, name));
  }
}

void assign_constants(Spec& spec) {
  for (auto* const steps : {&spec.launches, &spec.references}) {
    for (Step& step : *steps) {
      for (std::size_t index = 0; index < spec.arrays.size(); ++index) {
        const std::string& symbol = spec.arrays[index].symbol;
        const auto declares_it = [&](const std::filesystem::path& file) {
          return declares_constant(base::read_file(file).value_or(""), symbol);
        };
        if (!symbol.empty() && (step.source == spec.launches.front().source ||
                                std::ranges::any_of(includes_of(bare_variant(spec, step)).files, declares_it))) {
          step.constants.push_back(index);
        }
      }
    }
  }
}

const std::string& name_in_source(const Node& node) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (base::trim(node.text()).empty() || !std::ranges::all_of(node.text(), is_plain)) {
    node.fail(fmt::format("{} is {}; give a C++ name on one line, in ASCII, with no no-break spaces", node.key,
                          base::in_quotes(node.text())));
  }
  return node.text();
}

void check_flags(const Spec& spec, const Step& step, const Node& flags) {
  const compile::Flags sorted =
      compile::sort_flags({.header = step.source, .kernel = step.kernel, .flags = spec.flags});
  placed(flags, "", [&] { return step.is_host_function ? nvcc_options(sorted) : nvrtc_options(sorted); });
}

std::string with_overload(const Step& step) {
  std::vector<Signature> kernels = find_functions(base::read_file(step.source).value_or("")).kernels;
  std::erase_if(kernels, [&](const Signature& kernel) { return kernel.name != step.kernel; });
  return kernels.size() == 1 ? step.kernel + kernels.front().overload : step.kernel;
}

void check_source(const Spec& spec, const Step& step, const Node& source, const Node& kernel) {
  const std::optional<std::string> text =
      placed(source, "", [&] { return base::read_file(step.source, compile::kMaxSourceMebibytes); });
  if (!text) source.fail(base::in_quotes(step.source) + " is not a file that can be read");
  if (text->starts_with("\xFF\xFE") || text->starts_with("\xFE\xFF")) {
    source.fail(base::in_quotes(step.source) + " is UTF-16, which the compiler cannot read; save it as UTF-8");
  }
  const std::string_view name = base::trim(std::string_view(step.kernel).substr(0, step.kernel.find_first_of("<(")));
  const bool is_macro = std::ranges::find(spec.macros, name, &Macro::name) != spec.macros.end();
  if (!is_identifier(name) || is_macro || may_borrow_names(spec, step, *text)) return;
  const std::vector<std::string_view> words = words_of(*text);
  if (std::ranges::binary_search(words, name)) return;
  if (std::ranges::any_of(words, [&](std::string_view word) { return base::is_misspelling(name, word); })) {
    kernel.fail(base::unknown_name(kernel.key, name, words));
  }
  kernel.fail(fmt::format("{} has nothing named {}", base::in_quotes(source.text()), base::in_quotes(name)));
}

}  // namespace ridgeline::spec
