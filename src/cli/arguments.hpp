// The command line, split into its parts. The values are still text.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "targets/registry.hpp"

namespace ridgeline::cli {

enum class Command : std::uint8_t { help, plan, check, run, tune, explain, compare, devices, scaffold };

inline constexpr std::array kSpecFlags = {
    targets::Flag{"--set", "NAME=VALUE", "Changes a value of the problem, or pins one of the tiling", true}};

struct Arguments {
  Command command = Command::help;
  std::string help;  ///< what `Command::help` prints
  std::string target;
  targets::FlagValues options;          ///< the command's own flags
  targets::FlagValues problem;          ///< the flags of any target
  std::vector<std::string> operands{};  ///< the command that `explain` profiles, or the files to compare
};

/// `words` leaves out the program's name. Throws an InputError for an unknown command or flag, or a missing value.
Arguments parse_arguments(std::span<const std::string> words, std::span<const targets::Target> targets);

/// Their names, with commas between, and the kinds of file that are targets too.
std::string target_names(std::span<const targets::Target> targets);

}  // namespace ridgeline::cli
