// The op interface: all that plan, run, tune and explain know about a kernel and its problem.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arch/card.hpp"
#include "arch/roofline.hpp"
#include "gpu/handles.hpp"
#include "plan/buffer.hpp"
#include "plan/foreign.hpp"
#include "plan/plan.hpp"
#include "plan/tiling.hpp"

namespace ridgeline::plan {

/// One device address for each of `Op::buffers()`, in that order.
using Addresses = std::span<void* const>;

/// Returns false to stop the visit.
using TilingVisitor = std::function<bool(const Tiling& tiling)>;

/// A kind of kernel, bound to one problem.
class Op {
 public:
  virtual ~Op() = default;

  /// The TARGET of the commands, such as "mla-decode".
  [[nodiscard]] virtual std::string name() const = 0;
  /// The problem in a few words, such as "16 heads, batch 32, 4,096 tokens, bf16".
  [[nodiscard]] virtual std::string describe() const = 0;
  /// Algorithmic FLOPs and bytes.
  [[nodiscard]] virtual arch::Work work() const = 0;
  /// The work that a launch cannot avoid. A time far under its floor is an error. It is less than `work` where that is
  /// only a guess from the buffers' sizes.
  [[nodiscard]] virtual arch::Work least_work() const { return work(); }

  [[nodiscard]] virtual std::vector<Tiling> tilings() const = 0;
  /// Each of `tilings()` in turn. An op with very many need not hold them all.
  virtual void visit_tilings(const TilingVisitor& visit) const {
    for (const Tiling& tiling : tilings()) {
      if (!visit(tiling)) return;
    }
  }
  [[nodiscard]] virtual Tiling default_tiling(const arch::Card& card) const = 0;
  /// Why `tiling` cannot serve this problem on `architecture`; nothing if it can.
  [[nodiscard]] virtual std::optional<std::string> refusal(const Tiling& tiling,
                                                           const arch::Architecture& architecture) const = 0;
  /// Whether there is no refusal. An op with very many tilings can answer without building the message.
  [[nodiscard]] virtual bool accepts(const Tiling& tiling, const arch::Architecture& architecture) const {
    return !refusal(tiling, architecture);
  }
  /// The launches and workspace of a tiling that is not refused.
  [[nodiscard]] virtual Plan plan(const Tiling& tiling, const arch::Card& card) const = 0;
  /// Null unless another language compiles and launches the kernels.
  [[nodiscard]] virtual const Foreign* foreign() const { return nullptr; }

  /// Names what a launch can see of the problem. Problems of one class share a tuned tiling; without a name, none is
  /// stored.
  [[nodiscard]] virtual std::string problem_class() const = 0;
  /// A digest of the source files that a tiling's trial reads and `problem_class` does not cover. Most ops have none.
  [[nodiscard]] virtual std::string unlisted_sources(const Tiling& /*tiling*/, const arch::Card& /*card*/) const {
    return {};
  }
  /// Other problems of this class, which a tuned tiling must serve as well as this one.
  [[nodiscard]] virtual std::vector<std::unique_ptr<Op>> others_of_class() const { return {}; }

  [[nodiscard]] virtual std::vector<Buffer> buffers() const = 0;
  /// Names the kinds of input to check with. The first is the one to time.
  [[nodiscard]] virtual std::vector<std::string> input_kinds() const = 0;
  /// Writes every buffer that the kernel reads, as `input_kinds()[kind]`. May synchronise.
  virtual void fill(std::size_t kind, std::uint64_t seed, Addresses buffers, Stream stream) const = 0;
  /// Without a reference, every tiling is held to the default tiling's outputs.
  [[nodiscard]] virtual bool has_reference() const { return true; }
  /// Writes what each output should hold, as packed float64, to `expected`, whose other entries are null.
  virtual void reference(Addresses buffers, Addresses expected, Stream stream) const = 0;
  /// Null, unless `tiling` rounds at other steps than the reference does. Then this op with a reference and bounds that
  /// suit that tiling, so that no other is held to wider ones for its sake.
  [[nodiscard]] virtual std::unique_ptr<Op> with_rounding_of(const Tiling& /*tiling*/) const { return nullptr; }
  /// Enqueues what comes between filling and launching and is not timed, such as copies to `__constant__` memory.
  virtual void set_up(const Prepared& /*prepared*/, Addresses /*buffers*/, Stream /*stream*/) const {}
  /// Enqueues the kernels. Never synchronises, so it can be captured.
  virtual void launch(const Prepared& prepared, Addresses buffers, Workspace workspace, Stream stream) const = 0;
};

/// Up to `count` valid tilings from all over the space, the same each time.
std::vector<Tiling> sample_valid_tilings(const Op& op, const arch::Architecture& architecture, std::size_t count);

}  // namespace ridgeline::plan
