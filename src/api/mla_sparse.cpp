#include "api/mla_sparse.hpp"

#include "ops/mla/decode_launch.hpp"
#include "ops/mla/sparse_validate.hpp"

namespace ridgeline {

std::size_t mla_sparse_workspace_bytes(const MlaSparse& call) {
  ops::mla::validate_shape(call);
  return ops::mla::decode_workspace_bytes(api::prepared_for(call).plan, call);
}

void api::mla_sparse(const MlaSparse& call, const Allocator& allocate, Stream stream, const SparseExtras& extras) {
  ops::mla::validate(call);
  const plan::Prepared& prepared = prepared_for(call);
  const Workspace workspace = allocate(ops::mla::decode_workspace_bytes(prepared.plan, call));
  ops::mla::launch_sparse(prepared, call, workspace, stream, extras);
}

void mla_sparse(const MlaSparse& call, Workspace workspace, Stream stream) {
  ops::mla::validate(call);
  ops::mla::kSparseChecks.has_softmax_scale(call.softmax_scale);
  ops::mla::launch_sparse(api::prepared_for(call), call, workspace, stream);
}

}  // namespace ridgeline
