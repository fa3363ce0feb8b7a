#include "api/mla_decode.hpp"

#include "ops/mla/decode_launch.hpp"
#include "ops/mla/validate.hpp"

namespace ridgeline {

std::size_t mla_decode_workspace_bytes(const MlaDecode& call) {
  ops::mla::validate_shape(call);
  return ops::mla::decode_workspace_bytes(api::prepared_for(call).plan, call);
}

void api::mla_decode(const MlaDecode& call, const Allocator& allocate, Stream stream, float empty_lse) {
  ops::mla::validate(call);
  const plan::Prepared& prepared = prepared_for(call);
  const Workspace workspace = allocate(ops::mla::decode_workspace_bytes(prepared.plan, call));
  ops::mla::launch_decode(prepared, call, workspace, stream, empty_lse);
}

void mla_decode(const MlaDecode& call, Workspace workspace, Stream stream) {
  ops::mla::validate(call);
  ops::mla::validate_required(call);
  ops::mla::launch_decode(api::prepared_for(call), call, workspace, stream);
}

}  // namespace ridgeline
