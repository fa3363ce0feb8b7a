#include "emulator/driver/library.hpp"

#include <cxxabi.h>
#include <elf.h>

#include <algorithm>
#include <span>

#include "base/files.hpp"

namespace ridgeline::emulator {
namespace {

class Elf {
 public:
  explicit Elf(const void* image) : bytes_(static_cast<const char*>(image)), header_(load<Elf64_Ehdr>(image)) {}

  // The tables of sections and of segments come last.
  [[nodiscard]] std::string_view image() const {
    return {bytes_, std::max(header_.e_shoff + u64{header_.e_shnum} * header_.e_shentsize,
                             header_.e_phoff + u64{header_.e_phnum} * header_.e_phentsize)};
  }

  // .nv.info is a list of records: a format, an attribute, and 16 bits that are a value or the size of what follows.
  [[nodiscard]] std::map<std::string, u32> registers() const {
    constexpr char kSized = 4;
    constexpr char kRegisterCount = 0x2f;
    const Elf64_Shdr info = section(".nv.info");
    const Elf64_Shdr symbols = section(".symtab");
    std::map<std::string, u32> counts;
    for (u64 at = info.sh_offset; at < info.sh_offset + info.sh_size;) {
      const char* const record = bytes_ + at;
      at += 4 + (record[0] == kSized ? load<u16>(record + 2) : 0);
      if (record[1] != kRegisterCount) continue;
      const auto symbol = load<Elf64_Sym>(bytes_ + symbols.sh_offset + load<u32>(record + 4) * sizeof(Elf64_Sym));
      counts[bytes_ + section(symbols.sh_link).sh_offset + symbol.st_name] = load<u32>(record + 8);
    }
    return counts;
  }

 private:
  [[nodiscard]] Elf64_Shdr section(u32 index) const {
    return load<Elf64_Shdr>(bytes_ + header_.e_shoff + u64{index} * header_.e_shentsize);
  }

  [[nodiscard]] Elf64_Shdr section(std::string_view name) const {
    for (u32 index = 0; index < header_.e_shnum; ++index) {
      if (name == bytes_ + section(header_.e_shstrndx).sh_offset + section(index).sh_name) return section(index);
    }
    return {};
  }

  const char* bytes_;
  Elf64_Ehdr header_;
};

/// Without its parameters.
std::string demangled(const std::string& name) {
  const std::unique_ptr<char, decltype(&std::free)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                          std::free);
  if (plain == nullptr || !name.starts_with("_Z")) return name;
  std::string_view words = plain.get();
  if (words.starts_with("void ")) words.remove_prefix(std::string_view("void ").size());
  return std::string(words.substr(0, words.rfind('(')));
}

}  // namespace

Library::Library(const void* image) : ptx_(static_cast<const char*>(image)) {
  if (ptx_.starts_with(ELFMAG)) {
    file_ = base::environment("RIDGELINE_PTX") + "/" + base::digest(Elf(image).image()) + ".ptx";
    ptx_ = base::read_file(file_).value_or("");
    registers_ = Elf(image).registers();
    if (ptx_.empty()) fault("%s, the cubin's PTX, is missing; set RIDGELINE_PTX to a folder", file_.c_str());
  } else if (!ptx_.starts_with(".version")) {
    fault("the emulator loads only cubins, and PTX that starts with .version");
  }
  syntax_ = parse_ptx(ptx_);
  for (const auto& [name, variable] : syntax_.variables) {
    if (variable.space == Space::shared) continue;
    globals_[name] = allocate(std::max<u64>(variable.bytes(), 1), variable.space == Space::constant);
  }
  for (const auto& [name, address] : globals_) initialise(syntax_.variables.at(name));
}

Library::~Library() {
  for (const auto& [name, address] : globals_) release(address);
  for (const auto& [name, kernel] : kernels_) release(kernel.program.parameter_memory);
}

void Library::initialise(const Variable& variable) const {
  std::byte* to = globals_.at(variable.name);
  std::memset(to, 0, variable.bytes());
  if (variable.initial.size() > variable.count) Decoder::unsupported("an array whose initialiser gives its size");
  for (const Term& term : variable.initial) {
    const u64 value = term.value + std::bit_cast<u64>(this->variable(term.name).first);
    std::memcpy(to, &value, variable.element_bytes);
    to += variable.element_bytes;
  }
}

std::pair<std::byte*, u64> Library::variable(std::string_view name) const {
  if (!globals_.contains(name)) return {};
  return {globals_.at(name), syntax_.variables.at(name).bytes()};
}

Kernel* Library::kernel(const std::string& name) {
  constexpr u32 kDefaultSharedBytes = 48 << 10;
  constexpr u32 kRegistersOfPtx = 32;  // No assembler has counted them.
  const auto found = syntax_.functions.find(name);
  if (found == syntax_.functions.end() || !found->second.is_entry) return nullptr;
  Kernel& kernel = kernels_[name];
  if (kernel.function != nullptr) return &kernel;
  kernel.function = &found->second;
  kernel.registers = registers_.contains(name) ? registers_.at(name) : kRegistersOfPtx;
  kernel.program.title = demangled(name);
  kernel.program.ptx_file = file_;
  decode_kernel(syntax_, globals_, found->second, kernel.program);
  kernel.most_dynamic_shared_bytes = kDefaultSharedBytes - kernel.program.static_shared_bytes;
  return &kernel;
}

}  // namespace ridgeline::emulator
