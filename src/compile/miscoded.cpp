#include "compile/miscoded.hpp"

#include <elf.h>

#include <cstdint>
#include <cstring>

namespace ridgeline::compile {
namespace {

struct Instruction {
  std::uint64_t low;
  std::uint64_t high;

  /// What nvdisasm shows as `LDGSTS [R+UR0], desc[UR1]`. ptxas never puts anything in those registers.
  [[nodiscard]] bool miscoded() const {
    constexpr std::uint64_t kOpcodeMask = 0xFFF;
    constexpr std::uint64_t kCopyWithUniformAddress = 0xDAE;
    constexpr std::uint64_t kUniformRegisterMask = 0x3F;
    return (low & kOpcodeMask) == kCopyWithUniformAddress && (high & kUniformRegisterMask) == 0;
  }
};

/// Bytes past the image's end read as zeros.
template <class Value>
Value read(std::span<const std::byte> image, std::size_t offset) {
  Value value{};
  if (offset <= image.size() && sizeof(Value) <= image.size() - offset) {
    std::memcpy(&value, image.data() + offset, sizeof(Value));
  }
  return value;
}

}  // namespace

bool has_miscoded_copy(std::span<const std::byte> image, const arch::Architecture& architecture) {
  if (architecture.sm != 90) return false;
  const auto header = read<Elf64_Ehdr>(image, 0);
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const auto section = read<Elf64_Shdr>(image, header.e_shoff + index * header.e_shentsize);
    if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
    for (std::size_t offset = 0; offset < section.sh_size; offset += sizeof(Instruction)) {
      if (read<Instruction>(image, section.sh_offset + offset).miscoded()) return true;
    }
  }
  return false;
}

}  // namespace ridgeline::compile
