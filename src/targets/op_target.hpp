// An op in the workbench. Its buffers, tilings and launches come from the op; a target adds the problem's words and
// work, its inputs and its reference.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/op.hpp"
#include "runtime/registry.hpp"

namespace ridgeline::targets {

/// Marks an optional operand as part of the problem.
template <class Element>
void give(Element*& operand) {
  runtime::Address(operand).set(&runtime::kPlaceholder);
}

/// What does not depend on the type of the call.
class AnyOpTarget : public plan::Op {
 public:
  [[nodiscard]] const runtime::AnyOp& op() const { return *op_; }
  /// Lends `use` a copy of the call whose tensors are at `addresses`.
  virtual void with_call(plan::Addresses addresses, const std::function<void(void* call)>& use) const = 0;

  [[nodiscard]] std::string name() const final { return name_; }
  [[nodiscard]] std::string problem_class() const final { return op_->class_name(unbound()); }
  [[nodiscard]] std::vector<plan::Tiling> tilings() const final { return op_->tilings(unbound()); }
  [[nodiscard]] plan::Tiling default_tiling(const arch::Card& card) const final {
    return op_->default_tiling(unbound(), card);
  }
  [[nodiscard]] std::optional<std::string> refusal(const plan::Tiling& tiling,
                                                   const arch::Architecture& architecture) const final {
    return op_->refusal(unbound(), tiling, architecture);
  }
  [[nodiscard]] plan::Plan plan(const plan::Tiling& tiling, const arch::Card& card) const final {
    return op_->plan(unbound(), tiling, card);
  }
  /// The call's tensors under their names in Python, packed.
  [[nodiscard]] std::vector<plan::Buffer> buffers() const final;
  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random"}; }
  void launch(const plan::Prepared& prepared, plan::Addresses addresses, Workspace workspace,
              Stream stream) const final;

 protected:
  AnyOpTarget(std::string name, const runtime::AnyOp& op) : name_(std::move(name)), op_(&op) {}

  /// Checks the call's shapes, and gives its tensors packed strides.
  void lay_out(void* call);
  void set_addresses(void* call, plan::Addresses addresses) const;

  /// Where a buffer is among `buffers()` and any `Addresses`.
  [[nodiscard]] std::size_t index_of(std::string_view buffer) const;
  [[nodiscard]] double buffer_bytes() const;

  // For inputs and references that are worked out on the host.

  /// Writes `value(index)` to each element.
  void upload(std::string_view buffer, plan::Addresses addresses, const std::function<double(std::size_t)>& value,
              Stream stream) const;
  [[nodiscard]] std::vector<double> download(std::string_view buffer, plan::Addresses addresses, Stream stream) const;
  void expect(std::string_view output, plan::Addresses expected, const std::vector<double>& values,
              Stream stream) const;

 private:
  [[nodiscard]] virtual const void* unbound() const = 0;
  [[nodiscard]] virtual plan::Tolerance tolerance(std::string_view output) const = 0;

  std::string name_;
  const runtime::AnyOp* op_;
  std::vector<plan::Buffer> buffers_;
};

template <class Call>
class OpTarget : public AnyOpTarget {
 public:
  void with_call(plan::Addresses addresses, const std::function<void(void*)>& use) const final {
    Call call = bind(addresses);
    use(&call);
  }

 protected:
  /// `call` has its shapes and options, and no strides. Throws an InputError if the op refuses it.
  OpTarget(std::string name, std::string_view op, Call call)
      : AnyOpTarget(std::move(name), runtime::find_op(op, typeid(Call))), call_(std::move(call)) {
    lay_out(&call_);
  }

  /// With strides, and without addresses.
  [[nodiscard]] const Call& call() const { return call_; }

  [[nodiscard]] Call bind(plan::Addresses addresses) const {
    Call call = call_;
    set_addresses(&call, addresses);
    return call;
  }

 private:
  [[nodiscard]] const void* unbound() const final { return &call_; }

  Call call_;
};

}  // namespace ridgeline::targets
