#include "ridgeline/tuned_kernel.hpp"

#include <vector>

#include <fmt/format.h>

#include "gpu/device.hpp"
#include "plan/store.hpp"
#include "ridgeline/error.hpp"
#include "runtime/loading.hpp"
#include "spec/spec_op.hpp"

namespace ridgeline {

struct TunedKernel::Loaded {
  std::unique_ptr<plan::Op> op;
  std::vector<plan::Buffer> buffers;
  plan::Prepared prepared;
  int device;
  bool is_tuned;
};

TunedKernel::TunedKernel(const std::string& spec_path, const std::string& settings) {
  std::unique_ptr<plan::Op> op = spec::make_op(spec::read_spec(spec_path, settings));
  const gpu::Device& device = gpu::current_device();
  const std::optional<plan::Tiling> tuned = plan::Store::shared().tiling(device.card, *op, op->has_reference());
  const plan::Tiling tiling = runtime::choose_tiling(
      spec_path, device.card, tuned, [&] { return op->default_tiling(device.card); },
      [&](const plan::Tiling& each) { return op->refusal(each, *device.card.architecture); });
  plan::Prepared prepared = plan::prepare(op->plan(tiling, device.card));
  std::vector<plan::Buffer> buffers = op->buffers();
  loaded_ = std::make_shared<const Loaded>(
      Loaded{std::move(op), std::move(buffers), std::move(prepared), device.ordinal, tuned == tiling});
}

bool TunedKernel::is_tuned() const { return loaded_->is_tuned; }

std::string TunedKernel::tiling() const { return loaded_->prepared.plan.tiling.to_string(); }

void TunedKernel::launch(const std::map<std::string, void*>& buffers, Stream stream) const {
  std::vector<void*> addresses;
  for (const plan::Buffer& buffer : loaded_->buffers) {
    const auto given = buffers.find(buffer.name);
    if (given == buffers.end() || given->second == nullptr) {
      throw InputError(fmt::format("{}: the buffer {} has no address; give one for each buffer of the spec",
                                   loaded_->op->name(), buffer.name));
    }
    addresses.push_back(given->second);
  }
  const gpu::DeviceScope scope(loaded_->device);
  loaded_->op->set_up(loaded_->prepared, addresses, stream);
  loaded_->op->launch(loaded_->prepared, addresses, {}, stream);
}

}  // namespace ridgeline
