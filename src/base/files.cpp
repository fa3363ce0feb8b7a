#include "base/files.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include "ridgeline/error.hpp"

namespace ridgeline::base {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kAsUmaskAllows = 0666;

fs::path find_loaded_binary() {
  static const char marker = 0;
  Dl_info info{};
  link_map* object = nullptr;
  if (dladdr1(&marker, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0 || *object->l_name == '\0') {
    return fs::canonical("/proc/self/exe");
  }
  // The name may be relative to a working folder that has changed since; the origin was made absolute on loading.
  std::array<char, PATH_MAX> origin{};
  if (dlinfo(object, RTLD_DI_ORIGIN, origin.data()) != 0) return fs::weakly_canonical(object->l_name);
  return fs::weakly_canonical(origin.data() / fs::path(object->l_name).filename());
}

fs::path find_resource_folder() {
  constexpr int kLevels = 3;  // as deep as lib/x86_64-linux-gnu
  fs::path folder = loaded_binary().parent_path();
  for (int level = 0; level < kLevels; ++level, folder = folder.parent_path()) {
    std::error_code ignored;
    if (fs::is_directory(folder / "share/ridgeline", ignored)) return folder / "share/ridgeline";
  }
  throw Error(
      fmt::format("there is no share/ridgeline near {}; move the install tree as a whole", loaded_binary().string()));
}

std::error_code write_new_file(const fs::path& file, std::string_view contents) {
  const Descriptor made(file, O_WRONLY | O_CREAT | O_EXCL);
  const bool succeeded = made.get() >= 0 && write_all(made.get(), contents) && fsync(made.get()) == 0;
  return {succeeded ? 0 : errno, std::generic_category()};
}

const fs::path& with_folders_made(const fs::path& file) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  return file;
}

}  // namespace

std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path cache_folder() {
  if (fs::path own = environment("RIDGELINE_CACHE"); !own.empty()) return own;
  if (const fs::path shared = environment("XDG_CACHE_HOME"); shared.is_absolute()) return shared / "ridgeline";
  return environment("HOME") + "/.cache/ridgeline";
}

const fs::path& loaded_binary() {
  static const fs::path binary = find_loaded_binary();
  return binary;
}

const fs::path& resource_folder() {
  static const fs::path folder = find_resource_folder();
  return folder;
}

std::optional<std::string> read_file(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return std::nullopt;
  std::ifstream stream(file, std::ios::binary | std::ios::ate);
  const std::streamoff size = stream.tellg();
  if (size < 0) return std::nullopt;
  std::string contents(static_cast<std::size_t>(size), '\0');
  if (!stream.seekg(0).read(contents.data(), size)) return std::nullopt;
  return contents;
}

std::optional<std::string> read_file(const fs::path& file, std::size_t max_mebibytes) {
  check_file_size(file, max_mebibytes);
  return read_file(file);
}

void check_file_size(const fs::path& file, std::size_t max_mebibytes) {
  constexpr std::size_t kKibi = 1024;
  std::error_code error;
  if (fs::file_size(file, error) <= max_mebibytes * kKibi * kKibi || error) return;
  const bool in_gibibytes = max_mebibytes % kKibi == 0;
  throw InputError(fmt::format("'{}' is larger than the limit of {} {}.", file.string(),
                               in_gibibytes ? max_mebibytes / kKibi : max_mebibytes, in_gibibytes ? "GiB" : "MiB"));
}

void write_file_atomically(const fs::path& file, std::string_view contents) {
  const fs::path partial = fmt::format("{}.{}-{:x}.partial", file.string(), getpid(), std::random_device{}());
  std::error_code error;
  if (file.has_parent_path()) fs::create_directories(file.parent_path(), error);
  if (!error) error = write_new_file(partial, contents);
  if (!error) fs::rename(partial, file, error);
  if (error) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw Error(fmt::format("cannot write {}: {}", file.string(), error.message()));
  }
}

Descriptor::Descriptor(const fs::path& file, int flags)
    : number_(open(file.c_str(), flags | O_CLOEXEC, kAsUmaskAllows)) {}

void Descriptor::reset(int number) {
  if (const int old = std::exchange(number_, number); old >= 0) close(old);
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

FileLock::FileLock(const fs::path& file) : descriptor_(with_folders_made(file), O_RDONLY | O_CREAT) {
  while (descriptor_.get() >= 0 && flock(descriptor_.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "ridgeline-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw Error("cannot make the folder " + name + "; set TMPDIR");
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void warn(std::string_view message) { std::fputs(fmt::format("ridgeline: warning: {}\n", message).c_str(), stderr); }

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace ridgeline::base
