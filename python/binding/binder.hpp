// Sets a call from Python's arguments, by its list of operands.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bound_calls.hpp"
#include "runtime/registry.hpp"
#include "shapes.hpp"
#include "signature.hpp"
#include "torch.hpp"

namespace ridgeline::binding {

class Binder final : public runtime::Operands {
 public:
  enum class Mode : std::uint8_t {
    short_cut,  ///< declines what must go through PyTorch's dispatcher: subclasses, meta tensors, and gradients
    direct,     ///< takes every tensor that has memory
    on_host,    ///< takes tensors on the CPU
  };

  Binder(std::span<PyObject* const> arguments, Mode mode)
      : Operands(runtime::Refuser::for_python()), arguments_(arguments), mode_(mode), shapes_(refuse) {}

  /// `list` names the operands to this. It never sees a tensor's true address, so it cannot keep a copy
  /// of one. Returns false where it declines.
  template <class List>
  bool bind(const List& list) {
    list();
    if (next_ < arguments_.size()) refuse("The call has too many arguments.");
    declines_ = declines_ || needs_gradient(floats());
    is_binding_ = true;
    next_ = 0;
    try {
      if (!declines_) list();
    } catch (const Undescribed&) {
      declines_ = true;
    }
    if (!declines_) set_addresses();
    return !declines_;
  }

  /// Binds and validates a call of `op`, or takes that work from an earlier call with its signature.
  bool bind_op(const runtime::AnyOp& op, std::span<std::byte> call);

  /// Refuses tensors that are not all on one GPU. Then has `launch` enqueue its work there, without the GIL.
  void on_device(const std::function<void(const std::function<Workspace(std::size_t)>&, Stream)>& launch);

  /// Gives each written tensor of the caller's a new version, and returns a tuple of the outputs.
  [[nodiscard]] Reference finish() const;

  void defaults_follow() override { may_be_left_out_ = true; }
  [[nodiscard]] bool is_binding() const override { return is_binding_; }
  bool tensor(const runtime::Tensor& operand) override;

 private:
  static constexpr std::size_t kMaxTensors = 24;

  struct Given : Slot {
    PyObject* object;  ///< None for an output that is left out
    void* member;      ///< takes its address
    DLTensor tensor;
  };
  struct Undescribed : std::exception {};

  bool visit(std::string_view name, const runtime::Scalar& scalar) override;
  /// Null for one that has a default and is left out.
  PyObject* next();
  void note(const runtime::Tensor& operand, PyObject* object);
  [[nodiscard]] bool needs_gradient(std::span<const std::size_t> floats) const;
  void set_addresses() const;
  void restore(const BoundCall& earlier, std::span<std::byte> call);
  void remember(std::span<const std::byte> call);
  void describe(std::string_view name, PyObject* object, DLTensor& tensor);
  PyObject* keep(Reference object) { return kept_.emplace_back(std::move(object)).get(); }
  const Device& device();
  [[nodiscard]] std::span<const Given> given() const { return std::span(given_).first(given_count_); }
  [[nodiscard]] std::span<const std::size_t> floats() const { return std::span(floats_).first(float_count_); }

  std::span<PyObject* const> arguments_;
  Mode mode_;
  Shapes shapes_;
  std::size_t next_ = 0;
  bool is_binding_ = false;
  bool may_be_left_out_ = false;
  bool declines_ = false;
  bool is_repeatable_ = true;               ///< Its signature says all that it depends on.
  const Signature* signature_ = nullptr;    ///< while an op is bound, if it has a key
  std::shared_ptr<const BoundCall> bound_;  ///< keeps the call's strings, once they have left `texts_`
  std::list<std::string> texts_;
  std::array<std::size_t, kMaxTensors> floats_;  // NOLINT(cppcoreguidelines-pro-type-member-init): as `given_`
  std::size_t float_count_ = 0;
  std::optional<Device> device_;
  std::vector<Reference> kept_;
  std::array<Given, kMaxTensors> given_;  // NOLINT(cppcoreguidelines-pro-type-member-init): only `given()` is read
  std::size_t given_count_ = 0;
};

}  // namespace ridgeline::binding
