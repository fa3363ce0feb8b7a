// The compile-time choices of a kernel, as named integers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::plan {

/// NAME=integer pairs that keep their order. Two tilings are equal if they hold the same pairs in any order.
class Tiling {
 public:
  struct Entry {
    std::string name;
    std::int64_t value = 0;
  };

  Tiling() = default;
  Tiling(std::initializer_list<Entry> entries);

  /// Reads "a=1,b=2", with any spaces around the parts. Throws an InputError that names the bad part.
  static Tiling parse(std::string_view text);

  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] std::optional<std::int64_t> find(std::string_view name) const;
  /// Throws an InputError that lists the names if `name` is none of them.
  [[nodiscard]] std::int64_t at(std::string_view name) const;

  /// Changes a value, or adds it at the end.
  void set(std::string_view name, std::int64_t value);
  /// Changes the value of one of `entries`, with no search for its name.
  void set_entry(std::size_t index, std::int64_t value) { entries_.at(index).value = value; }
  /// This tiling with some values changed. Throws like `at` for a name that it does not have.
  [[nodiscard]] Tiling overridden_by(const Tiling& changes) const;

  /// "a=1,b=2"
  [[nodiscard]] std::string to_string() const;
  bool operator==(const Tiling& other) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace ridgeline::plan
