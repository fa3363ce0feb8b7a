#include "compile/tracing.hpp"

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/trace_format.hpp"

namespace ridgeline::compile {

// The library is found by its name, because LD_PRELOAD cannot hold a path with a space.
std::vector<std::string> tracing_environment() {
  const std::string others = base::environment("LD_LIBRARY_PATH");
  return {"LD_PRELOAD=libridgeline-trace.so",
          "LD_LIBRARY_PATH=" + base::resource_folder().string() + (others.empty() ? "" : ":" + others)};
}

std::vector<std::string> traced_paths(std::string_view standard_error) {
  std::vector<std::string> paths;
  bool is_witnessed = false;
  for (base::take_until(standard_error, kTraceMark); !standard_error.empty();
       base::take_until(standard_error, kTraceMark)) {
    const std::string_view path = base::take_until(standard_error, '\0');
    if (path.ends_with("/ridgeline-was-traced")) {
      is_witnessed = true;
    } else if (!path.starts_with("/proc/") && !path.starts_with("/sys/") && !path.starts_with("/dev/tty")) {
      paths.emplace_back(path);
    }
  }
  if (!is_witnessed) paths.clear();
  return paths;
}

}  // namespace ridgeline::compile
