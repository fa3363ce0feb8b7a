#include "ops/gemm/epilogue.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "compile/report.hpp"
#include "plan/plan.hpp"

namespace ridgeline::ops::gemm {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxMebibytes = 1;

// The declaration makes the user's function inline: a call would put the sums on the stack.
constexpr std::string_view kBefore = R"(#include "gemm/gemm.cuh"
using ridgeline::matmul::Place;
__forceinline__ float epilogue(float x, Place at);
struct RidgelineUserEpilogue {
  template <bool>
  __forceinline__ static float apply(float x, Place at) { return epilogue(x, at); }
};
)";

std::string as_literal(std::string_view name) {
  std::string literal = "\"";
  for (const char letter : name) {
    if (letter == '"' || letter == '\\') literal += '\\';
    literal += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
  }
  return literal + '"';
}

// A folder of this process's own, for when the cache cannot be written.
const fs::path& private_folder() {
  static const fs::path folder = [] {
    std::string name = fs::temp_directory_path() / "ridgeline-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      throw Error("gemm: the epilogue cannot be written anywhere; set RIDGELINE_CACHE to a writable folder.");
    }
    return fs::path(name);
  }();
  return folder;
}

fs::path write_header(const std::string& text) {
  const std::string name = base::digest(text) + ".cuh";
  fs::path file = fs::absolute(base::cache_folder() / "epilogues" / name);
  try {
    if (base::read_file(file) != text) base::write_file_atomically(file, text);
  } catch (const Error&) {
    file = private_folder() / name;
    base::write_file_atomically(file, text);
  }
  return file;
}

std::string source_of(const UserEpilogue& epilogue) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (!epilogue.file.empty()) return base::read_text_file(std::string(epilogue.file), kMaxMebibytes);
  if (epilogue.source.size() > kMaxMebibytes << 20U) {
    throw InputError(
        fmt::format("gemm: the epilogue has {} bytes; it may have {} MiB.", epilogue.source.size(), kMaxMebibytes));
  }
  return std::string(epilogue.source.substr(epilogue.source.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
}

// The header's own folder is left out: only Ridgeline writes there.
std::shared_ptr<const compile::Watch> watch_includes(const compile::Variant& variant,
                                                     const arch::Architecture& architecture) {
  compile::Lookups lookups = compile::inputs_of(variant, architecture, {compile::kMaxCompileSeconds}).own;
  const std::string folder = fs::path(variant.header).remove_filename();
  std::erase_if(lookups, [&](const compile::Lookup& lookup) { return lookup.path.starts_with(folder); });
  return std::make_shared<const compile::Watch>(lookups);
}

}  // namespace

std::string epilogue_identity(const UserEpilogue& epilogue) {
  if (epilogue.file.empty()) return std::string(epilogue.source);
  return fmt::format("#{} {}", epilogue.file, compile::stamp_of(std::string(epilogue.file).c_str()));
}

CompiledEpilogue compile_epilogue(const UserEpilogue& epilogue, const GemmTiling& tiling,
                                  const arch::Architecture& architecture) {
  const std::string_view name = epilogue.file.empty() ? "epilogue" : epilogue.file;
  compile::Variant variant = tiling.variant("RidgelineUserEpilogue");
  variant.header = write_header(fmt::format("{}#line 1 {}\n{}\n", kBefore, as_literal(name), source_of(epilogue)));
  if (!epilogue.file.empty()) variant.include_dirs.push_back(fs::absolute(epilogue.file).parent_path());
  try {
    const compile::Variant loaded = plan::with_debug_setting(variant);
    // The watch starts first, so that it sees an edit that is made while the compiler runs.
    auto includes = watch_includes(loaded, architecture);
    compile::obtain(loaded, architecture);
    return {std::move(variant), std::move(includes)};
  } catch (const compile::CompileError& error) {
    const std::string_view first = compile::first_error(error.log()).value_or(error.what());
    if (base::contains(first, R"("epilogue" was referenced but not defined)")) {
      throw InputError(fmt::format("gemm: {} must define `float epilogue(float x, Place at)`.",
                                   epilogue.file.empty() ? "the epilogue" : name));
    }
    throw InputError(fmt::format("gemm: the epilogue does not compile: {}", first));
  }
}

}  // namespace ridgeline::ops::gemm
