// The rules that every op's operands follow.
#pragma once

#include <cstdint>

#include "runtime/operands.hpp"

namespace ridgeline::runtime {

/// How much of a call is looked at. Each includes those before it.
enum class Scope : std::uint8_t { shapes, strides, addresses };

/// Refuses a wrong type or choice, a negative extent, a null or misaligned address, a misaligned stride, and an output
/// whose elements overlap. An empty tensor may have any address and strides, and an axis of one entry any stride.
class Validator final : public Operands {
 public:
  Validator(Refuser refuser, Scope scope) : Operands(refuser), scope_(scope) {}

  bool tensor(const Tensor& tensor) override;

 private:
  bool visit(std::string_view name, const Scalar& scalar) override;
  void check_strides(const Tensor& tensor, int element_bytes) const;
  void check_apart(const Tensor& tensor) const;
  void check_address(const Tensor& tensor, int alignment) const;

  Scope scope_;
};

}  // namespace ridgeline::runtime
