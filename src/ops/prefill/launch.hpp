// From a call of `mla_prefill` to its launches.
#pragma once

#include "ops/prefill/tiling.hpp"
#include "prefill/params.hpp"

namespace ridgeline::ops::prefill {

/// A tiling with its kernels loaded.
struct Ready {
  Tiling tiling{};
  gpu::Kernel attend;
  gpu::Kernel prepare;
  const arch::Card* card = nullptr;
};

ridgeline::prefill::Batch batch_of(const MlaPrefill& call);
ridgeline::prefill::Geometry geometry_of(const MlaPrefill& call, const Tiling& tiling, const arch::Card& card);

plan::Plan make_plan(const MlaPrefill& call, const plan::Tiling& named, const arch::Card& card);
std::size_t workspace_bytes(const MlaPrefill& call, const Tiling& tiling, const arch::Card& card);
void launch(const MlaPrefill& call, const Ready& ready, const runtime::Allocator& allocate, Stream stream);

}  // namespace ridgeline::ops::prefill
