#include "compile/pytorch.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/process.hpp"
#include "base/text.hpp"
#include "compile/search.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

bool is_pytorchs(std::string_view header) {
  constexpr auto kFolders = std::to_array<std::string_view>({"torch/", "ATen/", "c10/", "pybind11/"});
  return std::ranges::any_of(kFolders, [&](std::string_view folder) { return header.starts_with(folder); });
}

std::vector<std::filesystem::path> ask_python() {
  // Importing PyTorch would take seconds. The first entry of the path is the working folder.
  constexpr const char* kScript = R"(import sys
sys.path = [each for each in sys.path if each]
import importlib.util, sysconfig
root = importlib.util.find_spec("torch").submodule_search_locations[0]
print(root + "/include", root + "/include/torch/csrc/api/include", sysconfig.get_path("include"), sep="\n"))";
  std::string answer;
  try {
    answer = base::run_process({base::python_program(), "-c", kScript}).out;
  } catch (const Error&) {
    return {};  // The include may be under a condition. If not, the compiler names it.
  }
  std::vector<std::filesystem::path> folders;
  for (std::string_view rest = answer; !rest.empty();) folders.emplace_back(base::take_until(rest, '\n'));
  return folders;
}

}  // namespace

std::vector<std::filesystem::path> pytorch_folders(const Variant& variant) {
  if (std::ranges::none_of(includes_of(variant).elsewhere, is_pytorchs)) return {};
  static const std::vector<std::filesystem::path> folders = ask_python();
  return folders;
}

}  // namespace ridgeline::compile
