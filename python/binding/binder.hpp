// Sets a call from Python's arguments, by its list of operands.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "runtime/operands.hpp"
#include "shapes.hpp"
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

  /// `list` names the operands to this. Returns false where it declines.
  template <class List>
  bool bind(const List& list) {
    list();
    if (next_ < arguments_.size()) refuse("The call has too many arguments.");
    declines_ = declines_ || needs_gradient();
    is_binding_ = true;
    next_ = 0;
    try {
      if (!declines_) list();
    } catch (const Undescribed&) {
      declines_ = true;
    }
    return !declines_;
  }

  /// Refuses tensors that are not all on one GPU. Then has `launch` enqueue its work there, without the GIL.
  void on_device(const std::function<void(const std::function<Workspace(std::size_t)>&, Stream)>& launch);

  /// Gives each written tensor of the caller's a new version, and returns a tuple of the outputs.
  [[nodiscard]] Reference finish() const;

  void defaults_follow() override { may_be_left_out_ = true; }
  [[nodiscard]] bool is_binding() const override { return is_binding_; }
  bool tensor(const runtime::Tensor& operand) override;

 private:
  static constexpr std::size_t kMaxTensors = 24;

  struct Given {
    std::string_view name;
    PyObject* object;  ///< None for an output that is left out
    DLTensor tensor;
    runtime::Access access;
    bool is_new;
  };
  struct Undescribed : std::exception {};

  bool visit(std::string_view name, const runtime::Scalar& scalar) override;
  /// Null for one that has a default and is left out.
  PyObject* next();
  void note(const runtime::Tensor& operand, PyObject* object);
  [[nodiscard]] bool needs_gradient() const;
  void describe(std::string_view name, PyObject* object, DLTensor& tensor);
  PyObject* keep(Reference object) { return kept_.emplace_back(std::move(object)).get(); }
  const Device& device();
  [[nodiscard]] std::span<const Given> given() const { return std::span(given_).first(given_count_); }

  std::span<PyObject* const> arguments_;
  Mode mode_;
  Shapes shapes_;
  std::size_t next_ = 0;
  bool is_binding_ = false;
  bool may_be_left_out_ = false;
  bool declines_ = false;
  std::array<PyObject*, kMaxTensors> floats_{};  ///< the tensors that could require a gradient
  std::size_t float_count_ = 0;
  std::optional<Device> device_;
  std::vector<Reference> kept_;
  std::array<Given, kMaxTensors> given_;  // NOLINT(cppcoreguidelines-pro-type-member-init): only `given()` is read
  std::size_t given_count_ = 0;
};

}  // namespace ridgeline::binding
