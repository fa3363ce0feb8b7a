// All ops, behind one interface. The binding, the workbench and the build know them only through it.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "arch/card.hpp"
#include "plan/plan.hpp"
#include "runtime/validator.hpp"

namespace ridgeline::runtime {

/// Gives a workspace of at least so many bytes. A call asks at most once.
using Allocator = std::function<Workspace(std::size_t)>;

/// An op whose type is forgotten. Each `call` points to a `call_type()`. `Runtime` says what the functions do.
class AnyOp {
 public:
  /// Adds the op to `ops()`.
  AnyOp();
  AnyOp(const AnyOp&) = delete;
  AnyOp& operator=(const AnyOp&) = delete;
  virtual ~AnyOp() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual const std::type_info& call_type() const = 0;
  [[nodiscard]] virtual std::vector<compile::Variant> shipped() const = 0;

  /// Lends `use` a call that has its default values. A copy of its bytes is a copy of it.
  virtual void with_new_call(const std::function<void(std::span<std::byte> call)>& use) const = 0;
  virtual void operands(void* call, Operands& visitor) const = 0;
  virtual void validate(void* call, Refuser refuser, Scope scope) const = 0;
  /// Only the op's own rules. They suffice for a call that differs from a valid one in addresses of the same alignment.
  virtual void check_rules(const void* call, Refuser refuser) const = 0;
  virtual void run(const void* call, const Allocator& allocate, Stream stream) const = 0;

  [[nodiscard]] virtual std::string class_name(const void* call) const = 0;
  [[nodiscard]] virtual std::vector<plan::Tiling> tilings(const void* call) const = 0;
  [[nodiscard]] virtual plan::Tiling default_tiling(const void* call, const arch::Card& card) const = 0;
  [[nodiscard]] virtual std::optional<std::string> refusal(const void* call, const plan::Tiling& tiling,
                                                           const arch::Architecture& architecture) const = 0;
  [[nodiscard]] virtual plan::Plan plan(const void* call, const plan::Tiling& tiling, const arch::Card& card) const = 0;
  virtual void launch(const void* call, const plan::Prepared& prepared, Workspace workspace, Stream stream) const = 0;
};

/// Every op that is linked in.
std::span<const AnyOp* const> ops();

/// Throws an Error unless an op has that name and takes that type of call.
const AnyOp& find_op(std::string_view name, const std::type_info& call_type);

}  // namespace ridgeline::runtime
