// The file is a line with the format's version, the digest of the rest, and the packed fields: the label, the image,
// the log, the kernel's name, the symbols' names and the PTX.
#include "compile/cubin.hpp"

#include <span>
#include <utility>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/packing.hpp"

namespace ridgeline::compile {
namespace {

constexpr std::string_view kFormatLine = "ridgeline cubin 2";

enum CubinField : std::size_t { kLabel, kImage, kLog, kName, kFirstSymbol };

}  // namespace

std::string_view image_of(const Cubin& cubin) {
  return {reinterpret_cast<const char*>(cubin.image.data()), cubin.image.size()};
}

std::string encode_cubin(std::string_view label, const Cubin& cubin, std::string_view sibling) {
  std::vector<std::string_view> fields{label, image_of(cubin), cubin.log, cubin.mangled_name};
  fields.insert(fields.end(), cubin.mangled_symbols.begin(), cubin.mangled_symbols.end());
  fields.emplace_back(cubin.ptx);
  const std::string packed = pack(fields, sibling);
  return std::string(kFormatLine) + '\n' + base::digest(packed) + '\n' + packed;
}

std::optional<Cubin> decode_cubin(std::string_view bytes, std::string_view label, std::string_view sibling) {
  std::string_view rest = bytes;
  if (base::take_until(rest, '\n') != kFormatLine) return std::nullopt;
  const std::string_view checksum = base::take_until(rest, '\n');
  if (checksum != base::digest(rest)) return std::nullopt;

  std::vector<std::string> fields = unpack(rest, sibling);
  if (fields.size() <= kFirstSymbol || fields[kLabel] != label) return std::nullopt;
  const std::span<const std::byte> image = std::as_bytes(std::span(fields[kImage]));
  return Cubin{.image = {image.begin(), image.end()},
               .mangled_name = fields[kName],
               .mangled_symbols = {fields.begin() + kFirstSymbol, fields.end() - 1},
               .log = fields[kLog],
               .report = fields[kName].empty() ? Report{} : parse_report(fields[kLog], fields[kName]),
               .ptx = std::move(fields.back())};
}

void write_cubin(const std::filesystem::path& file, std::string_view label, const Cubin& cubin,
                 std::string_view sibling) {
  base::write_file_atomically(file, encode_cubin(label, cubin, sibling));
}

bool export_ptx(const Cubin& cubin) {
  const std::filesystem::path folder = base::environment("RIDGELINE_PTX");
  if (folder.empty() || cubin.mangled_name.empty()) return true;
  if (cubin.ptx.empty()) return false;
  base::write_file_atomically(folder / (base::digest(image_of(cubin)) + ".ptx"), cubin.ptx);
  return true;
}

std::optional<Cubin> read_cubin(const std::filesystem::path& file, std::string_view label, std::string_view sibling) {
  std::optional<Cubin> cubin = decode_cubin(base::read_file(file).value_or(""), label, sibling);
  if (cubin && !export_ptx(*cubin)) return std::nullopt;
  return cubin;
}

}  // namespace ridgeline::compile
