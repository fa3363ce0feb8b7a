#include "compile/flags.hpp"

#include <algorithm>
#include <cctype>
#include <optional>
#include <span>
#include <string_view>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

// These lists have names without their dashes, between spaces.
constexpr std::string_view kToolOptions =
    " Xptxas ptxas-options Xcompiler compiler-options Xlinker linker-options Xcudafe ";
constexpr std::string_view kNvccSwitches =
    " use_fast_math extra-device-vectorization expt-relaxed-constexpr extended-lambda expt-extended-lambda lineinfo"
    " generate-line-info G device-debug g debug restrict res-usage resource-usage m64 src-in-ptx source-in-ptx shared"
    " Wno-deprecated-gpu-targets Wno-deprecated-declarations Wreorder Wdefault-stream-launch Wmissing-launch-bounds"
    " Wext-lambda-captures-this allow-unsupported-compiler forward-unknown-to-host-compiler err-no display-error-number"
    " no-err-no no-display-error-number noeh no-exceptions nohdmoveforward no-host-device-move-forward nohdinitlist"
    " no-host-device-initializer-list ewp extensible-whole-program no-compress keep-device-functions ";
constexpr std::string_view kNvccSettings =
    " std O optimize maxrregcount ftz prec-div prec-sqrt fmad rdc relocatable-device-code default-stream diag-suppress"
    " diag-error diag-warn Werror ftemplate-depth ftemplate-backtrace-limit dopt Ofc Ofast-compile split-compile t"
    " threads cudart cudadevrt arch gpu-architecture code gpu-code gencode generate-code opt-info optimization-info jtd"
    " jump-table-density device-stack-protector static-global-template-stub device-entity-has-hidden-visibility"
    " brief-diag brief-diagnostics compress-mode ";
constexpr std::string_view kHostSettings =
    " std march mtune mcpu ffp-contract fvisibility ftemplate-depth ftemplate-backtrace-limit fconstexpr-depth"
    " fconstexpr-ops-limit fconstexpr-loop-limit fmax-errors fdiagnostics-color ";
constexpr std::string_view kPtxasFileOptions = " output-file options-file fdevice-time-trace ";
constexpr std::string_view kNvrtcFileOptions = " pch create-pch use-pch pch-dir time fdevice-time-trace ";

bool is_listed(std::string_view list, std::string_view name) {
  return !name.empty() && base::contains(list, fmt::format(" {} ", name));
}

/// "--name=value", "-name value" or "-name". A word without a dash has no name.
struct Option {
  explicit Option(std::string_view word) {
    if (!word.starts_with('-')) return;
    word.remove_prefix(word.starts_with("--") ? 2 : 1);
    name = word.substr(0, word.find_first_of("= "));
    if (name.size() < word.size()) value = base::trim(word.substr(name.size() + 1));
  }

  std::string_view name;
  std::optional<std::string_view> value;
};

/// Reads options whose value is in the same word or in the next.
class Words {
 public:
  explicit Words(std::span<const std::string> words) : rest_(words) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  std::string_view take() {
    if (rest_.empty()) return {};
    const std::string_view word = base::trim(rest_.front());
    rest_ = rest_.subspan(1);
    return word;
  }

  std::string_view take_value(const Option& option) { return option.value ? *option.value : take(); }

  /// The value of the option `word`, if it has one of `names`, or is a dash and `letter` with the value joined on.
  std::optional<std::string> take_if(std::string_view word, std::string_view names, char letter = 0) {
    if (const Option option(word); is_listed(names, option.name)) return std::string(take_value(option));
    if (word.size() > 2 && word[0] == '-' && word[1] == letter) return std::string(word.substr(2));
    return std::nullopt;
  }

 private:
  std::span<const std::string> rest_;
};

std::vector<std::string_view> parts_of(std::string_view list) {
  std::vector<std::string_view> parts;
  while (!list.empty()) {
    const std::string_view part = list.substr(0, list.find_first_of(", "));
    list.remove_prefix(std::min(part.size() + 1, list.size()));
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

bool steers_host_code(std::string_view word) {
  const Option option(word);
  if (word.starts_with("-D") || word.starts_with("-U") || word == "-pthread") return true;
  if (word.starts_with("-W")) return option.name != "Wl" && option.name != "Wa" && option.name != "Wp";
  if (option.value) return is_listed(kHostSettings, option.name);
  return word.size() > 1 && word[0] == '-' && base::contains("Ofmg", word.substr(1, 1)) &&
         !base::contains(word, "plugin");
}

bool names_no_file(std::string_view word) {
  const bool is_output = word.starts_with("-o") && !word.starts_with("-opt-");
  return !is_output && !is_listed(kPtxasFileOptions, Option(word).name) && !base::contains(word, "/") &&
         !word.starts_with('@');
}

bool is_harmless_for(std::string_view tool, std::span<const std::string_view> parts) {
  if (tool == "Xcompiler" || tool == "compiler-options") return std::ranges::all_of(parts, steers_host_code);
  if (tool == "Xptxas" || tool == "ptxas-options") return std::ranges::all_of(parts, names_no_file);
  if (tool == "Xcudafe") {
    return std::ranges::all_of(parts, [](std::string_view part) {
      return !part.starts_with('-') || part.starts_with("--diag_") || part == "--display_error_number";
    });
  }
  const bool is_rpath = !parts.empty() && Option(parts.front()).name == "rpath";
  return is_rpath && parts.size() == (Option(parts.front()).value ? 1 : 2);
}

[[noreturn]] void refuse_flag(std::string_view flag, std::string_view why) {
  std::string shown(flag);
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' '; }, '?');
  throw InputError(fmt::format("the flag '{}' is refused: {}", shown, why));
}

void check_macros(const Flags& flags) {
  for (const std::string& macro : flags.macros) {
    if (macro.find_first_of("\r\n") != std::string::npos || macro.ends_with('\\')) {
      refuse_flag(macro, "a macro is one line");
    }
  }
}

}  // namespace

Flags sort_flags(const Variant& variant) {
  const fs::path folder = variant.folder;
  Flags flags;
  for (Words words(variant.flags); !words.empty();) {
    const std::string_view word = words.take();
    const Option option(word);
    if (is_listed(kToolOptions, option.name)) {
      flags.others.push_back(fmt::format("{}={}", word.substr(0, word.find_first_of("= ")), words.take_value(option)));
    } else if (const auto include_dir = words.take_if(word, " I include-path ", 'I')) {
      flags.include_dirs.push_back(folder / *include_dir);
    } else if (const auto system_dir = words.take_if(word, " isystem system-include ")) {
      flags.system_dirs.push_back(folder / *system_dir);
    } else if (const auto library_dir = words.take_if(word, " L library-path ", 'L')) {
      flags.library_dirs.push_back(folder / *library_dir);
    } else if (const auto library = words.take_if(word, " l library ", word == "-lineinfo" ? 0 : 'l')) {
      flags.libraries.push_back(*library);
    } else if (const auto file = words.take_if(word, " include pre-include ")) {
      flags.pre_includes.push_back(*file);
    } else if (const auto defined = words.take_if(word, " D define-macro ", 'D')) {
      flags.macros.push_back("-D" + *defined);
    } else if (const auto undefined = words.take_if(word, " U undefine-macro ", 'U')) {
      flags.macros.push_back("-U" + *undefined);
    } else if (!word.empty() && !is_listed(" w disable-warnings ", option.name)) {
      flags.others.emplace_back(word);
    }
  }
  return flags;
}

std::string locate_pre_include(const Variant& variant, const std::string& name) {
  const fs::path beside = fs::path(variant.folder) / name;
  std::error_code ignored;
  return fs::is_regular_file(beside, ignored) ? fs::absolute(beside).string() : name;
}

bool is_shell_safe(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) {
    return (letter > 0 && std::isalnum(letter) != 0) || base::contains("_-+=.:/", {&letter, 1});
  });
}

std::vector<std::string> nvcc_options(const Flags& flags) {
  constexpr std::string_view kUnknown =
      "nvcc is given only options that steer the code, since others run programs or write files";
  constexpr std::string_view kActive = "nvcc would hand it to a shell; use only letters, digits and _-+=.:/,";
  check_macros(flags);
  std::vector<std::string> options;
  for (const std::string& library : flags.libraries) {
    if (library.empty() || !is_shell_safe(library)) refuse_flag("-l" + library, kActive);
    options.push_back("--library=" + library);
  }
  for (Words words(flags.others); !words.empty();) {
    const std::string_view word = words.take();
    const Option option(word);
    const bool is_level = word.size() == 3 && word.starts_with("-O") && std::isdigit(word.back()) != 0;
    if (is_level || (is_listed(kNvccSwitches, option.name) && !option.value)) {
      options.emplace_back(word);
      continue;
    }
    const bool is_for_tool = is_listed(kToolOptions, option.name);
    if (!is_for_tool && !is_listed(kNvccSettings, option.name)) refuse_flag(word, kUnknown);
    std::vector<std::string_view> parts = parts_of(words.take_value(option));
    std::erase(parts, "-w");
    if (!std::ranges::all_of(parts, is_shell_safe)) refuse_flag(word, kActive);
    if (is_for_tool && !is_harmless_for(option.name, parts)) refuse_flag(word, kUnknown);
    if (parts.empty()) continue;
    options.push_back(fmt::format("{}={}", word.substr(0, word.find_first_of("= ")), fmt::join(parts, ",")));
  }
  return options;
}

std::vector<std::string> nvrtc_options(const Flags& flags) {
  check_macros(flags);
  for (const std::string& word : flags.others) {
    const Option option(word);
    const bool is_for_tool = is_listed(kToolOptions, option.name);
    if (is_for_tool ? !is_harmless_for(option.name, parts_of(option.value.value_or("")))
                    : is_listed(kNvrtcFileOptions, option.name)) {
      refuse_flag(word, "it has the compiler read or write files of its own");
    }
  }
  return flags.others;
}

}  // namespace ridgeline::compile
