#include "emulator/driver/library.hpp"

#include <elf.h>

#include <algorithm>
#include <span>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/elf.hpp"

namespace ridgeline::emulator {
namespace {

/// Uncompressed. A fatbin has a header of 16 bytes, and each entry starts with a kind, a header's size and a size.
std::string_view fatbin_entry(const char* fatbin, u16 kind) {
  const char* const end = fatbin + 16 + load<u64>(fatbin + 8);
  for (const char* entry = fatbin + 16; entry < end;) {
    const std::string_view contents(entry + load<u32>(entry + 4), load<u64>(entry + 8));
    if (load<u16>(entry) == kind) return contents;
    entry = contents.end();
  }
  fault("the emulator loads a fatbin only if it has both PTX and a cubin");
}

}  // namespace

Library::Library(const void* image) : ptx_(static_cast<const char*>(image)) {
  constexpr u16 kPtx = 1;
  constexpr u16 kCubin = 2;
  if (ptx_.starts_with("\x50\xed\x55\xba")) {
    cubin_ = fatbin_entry(static_cast<const char*>(image), kCubin);
    const std::string_view padded = fatbin_entry(static_cast<const char*>(image), kPtx);
    ptx_ = padded.substr(0, padded.find('\0'));
  } else if (ptx_.starts_with(ELFMAG)) {
    cubin_ = compile::cubin_at(image);
    file_ = base::environment("RIDGELINE_PTX") + "/" + base::digest(cubin_) + ".ptx";
    ptx_ = base::read_file(file_).value_or("");
    if (ptx_.empty()) fault("%s, the cubin's PTX, is missing; set RIDGELINE_PTX to a folder", file_.c_str());
  } else if (!ptx_.starts_with(".version")) {
    fault("the emulator loads only cubins, fatbins, and PTX that starts with .version");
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
  kernel.symbol = name;
  kernel.registers = cubin_.empty() ? kRegistersOfPtx
                                    : compile::read_kernel(cubin_, name, arch::find_architecture(90)).report.registers;
  kernel.program.title = base::function_name(name);
  kernel.program.ptx_file = file_;
  decode_kernel(syntax_, globals_, found->second, kernel.program);
  kernel.most_dynamic_shared_bytes = kDefaultSharedBytes - kernel.program.static_shared_bytes;
  return &kernel;
}

}  // namespace ridgeline::emulator
