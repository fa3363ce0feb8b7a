#include "spec/spec_op.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include <fmt/format.h>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "gpu/device.hpp"
#include "spec/launching.hpp"
#include "spec/python_reference.hpp"
#include "spec/steps.hpp"
#include "spec/tilings.hpp"

namespace ridgeline::spec {
namespace {

/// The check works in float64, which cannot tell all 64-bit integers apart, so it is shown their halves.
plan::Buffer as_checked(plan::Buffer buffer) {
  const Format format = element(buffer.type).format;
  const plan::Tolerance& bounds = buffer.tolerance;
  const bool exact = bounds.absolute + bounds.relative + bounds.of_rms + bounds.relative_l2 + bounds.summed == 0;
  if (plan::is_output(buffer) && exact && format.is_integer() && format.bytes() == sizeof(std::uint64_t)) {
    buffer.type = DataType::uint32;
    buffer.shape.push_back(2);
  }
  return buffer;
}

class SpecOp final : public plan::Op {
 public:
  explicit SpecOp(Spec spec) : spec_(std::move(spec)) {}

  [[nodiscard]] std::string name() const override { return spec_.name; }
  [[nodiscard]] std::string describe() const override { return spec_.description; }
  [[nodiscard]] arch::Work work() const override { return spec_.work; }
  [[nodiscard]] arch::Work least_work() const override {
    return {spec_.work.flops, spec_.gives_bytes ? spec_.work.bytes : plan::written_bytes(buffers()), spec_.work.unit};
  }

  [[nodiscard]] std::vector<plan::Tiling> tilings() const override {
    std::vector<plan::Tiling> all;
    visit_tilings([&](const plan::Tiling& tiling) {
      all.push_back(tiling);
      return true;
    });
    return all;
  }
  void visit_tilings(const plan::TilingVisitor& visit) const override { spec::visit_tilings(spec_, visit); }
  [[nodiscard]] plan::Tiling default_tiling(const arch::Card& card) const override {
    const std::scoped_lock lock(mutex_);
    const auto known = defaults_.find(card.architecture);
    if (known != defaults_.end()) return known->second;
    return defaults_.emplace(card.architecture, spec::default_tiling(spec_, *card.architecture)).first->second;
  }
  [[nodiscard]] std::optional<std::string> refusal(const plan::Tiling& tiling,
                                                   const arch::Architecture& architecture) const override {
    return spec::refusal(spec_, tiling, architecture);
  }
  [[nodiscard]] bool accepts(const plan::Tiling& tiling, const arch::Architecture& architecture) const override {
    return spec::accepts(spec_, tiling, architecture);
  }
  [[nodiscard]] plan::Plan plan(const plan::Tiling& tiling, const arch::Card& card) const override {
    return plan_steps(spec_, spec_.launches, tiling, card);
  }

  [[nodiscard]] std::string problem_class() const override {
    std::string all = spec_.text + spec_.description;
    std::erase(all, '\r');
    for (const Parameter& parameter : spec_.parameters) {
      all += ';';
      for (const std::int64_t value : parameter.values) all += plan::spelling(value) + ',';
    }
    for (const Array& array : spec_.arrays) {
      for (const auto* data : {&array.contents, &array.expected}) all += *data ? base::digest(**data) : "-";
    }
    for (const auto* steps : {&spec_.launches, &spec_.references}) {
      for (const Step& step : *steps) all += compile::digest_sources(bare_variant(spec_, step));
    }
    constexpr std::size_t kDigits = 16;
    return fmt::format("{} (version {})", spec_.description, base::digest(all).substr(0, kDigits));
  }

  // A trial also depends on the reference, and on the default tiling, whose output stands in for a missing one.
  [[nodiscard]] std::string unlisted_sources(const plan::Tiling& tiling, const arch::Card& card) const override {
    if (!accepts(tiling, *card.architecture)) return {};
    const plan::Tiling usual = default_tiling(card);
    std::string all;
    for (const plan::Plan& steps :
         {plan(tiling, card), plan(usual, card), plan_steps(spec_, spec_.references, usual, card)}) {
      for (const plan::Launch& launch : steps.launches) {
        all += compile::digest_unlisted(launch.variant, *card.architecture);
      }
    }
    return all.empty() ? "" : base::digest(all);
  }

  [[nodiscard]] std::vector<plan::Buffer> buffers() const override {
    std::vector<plan::Buffer> all(spec_.arrays.size());
    std::ranges::transform(spec_.arrays, all.begin(), as_checked, &Array::buffer);
    return all;
  }
  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"the spec's"}; }

  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses buffers, Stream stream) const override {
    for (std::size_t index = 0; index < buffers.size(); ++index) {
      const Array& array = spec_.arrays[index];
      if (array.contents) gpu::upload(buffers[index], array.contents->data(), array.contents->size(), stream);
      if (array.fill)
        fill_elements(buffers[index], array.buffer, *array.fill, std::uint64_t{mix(seed + 1) + index}, stream);
    }
  }

  [[nodiscard]] bool has_reference() const override {
    return spec_.computes_reference() ||
           std::ranges::any_of(spec_.arrays, [](const Array& array) { return array.expected.has_value(); });
  }

  // The reference runs in the buffers themselves, which are filled again before anything is checked.
  void reference(plan::Addresses buffers, plan::Addresses expected, Stream stream) const override {
    const plan::Prepared prepared = prepare_reference(gpu::current_device().card);
    set_up_steps(spec_, spec_.references, prepared, buffers, stream);
    // A reference is never captured, so its host functions may use any stream.
    gpu::synchronize_device();
    launch_steps(spec_, spec_.references, prepared, buffers, maps_, stream);
    gpu::synchronize_device();
    if (spec_.python_reference) run_python_reference(spec_, *spec_.python_reference, buffers, stream);
    for (std::size_t index = 0; index < buffers.size(); ++index) {
      const Array& array = spec_.arrays[index];
      if (array.expected) gpu::upload(buffers[index], array.expected->data(), array.expected->size(), stream);
      if (expected[index] != nullptr) widen_elements(buffers[index], as_checked(array.buffer), expected[index], stream);
    }
  }

  void set_up(const plan::Prepared& prepared, plan::Addresses buffers, Stream stream) const override {
    set_up_steps(spec_, spec_.launches, prepared, buffers, stream);
  }
  void launch(const plan::Prepared& prepared, plan::Addresses buffers, Workspace /*workspace*/,
              Stream stream) const override {
    launch_steps(spec_, spec_.launches, prepared, buffers, maps_, stream);
  }

 private:
  /// The reference's source may take the tiling as macros, and one tiling that does not compile must not spoil it.
  [[nodiscard]] plan::Prepared prepare_reference(const arch::Card& card) const {
    constexpr std::size_t kSpares = 16;
    const auto prepare = [&](const plan::Tiling& tiling) {
      return plan::prepare(plan_steps(spec_, spec_.references, tiling, card));
    };
    try {
      return prepare(default_tiling(card));
    } catch (const compile::CompileError&) {
      if (spec_.macros.empty()) throw;
      for (const plan::Tiling& spare : plan::sample_valid_tilings(*this, *card.architecture, kSpares)) {
        try {
          return prepare(spare);
        } catch (const compile::CompileError&) {
          continue;
        }
      }
      throw;
    }
  }

  Spec spec_;
  mutable MapStore maps_;
  mutable std::mutex mutex_;
  mutable std::map<const arch::Architecture*, plan::Tiling> defaults_;  ///< finding one may walk the whole space
};

}  // namespace

std::unique_ptr<plan::Op> make_op(Spec spec) { return std::make_unique<SpecOp>(std::move(spec)); }

}  // namespace ridgeline::spec
