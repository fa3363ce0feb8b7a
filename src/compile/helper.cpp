// Requests and replies are JSON objects, as a worker's are. They travel as CBOR, since sources and cubins are not
// UTF-8.
#include "compile/helper.hpp"

#include <csignal>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "compile/nvrtc.hpp"
#include "compile/toolkit.hpp"
#include "compile/tracing.hpp"

namespace ridgeline::compile {
namespace {

using nlohmann::json;

std::string version() { return RIDGELINE_VERSION " " + toolkit().version; }

std::string to_wire(const json& message) {
  std::string bytes;
  json::to_cbor(message, bytes);
  return bytes;
}

/// Bytes that are not CBOR give a value without members.
json from_wire(std::string_view bytes) { return json::from_cbor(bytes, /*strict=*/true, /*allow_exceptions=*/false); }

std::optional<base::Exit> run_helper(const Variant& variant, const Overlay& overlay,
                                     std::span<const std::string> options, const base::Bounds& bounds,
                                     std::vector<std::string> settings = {}) {
  const json request{{"version", version()},       {"header", variant.header}, {"kernel", variant.kernel},
                     {"symbols", variant.symbols}, {"options", options},       {"overlay", overlay}};
  try {
    return base::run_process({base::resource_folder().parent_path().parent_path() / "bin/ridgeline-compile"},
                             to_wire(request), bounds, {}, std::move(settings));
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
  const json reply = from_wire(exit->out);
  if (reply.contains("error")) throw CompileError(reply.at("error"), reply.at("log"));
  return reply.contains("result") ? decode_cubin(reply.at("result").get<std::string>(), variant.kernel) : std::nullopt;
}

std::string answer_as_helper(std::string_view input) {
  const json request = from_wire(input);
  if (!request.contains("version")) throw InputError("this program only serves Ridgeline itself; run `ridgeline`");
  if (request.at("version") != version()) throw Error("the caller has another version of Ridgeline or NVRTC");
  const Variant variant{
      .header = request.at("header"), .kernel = request.at("kernel"), .symbols = request.at("symbols")};
  try {
    const Cubin cubin =
        run_nvrtc(variant, request.at("overlay"), request.at("options").get<std::vector<std::string>>());
    return to_wire({{"result", encode_cubin(variant.kernel, cubin)}});
  } catch (const CompileError& error) {
    return to_wire({{"error", error.what()}, {"log", error.log()}});
  }
}

}  // namespace ridgeline::compile
