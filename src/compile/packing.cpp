#include "compile/packing.hpp"

#include <zstd.h>

#include <charconv>
#include <memory>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

/// The shipped cubins are 12% smaller than at 9, and a higher level would slow the build.
constexpr int kCompressionLevel = 15;
constexpr std::size_t kMaxUnpackedBytes = std::size_t{1} << 30;

}  // namespace

std::string pack(std::span<const std::string_view> fields, std::string_view prefix) {
  std::string plain;
  for (const std::string_view field : fields) plain.append(std::to_string(field.size())).append("\n").append(field);
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, kCompressionLevel);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);  // Nothing else would show a wrong prefix.
  ZSTD_CCtx_refPrefix(context.get(), prefix.data(), prefix.size());
  const std::size_t size = ZSTD_compress2(context.get(), packed.data(), packed.size(), plain.data(), plain.size());
  if (ZSTD_isError(size) != 0) throw Error(std::string("cannot compress the data: ") + ZSTD_getErrorName(size));
  packed.resize(size);
  return packed;
}

std::vector<std::string> unpack(std::string_view packed, std::string_view prefix) {
  const unsigned long long size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > kMaxUnpackedBytes) return {};
  std::string plain(size, '\0');
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_DCtx_refPrefix(context.get(), prefix.data(), prefix.size());
  if (ZSTD_decompressDCtx(context.get(), plain.data(), plain.size(), packed.data(), packed.size()) != size) return {};

  std::vector<std::string> fields;
  for (std::string_view rest = plain; !rest.empty();) {
    const std::string_view digits = base::take_until(rest, '\n');
    std::size_t length = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), length).ec != std::errc{}) return {};
    if (length > rest.size()) return {};
    fields.emplace_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return fields;
}

}  // namespace ridgeline::compile
