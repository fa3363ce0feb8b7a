// A compiled variant, and its form on disk.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compile/report.hpp"

namespace ridgeline::compile {

struct Cubin {
  std::vector<std::byte> image;
  std::string mangled_name;
  std::vector<std::string> mangled_symbols;  ///< one for each of `Variant::symbols`
  std::string log;                           ///< the compiler's warnings and the assembler's report
  Report report;
  std::string ptx{};  ///< The source of `image`. It is empty for a shipped cubin.

  bool operator==(const Cubin&) const = default;
};

std::string_view image_of(const Cubin& cubin);

/// Compressed, with a version and a checksum. It is smaller with the image of a similar cubin as `sibling`.
std::string encode_cubin(std::string_view label, const Cubin& cubin, std::string_view sibling = {});
/// Nothing if the bytes are damaged, of another version, or encoded with another label or sibling.
std::optional<Cubin> decode_cubin(std::string_view bytes, std::string_view label, std::string_view sibling = {});

/// Writes the encoded cubin, whole or not at all. Throws an Error if it cannot.
void write_cubin(const std::filesystem::path& file, std::string_view label, const Cubin& cubin,
                 std::string_view sibling = {});

/// If $RIDGELINE_PTX names a folder, writes the PTX there, named by the digest of the image. False if it is asked for
/// and the cubin has none.
bool export_ptx(const Cubin& cubin);

/// Nothing if the file is absent or cannot be decoded, or if `export_ptx`, which is called on it, fails.
std::optional<Cubin> read_cubin(const std::filesystem::path& file, std::string_view label,
                                std::string_view sibling = {});

}  // namespace ridgeline::compile
