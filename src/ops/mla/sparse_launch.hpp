// Binds a sparse call's pointers to a prepared plan and enqueues its kernels.
#pragma once

#include <limits>

#include "plan/plan.hpp"
#include "ridgeline/mla_sparse.hpp"

namespace ridgeline::ops::mla {

/// What FlashMLA's callers expect beyond the public call.
struct SparseExtras {
  float empty_lse = -std::numeric_limits<float>::infinity();
  QueryTensor<float> max_logits;  ///< optional: each row's largest scaled score, or -inf
  bool base_2 = false;            ///< of the lse and `max_logits`, in place of e
};

/// The plan comes from `plan_decode` on any call of the same class.
void launch_sparse(const plan::Prepared& prepared, const MlaSparse& call, Workspace workspace, Stream stream,
                   const SparseExtras& extras = {});

}  // namespace ridgeline::ops::mla
