#include <string>
#include <vector>

#include "cli/commands.hpp"

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  return ridgeline::cli::execute(words, ridgeline::targets::built_in_targets());
}
