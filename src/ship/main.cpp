// The build step that compiles the manifest into share/ridgeline/cubins.

#include <algorithm>
#include <exception>
#include <span>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include "arch/architecture.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "ops/shipped.hpp"

namespace ridgeline {
namespace {

std::vector<compile::Variant> distinct_variants() {
  std::vector<compile::Variant> distinct;
  for (const compile::Variant& variant : ops::shipped_variants()) {
    if (std::find(distinct.begin(), distinct.end(), variant) == distinct.end()) distinct.push_back(variant);
  }
  if (distinct.size() > ops::kMaxShippedVariants) {
    throw Error(fmt::format("the manifest has {} variants; at most {} are shipped, and the rest are compiled on demand",
                            distinct.size(), ops::kMaxShippedVariants));
  }
  return distinct;
}

bool has_warning(const compile::Cubin& cubin) {
  return base::contains(cubin.log, "warning #") || base::contains(cubin.log, "warning:") ||
         base::contains(cubin.log, "warning :");
}

std::string summary(const compile::Outcome& outcome) {
  if (!outcome.cubin) return "FAILED";
  std::string text = fmt::format("{} registers", outcome.cubin->report.registers);
  for (const std::string& flaw : compile::flaws(outcome.cubin->report)) text.append(", ").append(flaw);
  return text;
}

void ship_all(bool warnings_as_errors) {
  const arch::Architecture& architecture = arch::find_architecture(ops::kShippedSm);
  const std::vector<compile::Variant> variants = distinct_variants();
  compile::clear_shipped();

  std::size_t finished = 0;
  const auto outcomes = compile::obtain_all(variants, architecture, [&](std::size_t index, const auto& outcome) {
    fmt::print(stderr, "  [{}/{}] {}: {}\n", ++finished, variants.size(), variants[index].kernel, summary(outcome));
  });

  for (std::size_t index = 0; index < variants.size(); ++index) {
    const compile::Outcome& outcome = outcomes[index];
    if (!outcome.cubin) throw Error(outcome.log + outcome.error);
    if (warnings_as_errors && has_warning(*outcome.cubin)) {
      throw Error(fmt::format("{}{} compiles with warnings", outcome.cubin->log, variants[index].kernel));
    }
    compile::ship(variants[index], architecture, *outcome.cubin);
  }
}

}  // namespace
}  // namespace ridgeline

int main(int argc, char** argv) {
  try {
    ridgeline::ship_all(argc > 1 && std::string_view(argv[1]) == "--warnings-as-errors");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
