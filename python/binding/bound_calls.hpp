// Calls that have been bound and validated, by their signatures. A model makes the same few in every layer, and a call
// that is found here needs only its addresses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/operands.hpp"

namespace ridgeline::binding {

/// A tensor that a call was given or has made, or an output that it leaves out.
struct Slot {
  enum class Source : std::uint8_t { given, made, left_out };

  std::string_view name;
  runtime::Access access;
  Source source;
  DataType type;
  std::size_t argument;
  std::size_t offset;  ///< of its address, in the op's struct
};

struct BoundCall {
  std::string key;
  std::vector<std::byte> call;
  std::list<std::string> texts;  ///< what the call's strings refer to
  std::vector<Slot> slots;
  std::vector<std::vector<std::int64_t>> shapes;  ///< of the tensors that are made
  std::vector<std::size_t> floats;                ///< the arguments that could require a gradient
};

/// Each thread has its own. Null if there is none.
std::shared_ptr<const BoundCall> find_bound_call(std::string_view key);
void keep_bound_call(const std::shared_ptr<const BoundCall>& call);

}  // namespace ridgeline::binding
