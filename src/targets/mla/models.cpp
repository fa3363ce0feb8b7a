#include "targets/mla/models.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "ops/mla/sparse.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::targets::mla {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxConfigMebibytes = 8;
constexpr int kMaxConfigDepth = 64;

struct NamedModel {
  std::string_view name;
  Model model;
  LayerShape layer{};
};

constexpr LayerShape kV3Layer{7168, 1536, 128, 128, 256, 8, 2048, 8, 4};

/// The first is the default.
constexpr std::array kModels = {
    NamedModel{"deepseek-v2-lite", {16, 512, 64}},
    NamedModel{"deepseek-v3", {128, 512, 64}, kV3Layer},
    NamedModel{"deepseek-r1", {128, 512, 64}, kV3Layer},
    NamedModel{"deepseek-v3.2",
               {.heads = 128, .latent = 512, .rope = 64, .index_topk = 2048},
               {7168, 1536, 128, 128, 256, 8, 2048, 8, 4, 64}},
    NamedModel{"kimi-k2", {64, 512, 64}, {7168, 1536, 128, 128, 384, 8, 2048}},
    NamedModel{"glm-5",
               {.heads = 64, .latent = 512, .rope = 64, .index_topk = 2048},
               {6144, 2048, 192, 256, 256, 8, 2048, 1, 1, 32}},
    NamedModel{"glm-4.7-flash", {20, 512, 64}},
    NamedModel{"mistral-small-4", {32, 256, 64}},
    NamedModel{"minicpm3", {40, 256, 32}},
    NamedModel{"deepseek-v4-flash", {.heads = 64, .latent = 512, .index_topk = 512, .window = 128}},
    NamedModel{"deepseek-v4-pro", {.heads = 128, .latent = 512, .index_topk = 1024, .window = 128}},
};

int nesting_depth(std::string_view text) {
  int depth = 0;
  int deepest = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += letter == '\\' ? 1 : 0;
    } else if (letter == '{' || letter == '[') {
      deepest = std::max(deepest, ++depth);
    } else if (letter == '}' || letter == ']') {
      --depth;
    }
  }
  return deepest;
}

json parse_config(const std::string& path) {
  const std::string text = base::read_text_file(path, kMaxConfigMebibytes);
  if (nesting_depth(text) > kMaxConfigDepth) {
    throw InputError(fmt::format("{} nests deeper than the limit of {}.", base::in_quotes(path), kMaxConfigDepth));
  }
  try {
    return json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::exception& error) {
    // The library's message is "[its own code] the place and the cause; the text that it read".
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    throw InputError(
        fmt::format("{} is not JSON: {}.", base::in_quotes(path), base::in_quotes(cause.substr(0, cause.find(';')))));
  }
}

bool has(const json& object, const char* key) { return object.contains(key) && !object.at(key).is_null(); }

/// Hugging Face's name for a setting, and the one in the params.json of DeepSeek's and Mistral's own code.
struct Setting {
  const char* name;
  const char* other_name = name;

  /// Null if the config lacks it.
  [[nodiscard]] const char* key_in(const json& config) const {
    if (has(config, name)) return name;
    return has(config, other_name) ? other_name : nullptr;
  }
};

constexpr Setting kHeadsSetting{"num_attention_heads", "n_heads"};
constexpr Setting kWindowSetting{"sliding_window", "window_size"};

/// Converted checkpoints and params.json have another `model_type` or none, so the settings count too.
bool is_deepseek_v4(const json& config) {
  if (!has(config, "head_dim")) return false;
  const auto type = config.find("model_type");
  if (type != config.end() && type->is_string() && type->get<std::string>().starts_with("deepseek_v4")) return true;
  const bool has_one_kv_head = !has(config, "num_key_value_heads") || config.at("num_key_value_heads") == 1;
  return has_one_kv_head && has(config, "index_topk") && kWindowSetting.key_in(config) != nullptr &&
         (has(config, "compress_ratios") || !has(config, "kv_lora_rank"));
}

bool describes_mla(const json& config) { return has(config, "kv_lora_rank") || is_deepseek_v4(config); }

/// A multimodal model keeps its language model's settings one level down.
const json& language_config(const json& config, const std::string& path) {
  for (const char* key : {"text_config", "language_config", "llm_config"}) {
    if (has(config, key) && describes_mla(config.at(key))) {
      return config.at(key);
    }
  }
  if (!describes_mla(config)) {
    throw InputError(
        fmt::format("{} has neither kv_lora_rank nor DeepSeek V4's head_dim, index_topk and sliding_window, so it does "
                    "not describe an MLA model.",
                    base::in_quotes(path)));
  }
  return config;
}

int dimension(const json& config, const Setting& setting, int least, int most, const std::string& path) {
  const char* const key = setting.key_in(config);
  if (key == nullptr) {
    throw InputError(fmt::format("{} has no {}, which an MLA model needs.", base::in_quotes(path), setting.name));
  }
  const json& entry = config.at(key);
  const double value = entry.is_number() ? entry.get<double>() : NAN;
  if (value != std::floor(value) || value < least || value > most) {
    throw InputError(fmt::format("{} in {} is {}; it must be a whole number from {} to {}.", key, base::in_quotes(path),
                                 base::in_quotes(entry.dump()), least, base::grouped(most)));
  }
  return static_cast<int>(value);
}

/// Weights of any type but float16 are served with bf16 activations.
DataType activation_type(const json& language, const json& whole) {
  for (const json* config : {&language, &whole}) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (has(*config, key)) {
        const json& type = config->at(key);
        return type == "float16" || type == "torch.float16" || type == "fp16" ? DataType::fp16 : DataType::bf16;
      }
    }
  }
  return DataType::bf16;
}

Model read_config(const std::string& path) {
  const json whole = parse_config(path);
  const json& language = language_config(whole, path);
  Model model{.heads = dimension(language, kHeadsSetting, 1, kMaxHeads, path),
              .dtype = activation_type(language, whole)};
  if (is_deepseek_v4(language)) {
    model.latent = dimension(language, {"head_dim"}, 1, kMaxWidth, path);
    model.window = dimension(language, kWindowSetting, 1, kMaxTopk, path);
  } else {
    model.latent = dimension(language, {"kv_lora_rank"}, 1, kMaxWidth, path);
    model.rope = dimension(language, {"qk_rope_head_dim", "rope_head_dim"}, 0, kMaxWidth, path);
  }
  if (model.window > 0 || has(language, "index_topk"))
    model.index_topk = dimension(language, {"index_topk"}, 0, kMaxTopk, path);
  return model;
}

LayerShape read_layer_shape(const std::string& path) {
  const json whole = parse_config(path);
  const json& language = language_config(whole, path);
  if (is_deepseek_v4(language)) return {};
  const auto size = [&](const Setting& setting) { return dimension(language, setting, 1, kMaxWidth, path); };
  const auto size_or = [&](const Setting& setting, int otherwise) {
    return setting.key_in(language) != nullptr ? dimension(language, setting, 0, kMaxWidth, path) : otherwise;
  };
  const int shared = size_or({"n_shared_experts"}, 0);
  if (shared > 1)
    throw InputError(
        fmt::format("{} has {} shared experts; a layer takes one or none.", base::in_quotes(path), shared));
  return {.hidden = size({"hidden_size", "dim"}),
          .q_rank = size({"q_lora_rank"}),
          .nope = size({"qk_nope_head_dim"}),
          .v_width = size({"v_head_dim"}),
          .experts = size({"n_routed_experts"}),
          .top_k = size({"num_experts_per_tok", "n_activated_experts"}),
          .expert_width = size({"moe_intermediate_size", "moe_inter_dim"}),
          .groups = size_or({"n_group", "n_expert_groups"}, 1),
          .top_groups = size_or({"topk_group", "n_limited_groups"}, 1),
          .index_heads = size_or({"index_topk"}, 0) > 0 ? size({"index_n_heads"}) : 0,
          .has_shared_expert = shared == 1};
}

/// Null if `name` is not built in.
const NamedModel* named_model(const std::string& name) {
  const auto* const found = std::ranges::find(kModels, base::lowercase(name), &NamedModel::name);
  return found == kModels.end() ? nullptr : found;
}

std::string config_path(const std::string& name) {
  std::vector<std::string_view> names;
  names.reserve(kModels.size());
  for (const NamedModel& known : kModels) names.push_back(known.name);
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(name, ignored);
  if (!std::filesystem::exists(status)) {
    throw InputError(fmt::format("--model {} is neither a file nor a known model; give a config.json or one of {}.",
                                 base::in_quotes(name), fmt::join(names, ", ")));
  }
  if (!std::filesystem::is_directory(status)) return name;
  const bool has_only_params = !std::filesystem::exists(name + "/config.json", ignored) &&
                               std::filesystem::exists(name + "/params.json", ignored);
  return name + (has_only_params ? "/params.json" : "/config.json");
}

}  // namespace

Model find_model(const std::string& name) {
  const NamedModel* const known = named_model(name);
  return known != nullptr ? known->model : read_config(config_path(name));
}

LayerShape find_layer_shape(const std::string& name) {
  const NamedModel* const known = named_model(name);
  const LayerShape shape = known != nullptr ? known->layer : read_layer_shape(config_path(name));
  if (const Model model = find_model(name); shape.hidden == 0 || model.latent != 512 || model.rope != 64) {
    throw InputError(
        fmt::format("--model {} has no known layer. Give deepseek-v3, deepseek-v3.2, kimi-k2, glm-5, or the config of "
                    "a model like them.",
                    base::in_quotes(name)));
  }
  return shape;
}

Model model_from_flags(const FlagValues& flags) {
  Model model = kModels.front().model;
  if (const auto name = flags.find("--model"); name != flags.end()) {
    model = find_model(name->second);
  } else if (flags.contains("--tp") && !flags.contains("--heads")) {
    throw InputError("--tp divides a model's heads; give --model or --heads too.");
  }
  model.heads = integer_flag(flags, "--heads", 1, kMaxHeads).value_or(model.heads);
  model.latent = integer_flag(flags, "--latent", 1, kMaxWidth).value_or(model.latent);
  model.rope = integer_flag(flags, "--rope", 0, kMaxWidth).value_or(model.rope);

  const int gpus = integer_flag(flags, "--tp", 1, kMaxHeads).value_or(1);
  if (model.heads % gpus != 0) {
    throw InputError(fmt::format("--tp {} does not divide the model's {}. Use {} or another divisor.", gpus,
                                 base::counted(model.heads, "head"), std::gcd(gpus, model.heads)));
  }
  model.heads /= gpus;
  return model;
}

}  // namespace ridgeline::targets::mla
