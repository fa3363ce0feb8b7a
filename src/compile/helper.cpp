// The answer is an encoded cubin, or else the packed message and log of a CompileError.
#include "compile/helper.hpp"

#include <array>
#include <csignal>
#include <vector>

#include <fmt/format.h>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "compile/nvrtc.hpp"
#include "compile/packing.hpp"
#include "compile/toolkit.hpp"
#include "compile/tracing.hpp"

namespace ridgeline::compile {
namespace {

enum RequestField : std::size_t { kVersion, kHeader, kKernel, kSymbols, kOptions, kFirstOverlay };

std::string version() { return RIDGELINE_VERSION " " + toolkit().version; }

std::string pack_all(std::span<const std::string> texts) {
  return pack(std::vector<std::string_view>(texts.begin(), texts.end()));
}

std::optional<base::Exit> run_helper(const Variant& variant, const Overlay& overlay,
                                     std::span<const std::string> options, const base::Bounds& bounds,
                                     std::vector<std::string> settings = {}) {
  std::vector<std::string> fields{version(), variant.header, variant.kernel, pack_all(variant.symbols),
                                  pack_all(options)};
  for (const auto& [name, text] : overlay) fields.insert(fields.end(), {name, text});
  try {
    return base::run_process({base::resource_folder().parent_path().parent_path() / "bin/ridgeline-compile"},
                             pack_all(fields), bounds, {}, std::move(settings));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<std::string> trace_helper(const Variant& variant, const Overlay& overlay,
                                      std::span<const std::string> options, const base::Bounds& bounds) {
  const std::optional<base::Exit> exit = run_helper(variant, overlay, options, bounds, tracing_environment());
  if (exit && exit->signal == SIGXCPU) throw_too_long(variant, bounds.cpu_seconds);
  return exit && exit->signal == 0 ? traced_paths(exit->err) : std::vector<std::string>{};
}

std::optional<Cubin> ask_helper(const Variant& variant, const Overlay& overlay, std::span<const std::string> options,
                                const base::Bounds& bounds) {
  const std::optional<base::Exit> exit = run_helper(variant, overlay, options, bounds);
  if (!exit) return std::nullopt;
  if (exit->signal == SIGXCPU) throw_too_long(variant, bounds.cpu_seconds);
  if (exit->signal != 0) {
    const std::string message = fmt::format("the compiler died of signal {} on {}", exit->signal, variant.kernel);
    throw CompileError(message, exit->err + message);
  }
  if (const std::vector<std::string> error = unpack(exit->out); error.size() == 2) {
    throw CompileError(error.front(), error.back());
  }
  return decode_cubin(exit->out, variant.kernel);
}

std::string answer_as_helper(std::string_view request) {
  const std::vector<std::string> fields = unpack(request);
  if (fields.size() < kFirstOverlay) throw InputError("this program only serves Ridgeline itself; run `ridgeline`");
  if (fields[kVersion] != version()) throw Error("the caller has another version of Ridgeline or NVRTC");
  const Variant variant{.header = fields[kHeader], .kernel = fields[kKernel], .symbols = unpack(fields[kSymbols])};
  Overlay overlay;
  for (std::size_t name = kFirstOverlay; name + 1 < fields.size(); name += 2) overlay[fields[name]] = fields[name + 1];
  try {
    return encode_cubin(variant.kernel, run_nvrtc(variant, overlay, unpack(fields[kOptions])));
  } catch (const CompileError& error) {
    return pack(std::array<std::string_view, 2>{error.what(), error.log()});
  }
}

}  // namespace ridgeline::compile
