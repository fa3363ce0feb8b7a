// What the readers of TOML specs and T1 files share.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "spec/node.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// A spec while it is being read.
class Draft {
 public:
  Draft(const std::string& path, std::string_view settings);

  Spec spec;

  /// `--set` takes precedence over `value`, and over `values`, which are codes.
  void add_constant(const Node& node, const std::string& name, const Value& value);
  void add_parameter(const Node& node, const std::string& name, std::vector<std::int64_t> values);
  /// Returns the scope of conditions, and adds `sm_count` to the spec's own.
  Scope close_scope();

  /// The absolute path of the file or folder that `node` names, which must exist.
  [[nodiscard]] std::string path_of(const Node& node) const;
  /// The same, but it may also lie one folder up.
  [[nodiscard]] std::string nearby_path_of(const Node& node) const;
  [[nodiscard]] std::string contents_of(const Node& node) const;
  /// A compiler option, with the folder of an -I made absolute.
  [[nodiscard]] std::string flag_of(const Node& node) const;

  /// Checks the array's size and fill.
  void add_array(const Node& node, Array array);
  /// Counts the bytes of inputs and outputs, and takes the unit from the first array.
  [[nodiscard]] arch::Work plain_work() const;

 private:
  void claim(const Node& node, const std::string& name);

  std::filesystem::path folder_;
  std::map<std::string, std::string, std::less<>> settings_;
  std::vector<std::string> names_;
  std::int64_t combinations_ = 1;
};

/// The codes of all the values that the items of `node` give.
std::vector<std::int64_t> codes_of(const Node& node, const Scope& scope);

void read_toml_spec(const Node& root, Draft& draft);
void read_t1_spec(const Node& root, Draft& draft);

}  // namespace ridgeline::spec
