// bin/ridgeline-doubling: the commands, with the tests' op as their only target.

#include <array>

#include "cli/commands.hpp"
#include "support/doubling_op.hpp"

namespace {

using ridgeline::targets::Flag;
using ridgeline::testing::Flaw;

constexpr std::array kFlags = {Flag{"--elements", "N", "Floats to double"}, Flag{"--flawed", "", "Add flawed tilings"}};

std::unique_ptr<ridgeline::plan::Op> make(const ridgeline::targets::FlagValues& flags) {
  const auto given = flags.find("--elements");
  const std::int64_t elements =
      given == flags.end() ? 1 << 20 : ridgeline::targets::parse_integer(given->first, given->second, 1, 1LL << 40);
  const std::vector flaws = {Flaw::faults, Flaw::does_not_compile, Flaw::takes_three_seconds, Flaw::skips_last};
  return ridgeline::testing::make_doubling_op(elements, flags.contains("--flawed") ? flaws : std::vector<Flaw>{});
}

}  // namespace

int main(int argc, char** argv) {
  const std::array targets = {ridgeline::targets::Target{"doubling", kFlags, make}};
  return ridgeline::cli::execute(std::vector<std::string>(argv + 1, argv + argc), targets);
}
