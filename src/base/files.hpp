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
/// Throws that InputError without reading. A file without a size, such as a pipe, passes.
void check_file_size(const std::filesystem::path& file, std::size_t max_mebibytes);

/// Makes the folders on the way. Readers see the old contents or the new, even if the writer is killed. Throws an
/// Error that names the file and the cause.
void write_file_atomically(const std::filesystem::path& file, std::string_view contents);

/// Owns a file descriptor, which is negative if there is none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  /// Opens `file` with the flags of open(2). On failure, errno has the cause.
  Descriptor(const std::filesystem::path& file, int flags);
  ~Descriptor() { reset(-1); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int get() const { return number_; }
  void reset(int number);

 private:
  int number_;
};

/// On failure, returns false and leaves the cause in errno.
bool write_all(int descriptor, std::string_view bytes);

/// Locks `file` against other processes until it is destroyed. If the file cannot be made, it locks nothing.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& file);

 private:
  Descriptor descriptor_;
};

/// A new folder in $TMPDIR, which is deleted with all its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Prints one line on standard error, for a file that Ridgeline can do without.
void warn(std::string_view message);

/// 32 hex digits of XXH3.
std::string digest(std::string_view bytes);

}  // namespace ridgeline::base
