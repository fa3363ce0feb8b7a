// What runs an op. An op is a struct of static members:
//
//   Call, kName                       the struct that describes one call, and the operator's name
//   operands(call, visitor)           the list of operands.hpp
//   check(call, refuse)               the rules between shapes and options
//   check_tensors(call, refuse)       optional: the rules that need addresses
//   is_empty(call)                    whether there is nothing to do
//   plan(call, tiling, card)          the launches of a tiling that is not refused
//   launch(call, ready, allocate, stream)
//   shipped()                         the variants that the build compiles
//
// An op with one kernel derives the rest from `OneKernel`. One with tilings has:
//
//   class_of(call), class_name(call)  Calls of one class share a tiling. One is an ordered key, and one is text.
//   kStoredAs                         the target under which `ridgeline tune` stores winners
//   tilings(call), default_tiling(call, card), refusal(call, tiling, architecture)
//   ready(call, prepared)             what `launch` needs of a loaded plan, for any call of the class
#pragma once

#include "plan/store.hpp"
#include "runtime/loading.hpp"
#include "runtime/ranges.hpp"
#include "runtime/registry.hpp"

namespace ridgeline::runtime {

template <arch::Feature... kNeeded>
struct OneKernel {
  static constexpr std::string_view kStoredAs{};

  static int class_of(const auto& /*call*/) { return 0; }
  static std::string class_name(const auto& /*call*/) { return {}; }
  static std::vector<plan::Tiling> tilings(const auto& /*call*/) { return {plan::Tiling{}}; }
  static plan::Tiling default_tiling(const auto& /*call*/, const arch::Card& /*card*/) { return {}; }
  static Refusal refusal(const auto& /*call*/, const plan::Tiling& tiling, const arch::Architecture& architecture) {
    const Refusal why = arch::feature_refusal(architecture, {kNeeded...});
    return why ? why : range_refusal({}, tiling);
  }
  static gpu::Kernel ready(const auto& /*call*/, const plan::Prepared& prepared) { return prepared.kernels.front(); }
};

/// A static object of this type registers the op.
template <class Op>
class Runtime final : public AnyOp {
 public:
  using Call = typename Op::Call;

  /// Throws an InputError that names the argument. Of an empty call, only the shapes are looked at.
  static void check(Call& call, Scope scope = Scope::addresses, Refuser refuser = Refuser::for_cpp(Op::kName)) {
    Op::check(call, refuser);
    if (Op::is_empty(call)) scope = Scope::shapes;
    Validator validator(refuser, scope);
    Op::operands(call, validator);
    if (scope == Scope::addresses) check_tensors(call, refuser);
  }

  /// The loaded kernels of the call's class on the current device, with its tuned tiling or else its default.
  static const auto& ready_for(const Call& call) {
    return once_per_device(Op::class_of(call), [&](const arch::Card& card) {
      const std::string name = Op::class_name(call);
      const plan::Tiling tiling = choose_tiling(
          Op::kName, card, name.empty() ? std::nullopt : plan::tuned_tiling(card, Op::kStoredAs, name),
          [&] { return Op::default_tiling(call, card); },
          [&](const plan::Tiling& each) { return Op::refusal(call, each, *card.architecture); });
      return Op::ready(call, plan::prepare(Op::plan(call, tiling, card)));
    });
  }

  /// What a public function does: checks the call, and enqueues it.
  static void enqueue(Call call, Workspace workspace, Stream stream) {
    check(call);
    const Lender lender(Op::kName, workspace);
    if (!Op::is_empty(call)) Op::launch(call, ready_for(call), std::cref(lender), stream);
  }

  /// Enqueues a valid call with any plan of its class.
  static void enqueue(const Call& call, const plan::Prepared& prepared, Workspace workspace, Stream stream) {
    const Lender lender(Op::kName, workspace);
    if (!Op::is_empty(call)) Op::launch(call, Op::ready(call, prepared), std::cref(lender), stream);
  }

 private:
  static const Call& typed(const void* call) { return *static_cast<const Call*>(call); }

  [[nodiscard]] std::string_view name() const override { return Op::kName; }
  [[nodiscard]] const std::type_info& call_type() const override { return typeid(Call); }
  [[nodiscard]] std::vector<compile::Variant> shipped() const override { return Op::shipped(); }

  static void check_tensors(const Call& call, const Refuser& refuser) {
    if constexpr (requires { Op::check_tensors(call, refuser); }) Op::check_tensors(call, refuser);
  }

  void with_new_call(const std::function<void(std::span<std::byte>)>& use) const override {
    static_assert(std::is_trivially_copyable_v<Call>);
    Call call{};
    use(std::as_writable_bytes(std::span(&call, 1)));
  }
  void operands(void* call, Operands& visitor) const override { Op::operands(*static_cast<Call*>(call), visitor); }
  void validate(void* call, Refuser refuser, Scope scope) const override {
    check(*static_cast<Call*>(call), scope, refuser);
  }
  void check_rules(const void* call, Refuser refuser) const override {
    Op::check(typed(call), refuser);
    if (!Op::is_empty(typed(call))) check_tensors(typed(call), refuser);
  }
  void run(const void* call, const Allocator& allocate, Stream stream) const override {
    if (!Op::is_empty(typed(call))) Op::launch(typed(call), ready_for(typed(call)), allocate, stream);
  }

  [[nodiscard]] std::string class_name(const void* call) const override { return Op::class_name(typed(call)); }
  [[nodiscard]] std::vector<plan::Tiling> tilings(const void* call) const override { return Op::tilings(typed(call)); }
  [[nodiscard]] plan::Tiling default_tiling(const void* call, const arch::Card& card) const override {
    return Op::default_tiling(typed(call), card);
  }
  [[nodiscard]] Refusal refusal(const void* call, const plan::Tiling& tiling,
                                const arch::Architecture& architecture) const override {
    return Op::refusal(typed(call), tiling, architecture);
  }
  [[nodiscard]] plan::Plan plan(const void* call, const plan::Tiling& tiling, const arch::Card& card) const override {
    return Op::plan(typed(call), tiling, card);
  }
  void launch(const void* call, const plan::Prepared& prepared, Workspace workspace, Stream stream) const override {
    enqueue(typed(call), prepared, workspace, stream);
  }
};

}  // namespace ridgeline::runtime
