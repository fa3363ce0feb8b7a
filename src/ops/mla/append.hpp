// The op `mla_append`, whose way of storing a token other kernels share.
#pragma once

#include "mla/state_params.hpp"
#include "ridgeline/mla_state.hpp"

namespace ridgeline::ops::mla {

ridgeline::mla::state::AppendParams append_params(const MlaAppend& call);

}  // namespace ridgeline::ops::mla
