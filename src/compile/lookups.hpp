// What a compiler found at each path that it tried. While all of it stays as it was, the compiler would read the same
// text again.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ridgeline::compile {

struct Lookup {
  std::string path;
  std::string digest;  ///< of the file's text; empty if no file is there
};
using Lookups = std::vector<Lookup>;

struct Findings {
  std::string digest;  ///< Covers each file's text and its place in the search order, and not its folder.
  Lookups lookups;
};

/// What was recorded under `key`, unless any of it has changed since.
std::optional<Findings> recall_lookups(const std::string& key);

/// Looks at the paths that `trace` returns, and records them in the cache folder. Nothing if it returns none. Throws an
/// InputError for a file that is too large.
std::optional<Findings> record_lookups(const std::string& key, const std::function<std::vector<std::string>()>& trace);

/// Changes whenever the file at `path` does, and is 0 if there is none. It costs one `stat`.
std::uint64_t stamp_of(const char* path);

/// Tells whether lookups have changed, with one `stat` for each file, and one for each folder that lacked a file.
class Watch {
 public:
  explicit Watch(std::span<const Lookup> lookups);

  /// Thread-safe.
  [[nodiscard]] bool has_changed() const;

 private:
  struct Folder {
    std::string path;
    std::vector<std::string> absent{};
    mutable std::atomic<std::uint64_t> stamp = 0;  ///< the folder's stamp when those files were last found absent
  };

  std::vector<std::pair<std::string, std::uint64_t>> files_;
  std::deque<Folder> folders_;
};

}  // namespace ridgeline::compile
