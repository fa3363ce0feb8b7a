#include "runtime/registry.hpp"

#include <fmt/format.h>

#include "ridgeline/error.hpp"

namespace ridgeline::runtime {
namespace {

std::vector<const AnyOp*>& registered_ops() {
  static std::vector<const AnyOp*> all;
  return all;
}

}  // namespace

AnyOp::AnyOp() { registered_ops().push_back(this); }

std::span<const AnyOp* const> ops() { return registered_ops(); }

const AnyOp& find_op(std::string_view name, const std::type_info& call_type) {
  for (const AnyOp* op : ops()) {
    if (op->name() == name && op->call_type() == call_type) return *op;
  }
  throw Error(fmt::format("no op is registered as {} for this type of call", name));
}

}  // namespace ridgeline::runtime
