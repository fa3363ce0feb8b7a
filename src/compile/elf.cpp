#include "compile/elf.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>

#include <fmt/format.h>

#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

/// The EIATTR_ values that `cuobjdump -elf` shows by name.
enum class Attribute : std::uint8_t {
  block = 0x10,
  stack = 0x12,
  registers = 0x2f,
  cluster = 0x3d,
  barriers = 0x4c,
  setmaxnreg = 0x54
};

std::string_view part_of(std::string_view bytes, std::size_t start, std::size_t size) {
  if (start > bytes.size() || size > bytes.size() - start) throw Error("the cubin is damaged");
  return bytes.substr(start, size);
}

template <class Value>
Value value_at(std::string_view bytes, std::size_t start) {
  Value value{};
  std::memcpy(&value, part_of(bytes, start, sizeof value).data(), sizeof value);
  return value;
}

class Sections {
 public:
  explicit Sections(std::string_view cubin) : cubin_(cubin), header_(value_at<Elf64_Ehdr>(cubin, 0)) {}

  /// An empty one if there is none of that name.
  [[nodiscard]] Elf64_Shdr find(std::string_view name) const {
    for (std::size_t index = 0; index < header_.e_shnum; ++index) {
      if (name == text(header_.e_shstrndx, at(index).sh_name)) return at(index);
    }
    return {};
  }

  [[nodiscard]] std::string_view symbol_name(std::size_t index) const {
    const Elf64_Shdr symbols = find(".symtab");
    return text(symbols.sh_link, value_at<Elf64_Sym>(contents(symbols), index * sizeof(Elf64_Sym)).st_name);
  }

  /// A record is a format, an attribute, and 16 bits that are its value or the size of the value that follows.
  template <class Visitor>
  void visit_records(std::string_view section, const Visitor& visit) const {
    constexpr std::uint8_t kSized = 4;
    for (std::string_view rest = contents(find(section)); !rest.empty();) {
      const bool is_sized = value_at<std::uint8_t>(rest, 0) == kSized;
      const std::size_t size = is_sized ? value_at<std::uint16_t>(rest, 2) : 0;
      visit(value_at<Attribute>(rest, 1), is_sized ? part_of(rest, 4, size) : part_of(rest, 2, 2));
      rest.remove_prefix(4 + size);
    }
  }

 private:
  [[nodiscard]] Elf64_Shdr at(std::size_t index) const {
    return value_at<Elf64_Shdr>(cubin_, header_.e_shoff + index * header_.e_shentsize);
  }

  [[nodiscard]] std::string_view contents(const Elf64_Shdr& section) const {
    return part_of(cubin_, section.sh_offset, section.sh_size);
  }

  [[nodiscard]] std::string_view text(std::size_t table, std::size_t start) const {
    const std::string_view all = contents(at(table));
    return part_of(all, start, all.find('\0', start) - start);
  }

  std::string_view cubin_;
  Elf64_Ehdr header_;
};

}  // namespace

// The tables of sections and of segments come last.
std::string_view cubin_at(const void* start) {
  const auto* const bytes = static_cast<const char*>(start);
  const auto header = value_at<Elf64_Ehdr>({bytes, sizeof(Elf64_Ehdr)}, 0);
  return {bytes, std::max(header.e_shoff + std::size_t{header.e_shnum} * header.e_shentsize,
                          header.e_phoff + std::size_t{header.e_phnum} * header.e_phentsize)};
}

KernelRecord read_kernel(std::string_view cubin, std::string_view mangled_name,
                         const arch::Architecture& architecture) {
  const Sections sections(cubin);
  KernelRecord record;
  Report& report = record.report;
  sections.visit_records(".nv.info", [&](Attribute attribute, std::string_view value) {
    if (attribute != Attribute::registers && attribute != Attribute::stack) return;
    if (sections.symbol_name(value_at<std::uint32_t>(value, 0)) != mangled_name) return;
    if (attribute == Attribute::registers) report.registers = value_at<std::int32_t>(value, 4);
    // It is -1 for a recursive kernel.
    if (attribute == Attribute::stack) report.stack_bytes = std::max(value_at<std::int32_t>(value, 4), 0);
  });
  report.hides_spills = report.stack_bytes > 0;
  if (report.registers == 0) throw Error(fmt::format("the cubin has no kernel {}", mangled_name));
  sections.visit_records(fmt::format(".nv.info.{}", mangled_name), [&](Attribute attribute, std::string_view value) {
    if (attribute == Attribute::barriers) report.barriers = value_at<std::uint8_t>(value, 0);
    if (attribute == Attribute::setmaxnreg) record.has_roles = true;
    if (attribute == Attribute::block) record.block = value_at<decltype(record.block)>(value, 0);
    if (attribute == Attribute::cluster) record.cluster = value_at<decltype(record.cluster)>(value, 0);
  });
  // Where there are clusters, the section also holds the bytes that the system reserves.
  const std::size_t shared = sections.find(fmt::format(".nv.shared.{}", mangled_name)).sh_size;
  const std::size_t reserved = architecture.has(arch::Feature::clusters) ? architecture.reserved_shared_bytes : 0;
  report.static_shared_bytes = shared - std::min(shared, reserved);
  return record;
}

}  // namespace ridgeline::compile
