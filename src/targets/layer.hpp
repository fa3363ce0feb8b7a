// The target `layer`: one rank's share of a model's layer, as a list of problems for the other targets.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "plan/op.hpp"
#include "targets/flags.hpp"

namespace ridgeline::targets {

inline constexpr std::string_view kLayerTarget = "layer";
inline constexpr std::array kLayerFlags{
    Flag{"--model", "NAME", "A model's name or its config.json (deepseek-v3)"},
    Flag{"--tp", "N", "GPUs that share the heads and each expert's width (1)"},
    Flag{"--batch", "N", "Requests (1)"},
    Flag{"--q-len", "N", "New tokens of each request; over 128 make a prompt (1)"},
    Flag{"--context", "N", "Tokens of a request, with the new ones (8192, or --q-len if that is more)"},
    Flag{"--weights", "FORMAT", "fp8 or bf16 (fp8)"},
    Flag{"--cache", "LAYOUT", "plain, fp8 or v3.2 (plain; v3.2 for a sparse model)"},
};

struct LayerPart {
  std::string name;
  std::string problem;  ///< The target and flags that give this part alone.
  std::unique_ptr<plan::Op> op;
};

struct Layer {
  std::string description;
  std::vector<LayerPart> parts;  ///< in the order in which they run
};

/// Throws an InputError if the flags describe no such layer.
Layer make_layer(const FlagValues& flags);

}  // namespace ridgeline::targets
