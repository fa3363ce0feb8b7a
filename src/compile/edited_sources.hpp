// Lets a variant give another value to a macro that the user's source defines itself.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/files.hpp"
#include "compile/variant.hpp"

namespace ridgeline::compile {

/// Temporary copies of the user's files, in which each `#define` of one of the variant's macros has the variant's
/// value. Errors and line numbers still name the originals. If no file has such a line, nothing is copied.
class EditedSources {
 public:
  /// `files` are the user's own, as far as the preprocessor read them.
  EditedSources(const Variant& original, std::span<const std::string> files);

  /// The variant that compiles the copies.
  [[nodiscard]] const Variant& variant() const { return variant_; }

 private:
  std::optional<base::TemporaryFolder> folder_;
  Variant variant_;
};

}  // namespace ridgeline::compile
