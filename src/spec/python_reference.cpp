#include "spec/python_reference.hpp"

#include <cstring>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "spec/node.hpp"
#include "spec/npy.hpp"

namespace ridgeline::spec {
namespace {

/// Floats as float64, and integers as they are.
std::string input_bytes(const plan::Buffer& buffer, const void* address, Stream stream) {
  std::string stored(plan::byte_count(buffer), '\0');
  gpu::download(stored.data(), address, stored.size(), stream);
  if (!base::is_float(buffer.type)) return stored;
  const Format format = element(buffer.type).format;
  const std::size_t bytes = base::bytes_of(buffer.type);
  std::string wide(plan::element_count(buffer) * sizeof(double), '\0');
  for (std::size_t index = 0; index * bytes < stored.size(); ++index) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &stored[index * bytes], bytes);
    const double value = decode(format, bits);
    std::memcpy(&wide[index * sizeof value], &value, sizeof value);
  }
  return wide;
}

std::string numpy_type(DataType type) {
  return base::is_float(type) ? "f8" : fmt::format("{}{}", to_string(type).front(), base::bytes_of(type));
}

nlohmann::json constants_of(const Scope& scope) {
  nlohmann::json constants = nlohmann::json::object();
  for (const auto& [name, value] : scope.constants) {
    if (value.is_word()) {
      constants[name] = value.source_text();
    } else if (value.is_integer()) {
      constants[name] = value.integer();
    } else {
      constants[name] = value.real();
    }
  }
  return constants;
}

void run_python(const nlohmann::json& job) {
  constexpr std::string_view kChoose = "set RIDGELINE_PYTHON to a Python that has NumPy, and PyTorch if it is used";
  const std::string python = base::python_program();
  base::Exit exit;
  try {
    exit = base::run_process({python, base::resource_folder() / "reference.py"}, job.dump());
  } catch (const Error& error) {
    throw InputError(fmt::format("{}; {}", error.what(), kChoose));
  }
  if (exit.succeeded()) return;
  if (exit.signal != 0) throw InputError(fmt::format("{} was ended by signal {}", python, exit.signal));
  const std::string_view said = base::trim(exit.err);
  const std::string_view cause = said.substr(said.rfind('\n') + 1);
  if (cause.starts_with("ModuleNotFoundError")) throw InputError(fmt::format("{} in {}; {}", cause, python, kChoose));
  throw InputError(cause.empty() ? fmt::format("{} exited with status {}", python, exit.status) : std::string(cause));
}

}  // namespace

void run_python_reference(const Spec& spec, const PythonReference& reference, plan::Addresses buffers, Stream stream) {
  const base::TemporaryFolder folder;
  nlohmann::json job = {{"folder", (folder / "").string()},
                        {"library", reference.library},
                        {"code", reference.code},
                        {"constants", constants_of(spec.scope)},
                        {"inputs", nlohmann::json::array()}};
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const plan::Buffer& buffer = spec.arrays[index].buffer;
    if (plan::is_output(buffer)) job["outputs"][buffer.name] = base::is_float(buffer.type);
    if (buffer.role != plan::Role::in && buffer.role != plan::Role::inout) continue;
    base::write_file_atomically(folder / buffer.name, input_bytes(buffer, buffers[index], stream));
    job["inputs"].push_back({buffer.name, numpy_type(buffer.type), buffer.shape});
  }
  const Node place{.place = reference.place};
  placed(place, "", [&] { run_python(job); });
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const plan::Buffer& buffer = spec.arrays[index].buffer;
    if (!plan::is_output(buffer)) continue;
    const std::string result = placed(place, fmt::format("its {} cannot be used: ", buffer.name), [&] {
      return parse_npy(base::read_file(folder / (buffer.name + ".npy")).value_or(""), buffer);
    });
    gpu::upload(buffers[index], result.data(), result.size(), stream);
  }
}

}  // namespace ridgeline::spec
