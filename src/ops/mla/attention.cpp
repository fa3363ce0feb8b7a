#include "ops/mla/attention.hpp"

#include <cmath>

namespace ridgeline::ops::mla {

void check_softmax_scale(std::optional<float> scale, const runtime::Refuser& refuse) {
  if (scale && !std::isfinite(*scale)) refuse("softmax_scale is {}; it must be finite. Pass the model's.", *scale);
}

void require_softmax_scale(std::optional<float> scale, const runtime::Refuser& refuse) {
  if (scale) return;
  refuse(
      "softmax_scale is missing, and no shape tells it. Pass the model's: (qk_nope_head_dim + qk_rope_head_dim)^-0.5, "
      "times YaRN's factor if it has one.");
}

}  // namespace ridgeline::ops::mla
