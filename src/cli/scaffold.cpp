#include "cli/scaffold.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "cli/output_file.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kKernel = R"(// out = scale * x + y. A block takes THREADS * ITEMS consecutive elements.
template <int THREADS, int ITEMS>
__global__ void scale_add(const float* __restrict__ x, const float* __restrict__ y, float* __restrict__ out,
                          float scale, long long n) {
  const long long first = static_cast<long long>(blockIdx.x) * THREADS * ITEMS + threadIdx.x;
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const long long i = first + item * THREADS;
    if (i < n) out[i] = scale * x[i] + y[i];
  }
}

// The reference: keep it simple enough to be plainly right.
__global__ void scale_add_plain(const float* x, const float* y, float* out, float scale, long long n) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = scale * x[i] + y[i];
}
)";

constexpr std::string_view kSpecAfterSource = R"toml(
require = ["THREADS * ITEMS <= 2048"]

[problem]  # change these with --set n=1000
n = 4_194_304
scale = 0.5

[tiling]
THREADS = [128, 256, 512]
ITEMS = [1, 2, 4, 8]

[buffers]
x = { type = "f32", shape = ["n"], role = "in", fill = "normal" }
y = { type = "f32", shape = ["n"], role = "in", fill = "uniform(-1, 1)" }
out = { type = "f32", shape = ["n"], role = "out" }

[[launch]]
kernel = "scale_add<THREADS, ITEMS>"
grid = ["ceil_div(n, THREADS * ITEMS)"]
block = ["THREADS"]
args = ["x", "y", "out", "f32(scale)", "i64(n)"]

[[reference]]
kernel = "scale_add_plain"
grid = ["ceil_div(n, 256)"]
block = [256]
args = ["x", "y", "out", "f32(scale)", "i64(n)"]

[work]
flops = "2 * n"
)toml";

fs::path stem_of(const std::string& name) {
  fs::path stem = name;
  if (stem.extension() == ".toml" || stem.extension() == ".cu" || stem.extension() == ".py") stem.replace_extension();
  const std::string file = stem.filename();
  const auto is_awkward = [](unsigned char letter) {
    return std::iscntrl(letter) != 0 || letter == '"' || letter == '\\' || letter == '>';
  };
  if (file.empty() || file.starts_with('.') || std::ranges::any_of(file, is_awkward)) {
    throw InputError(fmt::format("NAME is {}; give a file name such as my_kernel.",
                                 name.empty() ? "missing" : base::in_quotes(name)));
  }
  return stem;
}

/// Each is a path and its text.
void write_new_files(const std::vector<std::pair<std::string, std::string>>& files) {
  std::vector<OutputFile> outputs;
  for (const auto& [path, text] : files) {
    std::error_code ignored;
    if (fs::exists(fs::symlink_status(path, ignored)))
      throw InputError(base::in_quotes(path) + " exists already; choose another name.");
    try {
      outputs.emplace_back(path);
    } catch (const InputError& error) {
      throw InputError(fmt::format("cannot write {}: {}.", base::in_quotes(path), error.what()));
    }
  }
  for (std::size_t index = 0; index < files.size(); ++index) {
    const fs::path& target = outputs[index].target();
    try {
      outputs[index].write(files[index].second, OutputFile::Mode::replace, [&target] {
        if (!fs::is_empty(target)) throw Error("another program has just made it");
      });
    } catch (const Error& error) {
      throw Error(fmt::format("cannot write {}: {}.", base::in_quotes(files[index].first), error.what()));
    }
  }
}

}  // namespace

std::string write_scaffold(const std::string& name, const std::string& language) {
  enum class Language : std::uint8_t { cuda, triton, cutile, cute };
  constexpr auto kLanguages = std::to_array<std::string_view>({"cuda", "triton", "cutile", "cute"});
  const fs::path stem = stem_of(name);
  if (base::parse_name<Language>("--language", language, kLanguages) != Language::cuda) {
    std::string file = stem.string() + ".py";
    write_new_files({{file, base::read_text_file(base::resource_folder() / "starts" / (language + "_start.py"), 1)}});
    return file;
  }
  std::string spec = stem.string() + ".toml";
  write_new_files(
      {{stem.string() + ".cu", std::string(kKernel)},
       {spec, fmt::format("format = 1\nsource = \"{}.cu\"{}", stem.filename().string(), kSpecAfterSource)}});
  return spec;
}

std::string write_skeleton(const std::string& name, const spec::Origin& origin) {
  const spec::Signature chosen = spec::choose_function(origin);
  std::string path = stem_of(name.empty() ? chosen.name.substr(chosen.name.rfind(':') + 1) : name).string() + ".toml";
  write_new_files({{path, spec::skeleton(origin, chosen, fs::absolute(path).parent_path())}});
  return path;
}

}  // namespace ridgeline::cli
