// A path that the user gave for an output: a file, a link to one, a pipe, a device or a descriptor such as /dev/stdout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace ridgeline::cli {

class OutputFile {
 public:
  enum class Mode : std::uint8_t { replace, append };

  /// Throws an InputError with the cause if the path cannot be written. Nothing changes on disk, and folders that do
  /// not exist yet count as writable if their nearest ancestor is.
  explicit OutputFile(const std::string& path);

  /// With every link followed.
  [[nodiscard]] const std::filesystem::path& target() const { return target_; }
  /// Whether it is a pipe, a device or a descriptor, so that writing overwrites nothing.
  [[nodiscard]] bool is_stream() const { return is_stream_; }
  /// The descriptor that the path names, if any.
  [[nodiscard]] std::optional<int> descriptor() const { return descriptor_; }
  /// Whether writing both would spoil one.
  [[nodiscard]] bool collides_with(const OutputFile& other) const;

  /// A file is written in place, so it keeps its mode, owner and links, and a full disk leaves it as it was. Other
  /// commands are locked out of it from the call of `check`, which may throw, until the end. Throws an Error.
  void write(std::string_view text, Mode mode, const std::function<void()>& check) const;

 private:
  std::filesystem::path target_;
  std::optional<int> descriptor_;
  bool is_stream_ = false;
};

}  // namespace ridgeline::cli
