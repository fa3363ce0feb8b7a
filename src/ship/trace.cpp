// share/ridgeline/libridgeline-trace.so, which is preloaded into a compiler to tell each path that it tries to read.
// See compile/tracing.hpp.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "compile/trace_format.hpp"

namespace {

using ridgeline::compile::kMaxSourceMebibytes;
using ridgeline::compile::kTraceMark;

/// Tells the path, and returns whether the file is small enough to be read.
bool admit(const char* path) {
  constexpr int kStandardError = 2;
  constexpr unsigned kMebibyteBits = 20;
  const std::array<iovec, 2> parts{
      {{const_cast<char*>(&kTraceMark), 1}, {const_cast<char*>(path), std::strlen(path) + 1}}};
  static_cast<void>(writev(kStandardError, parts.data(), parts.size()) < 0);
  struct stat status {};
  if (stat(path, &status) != 0 || status.st_size <= off_t{kMaxSourceMebibytes} << kMebibyteBits) return true;
  errno = EFBIG;
  return false;
}

int open_with(const char* name, const char* path, int flags, mode_t mode) {
  if ((flags & O_ACCMODE) == O_RDONLY && !admit(path)) return -1;
  return reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(RTLD_NEXT, name))(path, flags, mode);
}

std::FILE* fopen_with(const char* name, const char* path, const char* mode) {
  if (*mode == 'r' && !admit(path)) return nullptr;
  return reinterpret_cast<decltype(&std::fopen)>(dlsym(RTLD_NEXT, name))(path, mode);
}

}  // namespace

// The C library's headers may define these names inline, so they are given only to the assembler.
int traced_open(const char* path, int flags, mode_t mode) asm("open");
int traced_open64(const char* path, int flags, mode_t mode) asm("open64");
std::FILE* traced_fopen(const char* path, const char* mode) asm("fopen");
std::FILE* traced_fopen64(const char* path, const char* mode) asm("fopen64");

int traced_open(const char* path, int flags, mode_t mode) { return open_with("open", path, flags, mode); }
int traced_open64(const char* path, int flags, mode_t mode) { return open_with("open64", path, flags, mode); }
std::FILE* traced_fopen(const char* path, const char* mode) { return fopen_with("fopen", path, mode); }
std::FILE* traced_fopen64(const char* path, const char* mode) { return fopen_with("fopen64", path, mode); }
