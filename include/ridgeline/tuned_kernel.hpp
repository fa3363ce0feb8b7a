// Launches a user's kernel from its spec, with the tiling that `ridgeline tune` found.
//
//   const ridgeline::TunedKernel transpose("transpose.toml", "rows=1024,cols=512");
//   transpose.launch({{"a", a}, {"b", b}}, stream);
#pragma once

#include <map>
#include <memory>
#include <string>

#include "ridgeline/types.hpp"

namespace ridgeline {

class TunedKernel {
 public:
  /// Reads the spec, with `settings` as `--set` takes them, and loads its kernels on the current device. They are
  /// compiled unless the cache has them. Throws an InputError for a bad spec, or a NoDeviceError if the GPU cannot run
  /// it.
  explicit TunedKernel(const std::string& spec_path, const std::string& settings = "");

  /// False if there is no winner for this card, problem and source, in which case the default tiling is used.
  [[nodiscard]] bool is_tuned() const;
  /// "TILE=32,ROWS=8"
  [[nodiscard]] std::string tiling() const;

  /// Enqueues the spec's launches on the device that was current when it was loaded. `buffers` has the device address
  /// of each of the spec's buffers, by name. Never waits for the stream, so it can be captured in a graph.
  void launch(const std::map<std::string, void*>& buffers, Stream stream) const;

 private:
  struct Loaded;
  std::shared_ptr<const Loaded> loaded_;
};

}  // namespace ridgeline
