// The attention shapes of MLA models, built in or read from a config.json or params.json.
#pragma once

#include <string>

#include "ridgeline/types.hpp"
#include "targets/flags.hpp"

namespace ridgeline::targets::mla {

inline constexpr int kMaxHeads = 1 << 16;
inline constexpr int kMaxWidth = 1 << 16;

struct Model {
  int heads = 0;  ///< before tensor parallelism
  int latent = 0;
  int rope = 0;
  DataType dtype = DataType::bf16;
  int index_topk = 0;  ///< the tokens that its indexer selects; 0 if it has none
  /// Set for DeepSeek V4 and later, which attend to this many recent tokens, to those selected from a second cache, and
  /// to a sink. Their rope part lies within the latent, so `rope` is 0.
  int window = 0;
};

/// `name` is a built-in name, a config file, or a folder that holds one. Throws an InputError that gives the cause.
Model find_model(const std::string& name);

/// The rest of a layer with experts, before tensor parallelism.
struct LayerShape {
  int hidden = 0;
  int q_rank = 0;
  int nope = 0;  ///< a head of q and k, without its rope part
  int v_width = 0;
  int experts = 0;
  int top_k = 0;
  int expert_width = 0;
  int groups = 1;
  int top_groups = 1;
  int index_heads = 0;
  bool has_shared_expert = true;
};

/// Likewise. It is also an error if the model has no such layer.
LayerShape find_layer_shape(const std::string& name);

/// One GPU's share of the model that --model, --heads, --latent, --rope and --tp describe.
Model model_from_flags(const FlagValues& flags);

}  // namespace ridgeline::targets::mla
