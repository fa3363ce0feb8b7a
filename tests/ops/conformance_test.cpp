// What every op must refuse. A new op is tested here once its target has small problems.
#include "support/conformance.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <set>

#include "base/data_type.hpp"
#include "compile/compiler.hpp"
#include "support/cards.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::testing {
namespace {

/// Returns whether it could spoil the tensor.
using Spoil = std::function<bool(const runtime::Tensor&)>;

/// Spoils the tensor at one place in the list, if it is given and not empty.
class Spoiler final : public runtime::Operands {
 public:
  Spoiler(int place, Spoil spoil) : Operands(runtime::Refuser::for_python()), left_(place), spoil_(std::move(spoil)) {}

  bool tensor(const runtime::Tensor& tensor) override {
    const auto is_empty = [](const runtime::Axis& axis) { return axis.extent.value() == 0; };
    if (left_-- == 0 && !tensor.is_left_out() && std::ranges::none_of(tensor.axes, is_empty) && spoil_(tensor)) {
      spoilt_ = tensor.name.python;
    }
    return false;
  }

  [[nodiscard]] bool is_past_the_end() const { return left_ >= 0; }
  [[nodiscard]] const std::string& spoilt() const { return spoilt_; }

 private:
  int left_;
  Spoil spoil_;
  std::string spoilt_;
};

std::vector<void*> distant_addresses(const plan::Op& op) {
  std::vector<void*> addresses(op.buffers().size());
  std::uintptr_t next = 0;
  for (void*& address : addresses) address = std::bit_cast<void*>(next += std::uintptr_t{1} << 30U);
  return addresses;
}

std::string refusal_of(const targets::AnyOpTarget& target, void* call) {
  return thrown_message([&] { target.op().validate(call, runtime::Refuser::for_python(), runtime::Scope::addresses); });
}

bool has_no_work(const plan::Op& op) { return op.work().flops == 0; }

void expect_each_tensor_refused(const Spoil& spoil, const std::string& reason) {
  std::set<std::string> refusing;
  for (const auto& target : small_problems()) {
    for (int place = 0, done = has_no_work(*target) ? 1 : 0; done == 0; ++place) {
      target->with_call(distant_addresses(*target), [&](void* call) {
        Spoiler spoiler(place, spoil);
        target->op().operands(call, spoiler);
        done = spoiler.is_past_the_end() ? 1 : 0;
        if (spoiler.spoilt().empty()) return;
        refusing.insert(target->name());
        EXPECT_THAT(refusal_of(*target, call),
                    ::testing::AllOf(::testing::StartsWith(spoiler.spoilt() + " "), ::testing::HasSubstr(reason)))
            << target->name() << ", " << target->describe();
      });
    }
  }
  EXPECT_EQ(refusing.size(), targets::built_in_targets().size());
}

TEST(Conformance, SmallProblemsAreValidAndHaveADefaultAmongTheirTilings) {
  for (const auto& target : small_problems()) {
    SCOPED_TRACE(target->name() + ", " + target->describe());
    target->with_call(distant_addresses(*target),
                      [&](void* call) { EXPECT_EQ(refusal_of(*target, call), "nothing was thrown"); });
    const plan::Tiling tiling = target->default_tiling(h100());
    EXPECT_THAT(target->tilings(), ::testing::Contains(tiling));
    EXPECT_EQ(target->refusal(tiling, *h100().architecture), std::nullopt);
  }
}

TEST(Conformance, ADefaultIsValidOnAnyHopperOrSliceOfOne) {
  for (const auto& target : small_problems()) {
    for (const int sm_count : {16, 32, 60, 78, 114, 132}) {
      for (const int memory_bus_bits : {640, 2560, 5120, 8192}) {
        const arch::Card card = arch::identify_card({.name = "Unlisted",
                                                     .architecture = h100().architecture,
                                                     .sm_count = sm_count,
                                                     .l2_bytes = h100().l2_bytes,
                                                     .clock_khz = 1'755'000,
                                                     .memory_clock_khz = 1'593'000,
                                                     .memory_bus_bits = memory_bus_bits});
        EXPECT_EQ(target->refusal(target->default_tiling(card), *card.architecture), std::nullopt)
            << target->describe() << " on " << sm_count << " SMs and " << memory_bus_bits << " bits";
      }
    }
  }
}

TEST(Conformance, AnOlderCardIsRefusedOrServed) {
  const arch::Card& older = arch::find_card("a100");
  for (const auto& target : small_problems()) {
    const plan::Tiling tiling = target->default_tiling(h100());
    if (target->refusal(tiling, *older.architecture)) continue;
    for (const plan::Launch& launch : target->plan(tiling, older).launches) {
      EXPECT_NO_THROW(compile::obtain(launch.variant, *older.architecture)) << target->name();
    }
  }
}

TEST(Conformance, ANullTensorIsRefused) {
  const auto spoil = [](const runtime::Tensor& tensor) {
    if (!tensor.is(runtime::kOptional)) tensor.address.set(nullptr);
    return !tensor.is(runtime::kOptional);
  };
  expect_each_tensor_refused(spoil, "is null");
}

TEST(Conformance, AMisalignedTensorIsRefused) {
  const auto spoil = [](const runtime::Tensor& tensor) {
    const int alignment = tensor.is(runtime::kVectors) ? runtime::kVectorBytes : base::bytes_of(tensor.types.value());
    tensor.address.set(std::bit_cast<void*>(std::bit_cast<std::uintptr_t>(tensor.address.get()) + alignment / 2));
    return alignment > 1;
  };
  expect_each_tensor_refused(spoil, "must be aligned");
}

TEST(Conformance, AnOutputWhoseRowsOverlapIsRefused) {
  const auto spoil = [](const runtime::Tensor& tensor) {
    const auto axis = std::ranges::find_if(
        tensor.axes, [](const runtime::Axis& each) { return each.stride != nullptr && each.extent.value() > 1; });
    if (tensor.access == runtime::Access::read || axis == tensor.axes.end()) return false;
    *axis->stride = 0;
    return true;
  };
  expect_each_tensor_refused(spoil, "overlap");
}

TEST(Conformance, AnEmptyCallNeedsNoMemoryAndNoDevice) {
  int empty_calls = 0;
  for (const auto& target : small_problems()) {
    if (!has_no_work(*target)) continue;
    ++empty_calls;
    target->with_call(std::vector<void*>(target->buffers().size()), [&](void* call) {
      EXPECT_EQ(refusal_of(*target, call), "nothing was thrown");
      EXPECT_NO_THROW(target->op().run(call, nullptr, nullptr)) << target->name();
    });
  }
  EXPECT_GT(empty_calls, 0);
}

}  // namespace
}  // namespace ridgeline::testing
