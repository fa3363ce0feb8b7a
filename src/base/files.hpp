// Where Ridgeline keeps things, and how it reads and writes them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace ridgeline::base {

/// The value of an environment variable; empty if it is not set.
std::string environment(const char* name);

/// $RIDGELINE_CACHE, else $XDG_CACHE_HOME/ridgeline, else ~/.cache/ridgeline. It may not exist yet.
std::filesystem::path cache_folder();

/// The program or shared library that holds this code.
const std::filesystem::path& loaded_binary();

/// The nearest share/ridgeline above `loaded_binary`, with cubins/, kernels/ and include/. Throws if there is none.
const std::filesystem::path& resource_folder();

/// Nothing if it is not a readable file.
std::optional<std::string> read_file(const std::filesystem::path& file);
/// The same, but throws an InputError for a file that is larger than the limit, before any of it is read.
std::optional<std::string> read_file(const std::filesystem::path& file, std::size_t max_mebibytes);
/// Only that refusal. A file without a size, such as a pipe, passes.
void check_file_size(const std::filesystem::path& file, std::size_t max_mebibytes);

/// Makes the folders on the way. Readers see the old contents or the new, even if the writer is killed. Throws an
/// Error that names the file and the cause.
void write_file_atomically(const std::filesystem::path& file, std::string_view contents);

/// Waits until no other holds `file`, and holds it until it is destroyed or the process dies. If the file cannot be
/// made, it holds nothing.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& file);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_;
};

/// Prints one line on standard error, for a file that Ridgeline can do without.
void warn(std::string_view message);

/// 32 hex digits of XXH3.
std::string digest(std::string_view bytes);

}  // namespace ridgeline::base
