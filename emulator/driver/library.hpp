// A loaded cubin: the PTX that it was assembled from, and what only the assembler knows.
#pragma once

#include <map>
#include <string>

#include "emulator/isa/decoder.hpp"

namespace ridgeline::emulator {

struct Kernel {
  const Function* function = nullptr;
  std::string symbol;
  Program program;
  u32 registers = 0;
  u32 most_dynamic_shared_bytes = 0;
  bool allows_large_clusters = false;
};

class Library {
 public:
  /// `image` is PTX, a fatbin with both, or a cubin, whose PTX is found in $RIDGELINE_PTX by its digest.
  explicit Library(const void* image);
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  /// Null if there is none.
  Kernel* kernel(const std::string& name);
  /// The address and size of a variable in global or constant memory; null if there is none.
  [[nodiscard]] std::pair<std::byte*, u64> variable(std::string_view name) const;

 private:
  void initialise(const Variable& variable) const;

  std::string file_;
  std::string cubin_;  ///< empty if PTX was loaded
  std::string ptx_;
  Syntax syntax_;
  Globals globals_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace ridgeline::emulator
