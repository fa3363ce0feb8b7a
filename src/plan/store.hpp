// The winners of `ridgeline tune`, one for each card, op and class of problem, with their cubins.
//
// Each winner and each cubin is a file of its own that is replaced whole, so tuners and readers need no lock.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "arch/card.hpp"
#include "compile/cubin.hpp"
#include "compile/variant.hpp"
#include "plan/op.hpp"
#include "plan/tiling.hpp"

namespace ridgeline::plan {

struct Winner {
  std::string op;
  std::string problem_class;
  Tiling tiling;
  std::vector<compile::Variant> variants;         ///< one for each launch
  std::string checked_against{};                  ///< empty if its file does not say
  std::optional<std::string> unlisted_sources{};  ///< as `Op` gave them, if its file says
};

/// Thread-safe. Trouble with reading is never an error: it gives one warning on standard error, and no winner.
class Store {
 public:
  /// Reads the winners in `folder`. A stored cubin is used only while the files in `kernels` stay as they were.
  Store(std::filesystem::path folder, std::filesystem::path kernels);

  /// The store in the cache folder, which is read on the first call.
  static Store& shared();

  /// The winner's tiling, if its kernels are stored, shipped or can be compiled. For an op without a reference, the
  /// winner must also say what it was checked against.
  std::optional<Tiling> tiling(const arch::Card& card, std::string_view op, std::string_view problem_class,
                               bool has_reference = true);

  /// The same for an op, unless one of its unlisted sources has changed since.
  std::optional<Tiling> tiling(const arch::Card& card, const Op& op, bool has_reference);

  /// Those of every class.
  std::vector<Winner> winners(const arch::Card& card, std::string_view op);

  /// The stored cubin of a variant. Needs no NVRTC.
  [[nodiscard]] std::optional<compile::Cubin> cubin(const compile::Variant& variant,
                                                    const arch::Architecture& architecture) const;

  /// Replaces the winner of that class, and returns its file. `cubins` has one for each variant. Throws an Error if it
  /// cannot write, or if the kernels have changed since the store was read.
  std::filesystem::path save(const arch::Card& card, const Winner& winner, std::span<const compile::Cubin> cubins);

 private:
  /// Names a cubin together with the source that it came from; empty for a variant whose source is elsewhere.
  [[nodiscard]] std::string label(const compile::Variant& variant, const arch::Architecture& architecture) const;
  [[nodiscard]] std::filesystem::path cubin_file(const std::string& label) const;

  std::filesystem::path folder_;
  std::filesystem::path kernels_;
  std::string kernels_digest_;
  std::mutex mutex_;
  std::map<std::string, Winner> winners_;  ///< by file name
};

/// The shared store's winner. It may be of an older version of the op, so the caller still asks whether it is valid.
/// This takes a lock and may read files: ask once for each class, not once for each launch.
std::optional<Tiling> tuned_tiling(const arch::Card& card, std::string_view op, std::string_view problem_class);

}  // namespace ridgeline::plan
