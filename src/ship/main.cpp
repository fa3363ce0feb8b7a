// The build step that compiles the manifest into share/ridgeline/cubins.

#include <exception>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "arch/architecture.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "targets/registry.hpp"

namespace ridgeline {
namespace {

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
  const arch::Architecture& architecture = arch::find_architecture(targets::kShippedSm);
  const std::vector<compile::Variant> variants = targets::shipped_variants();
  compile::clear_shipped();

  std::size_t finished = 0;
  const auto outcomes = compile::obtain_all(variants, architecture, [&](std::size_t index, const auto& outcome) {
    fmt::print(stderr, "  [{}/{}] {}: {}\n", ++finished, variants.size(), variants[index].kernel, summary(outcome));
  });

  std::vector<compile::Cubin> cubins;
  for (std::size_t index = 0; index < variants.size(); ++index) {
    const compile::Outcome& outcome = outcomes[index];
    if (!outcome.cubin) throw Error(outcome.log + outcome.error);
    if (warnings_as_errors && has_warning(*outcome.cubin)) {
      throw Error(fmt::format("{}{} compiles with warnings", outcome.cubin->log, variants[index].kernel));
    }
    cubins.push_back(*outcome.cubin);
  }
  compile::ship(variants, architecture, std::move(cubins));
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
