#include "targets/mla/sparse_problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/sparse.hpp"
#include "targets/mla/models.hpp"

namespace ridgeline::targets::mla {

using namespace ops::mla;  // NOLINT(google-build-using-namespace): the target is made of the op's parts

namespace {

constexpr int kMaxCount = 1 << 20;
constexpr std::int64_t kMaxSlots = 1 << 30;
constexpr std::int64_t kMaxIndices = 1 << 28;

constexpr std::array kSparseFlags = {
    Flag{"--model", "NAME", "A model's name or its config.json, for the heads, dtype, cache, lists and sinks"},
    Flag{"--tp", "N", "GPUs that share the heads (1)"},
    Flag{"--heads", "N", "Query heads (16)"},
    Flag{"--q-len", "N", "Query tokens of each request; thousands make a prefill (1)"},
    Flag{"--batch", "N", "Requests (32)"},
    Flag{"--context", "N", "Tokens that a request has in each cache (16384)"},
    Flag{"--topk", "N", "Tokens that each query token selects (2048)"},
    Flag{"--page-size", "N", "Tokens in a page (64)"},
    Flag{"--dtype", "TYPE", "Of q: bf16, or fp16 with a plain cache (bf16)"},
    Flag{"--cache", "LAYOUT",
         "plain, v3.2, v3.2-no-rope, v4, v4.1 or v4.1-fp4; the last two also with -page-scales (v3.2; plain for fp16)"},
    Flag{"--rope", "N", "Width of the rope part of a plain cache: 64 or 0 (64)"},
    Flag{"--extra-topk", "N", "Tokens that each query token selects from a second cache (0)"},
    Flag{"--extra-cache", "LAYOUT", "The second cache's layout (the first one's)"},
    Flag{"--sink", "", "Give each head an attention sink"},
    Flag{"--batch-invariant", "", "A query token's bits do not depend on the rest of the batch"},
};

CacheLayout layout_flag(const FlagValues& flags, std::string_view name, CacheLayout fallback) {
  std::vector<CacheLayout> layouts;
  std::vector<std::string_view> names;
  for (const LayoutInfo& info : kLayouts) {
    if (info.encoding == Encoding::fp8) continue;
    layouts.push_back(layout_of(info));
    names.push_back(info.name);
  }
  const auto choice = choice_flag(flags, name, names);
  return choice ? layouts.at(*choice) : fallback;
}

/// On Hopper the engines keep V4.1 in V4's layout too.
CacheLayout usual_layout(const Model& model, DataType dtype) {
  constexpr int kRopeOfV32 = 64;
  if (dtype != DataType::bf16) return CacheLayout::plain;
  if (model.rope == 0) return model.window > 0 ? CacheLayout::deepseek_v4 : CacheLayout::deepseek_v32_no_rope;
  return model.rope == kRopeOfV32 ? CacheLayout::deepseek_v32 : CacheLayout::plain;
}

void set_lists(SparseProblem& problem, const Model& model, const FlagValues& flags) {
  if (model.window > 0) {
    problem.selection.topk = model.window;
    problem.extra.topk = model.index_topk;
  } else if (model.index_topk > 0) {
    problem.selection.topk = model.index_topk;
  }
  problem.selection.topk = integer_flag(flags, "--topk", 1, kMaxTopk).value_or(problem.selection.topk);
  problem.extra.topk = integer_flag(flags, "--extra-topk", 0, kMaxTopk).value_or(problem.extra.topk);
}

void set_types(SparseProblem& problem, const Model& model, const FlagValues& flags) {
  constexpr std::array<std::string_view, 2> kTypes = {"bf16", "fp16"};
  if (model.latent != kSparseLatent) {
    throw InputError(fmt::format("the model's latent is {} wide; sparse attention needs {}. Use mla-decode.",
                                 model.latent, kSparseLatent));
  }
  problem.heads = model.heads;
  problem.dtype = static_cast<DataType>(choice_flag(flags, "--dtype", kTypes).value_or(static_cast<int>(model.dtype)));
  problem.selection.layout = layout_flag(flags, "--cache", usual_layout(model, problem.dtype));
  problem.extra.layout = layout_flag(flags, "--extra-cache", problem.selection.layout);
  const LayoutInfo* const scaled = find_scaled(problem.selection.layout);
  problem.rope = scaled == nullptr || flags.contains("--rope") ? model.rope : scaled->width - kSparseLatent;
}

void check_size(const SparseProblem& problem) {
  const std::int64_t slots = std::int64_t{problem.batch} * problem.context;
  if (slots > kMaxSlots) {
    throw InputError(fmt::format("the cache has {} tokens; the limit is {}. Lower --batch or --context.",
                                 base::grouped(slots), base::grouped(kMaxSlots)));
  }
  const std::int64_t queries = std::int64_t{problem.batch} * problem.q_len;
  if (queries > kMaxIndices / std::max(problem.selection.topk + problem.extra.topk, 1)) {
    throw InputError(fmt::format("the lists have more than the limit of {} entries. Lower --batch, --q-len or --topk.",
                                 base::grouped(kMaxIndices)));
  }
}

}  // namespace

std::string describe(const SparseProblem& problem) {
  const SparseProblem usual;
  std::string text = base::counted(problem.heads, "head");
  const auto add_if = [&text](bool unusual, const std::string& words) { text += unusual ? ", " + words : ""; };
  const auto cache = [&](CacheLayout layout) {
    if (layout != CacheLayout::plain) return fmt::format("{} cache", name_of(layout));
    return fmt::format("{} cache{}", problem.dtype == DataType::bf16 ? "bf16" : "fp16",
                       problem.rope == 0 ? " without rope" : "");
  };
  add_if(problem.q_len != usual.q_len, "q_len " + base::grouped(problem.q_len));
  text +=
      fmt::format(", batch {}, top {} of {}, {}", base::grouped(problem.batch), base::grouped(problem.selection.topk),
                  base::counted(problem.context, "token"), cache(problem.selection.layout));
  add_if(problem.extra.topk > 0,
         fmt::format("{} more from a second {}", base::grouped(problem.extra.topk), cache(problem.extra.layout)));
  add_if(problem.page_size != usual.page_size, "pages of " + base::grouped(problem.page_size));
  add_if(problem.sink, "sinks");
  add_if(problem.batch_invariant, "batch-invariant");
  return text;
}

arch::Work work(const SparseProblem& problem) {
  const int width = kSparseLatent + problem.rope;
  const double queries = static_cast<double>(problem.batch) * problem.q_len;
  arch::Work work{.flops = 0, .bytes = queries * problem.heads * (width + kSparseLatent) * 2};
  for (const ProblemList& list : {problem.selection, problem.extra}) {
    const double selected = std::min(list.topk, problem.context);
    const double distinct = std::min<double>(selected * problem.q_len, problem.context);
    work.flops += 2 * queries * selected * problem.heads * (width + kSparseLatent);
    work.bytes += distinct * problem.batch * ops::mla::token_bytes(list.layout, width) + queries * list.topk * 4;
  }
  return work;
}

std::span<const Flag> sparse_flags() { return kSparseFlags; }

SparseProblem sparse_problem_from_flags(const FlagValues& flags) {
  SparseProblem problem;
  const Model model = model_from_flags(flags);
  set_types(problem, model, flags);
  set_lists(problem, model, flags);
  problem.q_len = integer_flag(flags, "--q-len", 1, kMaxCount).value_or(problem.q_len);
  problem.batch = integer_flag(flags, "--batch", 1, kMaxCount).value_or(problem.batch);
  problem.context = integer_flag(flags, "--context", 0, kMaxSlots).value_or(problem.context);
  problem.page_size = integer_flag(flags, "--page-size", 1, kMaxCount).value_or(problem.page_size);
  if (flags.contains("--extra-cache") && problem.extra.topk == 0) {
    throw InputError("--extra-cache names a cache that nothing is selected from. Give --extra-topk too.");
  }
  problem.sink = flags.contains("--sink") || model.window > 0;
  problem.batch_invariant = flags.contains("--batch-invariant");
  check_size(problem);
  return problem;
}

}  // namespace ridgeline::targets::mla
