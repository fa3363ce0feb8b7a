#include "cli/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/files.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;

template <class Thrown>
void require(bool succeeded) {
  if (!succeeded) throw Thrown(std::generic_category().message(errno));
}

bool names_a_descriptor(const fs::path& path) { return path.parent_path() == fs::weakly_canonical("/proc/self/fd"); }

/// Unlike `canonical`, this follows a link to a file that does not exist yet, and stops at a descriptor.
fs::path follow_links(fs::path path) {
  constexpr int kMaxLinks = 40;
  for (int links = 0; links < kMaxLinks; ++links) {
    path = fs::weakly_canonical(fs::absolute(path).parent_path()) / path.filename();
    if (names_a_descriptor(path) || !fs::is_symlink(path)) return path;
    path = path.parent_path() / fs::read_symlink(path);
  }
  throw InputError(std::generic_category().message(ELOOP));
}

/// Tries the folder with a temporary file, since another command may be about to write `file` itself.
void try_new_file(const fs::path& file) {
  fs::path folder = file.parent_path();
  while (!fs::exists(folder)) folder = folder.parent_path();
  std::string trial = folder / ".ridgeline-XXXXXX";
  const int descriptor = mkstemp(trial.data());
  require<InputError>(descriptor >= 0);
  close(descriptor);
  unlink(trial.c_str());
}

void try_existing_file(const fs::path& file) {
  // The superuser may open any file, but its owner meant it to stay.
  constexpr auto kWritable = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  if ((fs::status(file).permissions() & kWritable) == fs::perms::none) throw InputError("it is read-only");
  require<InputError>(base::Descriptor(file, O_RDWR).get() >= 0);
}

}  // namespace

OutputFile::OutputFile(const std::string& path) try {
  if (!fs::path(path).has_filename()) throw InputError("it is not a file's name");
  target_ = follow_links(path);
  const fs::file_status status = fs::status(target_);
  is_stream_ = names_a_descriptor(target_) || fs::is_fifo(status) || fs::is_character_file(status);
  if (names_a_descriptor(target_)) {
    if (!fs::exists(status)) throw InputError("it is not open");
    descriptor_ = std::stoi(target_.filename());
    if ((fcntl(*descriptor_, F_GETFL) & O_ACCMODE) == O_RDONLY) throw InputError("it is not open for writing");
  } else if (is_stream_) {
    // Opening and closing a named pipe would end its reader.
    require<InputError>(access(target_.c_str(), W_OK) == 0);
  } else if (fs::is_regular_file(status)) {
    try_existing_file(target_);
  } else if (fs::exists(status)) {
    throw InputError(fs::is_directory(status) ? "it is a folder" : "it is neither a file nor a pipe");
  } else {
    try_new_file(target_);
  }
} catch (const fs::filesystem_error& error) {
  throw InputError(error.code().message());
}

bool OutputFile::collides_with(const OutputFile& other) const {
  std::error_code ignored;
  if (target_ == other.target_) return descriptor_ || !fs::is_character_file(target_, ignored);
  return fs::is_regular_file(target_, ignored) && fs::equivalent(target_, other.target_, ignored) &&
         !(descriptor_ && other.descriptor_);
}

void OutputFile::write(std::string_view text, Mode mode, const std::function<void()>& check) const {
  if (descriptor_) return require<Error>(base::write_all(*descriptor_, text));
  if (is_stream_) {
    const base::Descriptor stream(target_, O_WRONLY);
    return require<Error>(stream.get() >= 0 && base::write_all(stream.get(), text));
  }
  std::error_code ignored;
  fs::create_directories(target_.parent_path(), ignored);
  const base::Descriptor file(target_, O_RDWR | O_CREAT | (mode == Mode::append ? O_APPEND : 0));
  require<Error>(file.get() >= 0);
  flock(file.get(), LOCK_EX);
  check();
  struct stat before {};
  require<Error>(fstat(file.get(), &before) == 0);
  const auto size = static_cast<off_t>(text.size());
  // The disk space is reserved first, so that no old byte changes unless all the new ones fit.
  errno = mode == Mode::replace ? posix_fallocate(file.get(), 0, size) : 0;
  if (errno == 0 && base::write_all(file.get(), text)) {
    return require<Error>((mode == Mode::append || ftruncate(file.get(), size) == 0) && fsync(file.get()) == 0);
  }
  const std::string cause = std::generic_category().message(errno);
  require<Error>(ftruncate(file.get(), before.st_size) == 0);
  throw Error(cause);
}

}  // namespace ridgeline::cli
