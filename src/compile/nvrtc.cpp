#include "compile/nvrtc.hpp"

#include <vector>

#include <fmt/format.h>

#include "compile/compiler.hpp"
#include "compile/toolkit.hpp"

namespace ridgeline::compile {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw Error(fmt::format("NVRTC failed: {}", toolkit().get_error_string(result)));
}

class Program {
 public:
  Program(const std::string& source, const Overlay& overlay) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& [name, text] : overlay) {
      names.push_back(name.c_str());
      texts.push_back(text.c_str());
    }
    check(tools_.create_program(&program_, source.c_str(), "variant.cu", static_cast<int>(names.size()), texts.data(),
                                names.data()));
  }
  ~Program() { tools_.destroy_program(&program_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  void add_name(const std::string& expression) { check(tools_.add_name_expression(program_, expression.c_str())); }

  nvrtcResult compile(std::span<const std::string> options) {
    std::vector<const char*> pointers;
    pointers.reserve(options.size());
    for (const std::string& option : options) pointers.push_back(option.c_str());
    return tools_.compile_program(program_, static_cast<int>(pointers.size()), pointers.data());
  }

  [[nodiscard]] std::string log() const { return read_text(tools_.get_log_size, tools_.get_log); }
  [[nodiscard]] std::string ptx() const { return read_text(tools_.get_ptx_size, tools_.get_ptx); }

  [[nodiscard]] std::vector<std::byte> image() const {
    std::size_t size = 0;
    check(tools_.get_cubin_size(program_, &size));
    std::vector<std::byte> bytes(size);
    check(tools_.get_cubin(program_, reinterpret_cast<char*>(bytes.data())));
    return bytes;
  }

  [[nodiscard]] std::string mangled(const std::string& expression) const {
    const char* name = nullptr;
    check(tools_.get_lowered_name(program_, expression.c_str(), &name));
    return name;
  }

 private:
  std::string read_text(decltype(Toolkit::get_log_size) get_size, decltype(Toolkit::get_log) get_text) const {
    std::size_t size = 0;
    check(get_size(program_, &size));
    std::string text(size, '\0');
    check(get_text(program_, text.data()));
    std::erase(text, '\0');
    return text;
  }

  const Toolkit& tools_ = toolkit();
  nvrtcProgram program_ = nullptr;
};

}  // namespace

Cubin run_nvrtc(const Variant& variant, const Overlay& overlay, std::span<const std::string> options) {
  Program program(include_line(variant.header), overlay);
  program.add_name(address_of(variant));
  for (const std::string& symbol : variant.symbols) program.add_name("&" + symbol);

  const nvrtcResult result = program.compile(options);
  Cubin cubin;
  cubin.log = program.log();
  if (result != NVRTC_SUCCESS) {
    throw CompileError(fmt::format("{} does not compile: {}", variant.kernel,
                                   first_error(cubin.log).value_or(toolkit().get_error_string(result))),
                       cubin.log);
  }
  cubin.image = program.image();
  cubin.ptx = program.ptx();
  cubin.mangled_name = program.mangled(address_of(variant));
  for (const std::string& symbol : variant.symbols) cubin.mangled_symbols.push_back(program.mangled("&" + symbol));
  cubin.report = parse_report(cubin.log, cubin.mangled_name);
  return cubin;
}

}  // namespace ridgeline::compile
