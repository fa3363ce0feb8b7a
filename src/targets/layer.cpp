#include "targets/layer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "ridgeline/mla_prefill.hpp"
#include "targets/mla/models.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets {
namespace {

constexpr int kMaxCount = 1 << 20;
constexpr int kMaxDecodeQLen = 128;
constexpr int kIndexWidth = 128;
constexpr std::array<std::string_view, 2> kWeights{"fp8", "bf16"};
constexpr std::array<std::string_view, 3> kCaches{"plain", "fp8", "v3.2"};

struct Setting {
  std::string flag;
  std::string value;

  Setting(const char* name, const auto& given) : flag(name), value(fmt::to_string(given)) {}
};

class Builder {
 public:
  explicit Builder(const FlagValues& flags)
      : name_(flags.contains("--model") ? flags.at("--model") : "deepseek-v3"),
        model_(rank_of(flags, name_)),
        shape_(mla::find_layer_shape(name_)),
        ranks_(integer_flag(flags, "--tp", 1, mla::kMaxHeads).value_or(1)),
        batch_(integer_flag(flags, "--batch", 1, kMaxCount).value_or(1)),
        q_len_(integer_flag(flags, "--q-len", 1, kMaxCount).value_or(1)),
        context_(integer_flag(flags, "--context", q_len_, 1 << 24).value_or(std::max(q_len_, 8192))),
        weights_(kWeights.at(choice_flag(flags, "--weights", kWeights).value_or(0))),
        cache_(kCaches.at(choice_flag(flags, "--cache", kCaches).value_or(is_sparse() ? 2 : 0))) {
    if (shape_.expert_width % ranks_ != 0)
      throw InputError(fmt::format("--tp {} does not divide an expert's width, {}.", ranks_, shape_.expert_width));
  }

  Layer build() && {
    const int index_rows = shape_.index_heads * kIndexWidth;
    product("norm, qkv_a", shape_.q_rank + model_.latent + model_.rope, shape_.hidden, {{"--norm", "add-rms"}});
    if (is_sparse()) product("indexer's key", kIndexWidth + shape_.index_heads, shape_.hidden, {{"--dtype", "bf16"}});
    product("norm, q_b", model_.heads * qk_width() + index_rows, shape_.q_rank, {{"--norm", "rms"}});
    if (selects()) {
      add("indexer", "index-topk", requests({{"--heads", shape_.index_heads}, {"--topk", model_.index_topk}}));
    }
    if (expands()) {
      expanded_attention();
    } else {
      absorbed_attention();
    }
    product("o", shape_.hidden, model_.heads * shape_.v_width);
    mixture();
    return {fmt::format("{}, one of {}, {} of {} new in {} tokens, {}", name_, base::counted(ranks_, "rank"),
                        base::counted(batch_, "request"), base::grouped(q_len_), base::grouped(context_), weights_),
            std::move(parts_)};
  }

 private:
  static mla::Model rank_of(FlagValues flags, const std::string& name) {
    flags["--model"] = name;
    return mla::model_from_flags(flags);
  }

  [[nodiscard]] std::int64_t tokens() const { return std::int64_t{batch_} * q_len_; }
  [[nodiscard]] int qk_width() const { return shape_.nope + model_.rope; }
  [[nodiscard]] bool is_sparse() const { return model_.index_topk > 0; }
  [[nodiscard]] bool expands() const {
    return q_len_ > kMaxDecodeQLen && (!is_sparse() || prefers_prefill({q_len_, context_, model_.index_topk,
                                                                        model_.heads, qk_width(), shape_.v_width}));
  }
  [[nodiscard]] bool selects() const { return is_sparse() && (context_ > model_.index_topk || !expands()); }

  [[nodiscard]] std::vector<Setting> requests(std::vector<Setting> settings) const {
    settings.insert(settings.end(), {{"--batch", batch_}, {"--q-len", q_len_}, {"--context", context_}});
    return settings;
  }

  /// A later setting replaces an earlier one.
  void add(std::string name, std::string_view target, const std::vector<Setting>& settings) {
    FlagValues flags;
    for (const Setting& setting : settings) flags[setting.flag] = setting.value;
    std::string problem(target);
    for (const auto& [flag, value] : flags) problem += fmt::format(" {} {}", flag, value);
    const std::span<const Target> all = built_in_targets();
    const auto found = std::ranges::find(all, target, &Target::name);
    if (found == all.end()) throw Error(fmt::format("this program lacks the target {}.", target));
    try {
      parts_.push_back({std::move(name), problem, found->make(flags)});
    } catch (const InputError& error) {
      throw InputError(fmt::format("{} (in {})", error.what(), problem));
    }
  }

  void product(std::string name, int n, int k, std::vector<Setting> settings = {}) {
    settings.insert(settings.begin(), {{"--m", tokens()}, {"--n", n}, {"--k", k}, {"--dtype", weights_}});
    add(std::move(name), "gemm", settings);
  }

  void absorbed_attention() {
    product("absorbing q", model_.latent, shape_.nope, {{"--batch", model_.heads}});
    std::vector<Setting> settings = requests({{"--heads", model_.heads}, {"--cache", cache_}});
    if (is_sparse()) settings.emplace_back("--topk", std::min(model_.index_topk, context_));
    add("attention", is_sparse() ? "mla-sparse" : "mla-decode", settings);
    product("values", shape_.v_width, model_.latent, {{"--batch", model_.heads}});
  }

  void expanded_attention() {
    product("expanding keys", model_.heads * (shape_.nope + shape_.v_width), model_.latent,
            {{"--m", std::int64_t{batch_} * context_}});
    std::vector<Setting> settings{{"--heads", model_.heads},
                                  {"--batch", batch_},
                                  {"--q-len", q_len_},
                                  {"--past", context_ - q_len_},
                                  {"--widths", fmt::format("{}/{}", qk_width(), shape_.v_width)}};
    if (selects()) settings.emplace_back("--topk", model_.index_topk);
    add("attention", "mla-prefill", settings);
  }

  void mixture() {
    const std::vector<Setting> common{
        {"--tokens", tokens()}, {"--experts", shape_.experts}, {"--top-k", shape_.top_k}, {"--hidden", shape_.hidden}};
    std::vector<Setting> settings = common;
    settings.insert(settings.end(), {{"--groups", shape_.groups}, {"--top-groups", shape_.top_groups}});
    add("router", "route", settings);
    settings = common;
    settings.insert(settings.end(), {{"--width", shape_.expert_width / ranks_}, {"--weights", weights_}});
    if (shape_.has_shared_expert) settings.emplace_back("--shared", weights_);
    add("experts", "experts", settings);
  }

  std::string name_;
  mla::Model model_;
  mla::LayerShape shape_;
  int ranks_;
  int batch_;
  int q_len_;
  int context_;
  std::string_view weights_;
  std::string_view cache_;
  std::vector<LayerPart> parts_;
};

}  // namespace

Layer make_layer(const FlagValues& flags) { return Builder(flags).build(); }

}  // namespace ridgeline::targets
