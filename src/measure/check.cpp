#include "measure/check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "gpu/device.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

using plan::Role;

/// A larger input takes longer to read back than all the rest of a check, so it is read once, after the last launch.
constexpr std::size_t kSmallInputBytes = std::size_t{32} << 20U;

std::size_t reference_bytes(const plan::Buffer& buffer) {
  return is_output(buffer) ? plan::element_count(buffer) * sizeof(double) : 0;
}

}  // namespace

std::string checked_against(const plan::Op& op, const arch::Card& card) {
  if (op.has_reference()) return "reference";
  const plan::Tiling tiling = op.default_tiling(card);
  return tiling.empty() ? "default tiling" : "default tiling " + tiling.to_string();
}

bool is_launched_by_user(const plan::Plan& plan) {
  return plan.launches.empty() || std::ranges::any_of(plan.launches, [](const plan::Launch& launch) {
           return launch.variant.is_host_function || launch.foreign;
         });
}

void copy_foreign_outputs(const plan::Op& op, plan::Addresses buffers, plan::Foreign::Copy direction) {
  if (op.foreign() == nullptr) return;
  gpu::synchronize_device();
  op.foreign()->copy_outputs(buffers, direction);
}

Checker::Checker(const plan::Op& op, CheckOptions options) : op_(&op), options_(options), buffers_(op.buffers()) {
  const std::size_t kinds = op.input_kinds().size();
  if (kinds == 0 || (op.has_reference() && std::ranges::none_of(buffers_, plan::is_output))) {
    throw InputError(fmt::format("{} has no output or no kind of input, so there is nothing to check.", op.name()));
  }
  std::size_t bytes = 0;
  for (const plan::Buffer& buffer : buffers_) {
    bytes += plan::byte_count(buffer) + 2 * options.guard_bytes + reference_bytes(buffer);
  }
  require_memory(op, "checking", bytes);
  for (const plan::Buffer& buffer : buffers_) {
    addresses_.push_back(memory_.emplace_back(plan::byte_count(buffer), options.guard_bytes).data());
  }
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    kinds_.push_back(expect(kind));
  }
}

Verdict Checker::check(const plan::Prepared& prepared) const {
  if (const auto suited = op_->with_rounding_of(prepared.plan.tiling))
    return Checker(*suited, options_).check_launches(prepared);
  if (!op_->has_reference() && options_.holds_to_default) {
    if (!default_verdict_) default_verdict_ = adopt_default();
    const arch::Card& card = gpu::current_device().card;
    if (!default_verdict_->passed()) {
      if (prepared.plan.tiling == op_->default_tiling(card)) return *default_verdict_;
      return {default_verdict_->error, fmt::format("there is no reference, and the {} cannot stand in for one: {}",
                                                   checked_against(*op_, card), default_verdict_->failure)};
    }
  }
  return check_launches(prepared);
}

/// Takes the default tiling's outputs for the right ones, and checks it against them. They are taken under the other
/// poison, so what it leaves unwritten differs from itself.
Verdict Checker::adopt_default() const {
  const arch::Card& card = gpu::current_device().card;
  plan::Prepared prepared;
  try {
    prepared = plan::prepare(op_->plan(op_->default_tiling(card), card));
  } catch (const compile::CompileError& error) {
    return {.failure = error.what()};
  }
  for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
    launch(prepared, kind, Poison::second, workspace_for(prepared));
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      if (is_output(buffers_[index])) kinds_[kind][index].output = to_doubles(buffers_[index], contents(index));
    }
  }
  return check_launches(prepared);
}

Verdict Checker::check_launches(const plan::Prepared& prepared) const {
  const GuardedBuffer workspace = workspace_for(prepared);
  Verdict first;
  for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
    launch(prepared, kind, Poison::first, workspace);
    Verdict verdict = judge(kinds_[kind], workspace, Pass::direct);
    if (kind == 0 && verdict.passed()) {
      first = verdict;
      if (options_.replays) verdict = check_replay(prepared, workspace);
    }
    if (!verdict.passed()) {
      return {verdict.error, fmt::format("on {} inputs, {}", op_->input_kinds()[kind], verdict.failure)};
    }
  }
  return first;
}

/// Launches that follow each other closely and inherit a workspace can go wrong where a lone one does not.
///
/// What a user's code puts on another stream is not captured, and runs at once. It must leave nothing of use to the
/// graph, even in memory of the user's own. So a launch on other inputs spoils that memory, and the buffers hold zeros.
Verdict Checker::check_replay(const plan::Prepared& prepared, const GuardedBuffer& workspace) const {
  const bool in_place = std::ranges::any_of(buffers_, plan::is_consumed);
  const bool may_stray = is_launched_by_user(prepared.plan);
  if (may_stray) {
    op_->fill(0, kDecoySeed, addresses_, stream_.get());
    gpu::synchronize_device();
    op_->launch(prepared, addresses_, {workspace.data(), workspace.bytes()}, stream_.get());
    gpu::synchronize_device();
    for (const GuardedBuffer& memory : memory_) gpu::memset(memory.data(), 0, memory.bytes(), stream_.get());
    stream_.synchronize();
  }
  const gpu::Graph graph = gpu::Graph::capture(stream_.get(), [&] {
    for (int launch = 0; launch < (in_place ? 1 : 2); ++launch) {
      op_->launch(prepared, addresses_, {workspace.data(), workspace.bytes()}, stream_.get());
    }
  });
  gpu::synchronize_device();
  // Only a second launch shows that the graph lacks the clearing of an accumulator.
  for (int replay = 0; replay < (in_place && may_stray ? 2 : 1); ++replay) {
    if (in_place || may_stray) fill(0);
    poison_outputs(Poison::second);
    copy_foreign_outputs(*op_, addresses_, plan::Foreign::Copy::to_launch);
    graph.replay(stream_.get());
  }
  copy_foreign_outputs(*op_, addresses_, plan::Foreign::Copy::from_launch);
  Verdict verdict = judge(kinds_.front(), workspace, Pass::replayed);
  if (!verdict.passed()) {
    verdict.failure = fmt::format("launched again from a graph, {}{}", verdict.failure,
                                  may_stray ? "; a graph holds only the work on the stream that is given" : "");
  }
  return verdict;
}

/// Waits for the whole device on both sides, so that work on another stream fails in the graph, and not by a race.
void Checker::launch(const plan::Prepared& prepared, std::size_t kind, Poison poison,
                     const GuardedBuffer& workspace) const {
  fill(kind);
  poison_outputs(poison);
  workspace.reset(stream_.get());
  op_->set_up(prepared, addresses_, stream_.get());
  gpu::synchronize_device();
  op_->launch(prepared, addresses_, {workspace.data(), workspace.bytes()}, stream_.get());
  gpu::synchronize_device();
  copy_foreign_outputs(*op_, addresses_, plan::Foreign::Copy::from_launch);
}

GuardedBuffer Checker::workspace_for(const plan::Prepared& prepared) const {
  require_memory(*op_, "the workspace", prepared.plan.workspace_bytes);
  return {prepared.plan.workspace_bytes, options_.guard_bytes};
}

void Checker::fill(std::size_t kind) const {
  for (const GuardedBuffer& memory : memory_) {
    memory.reset(stream_.get());
  }
  op_->fill(kind, options_.seed, addresses_, stream_.get());
}

void Checker::poison_outputs(Poison poison) const {
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    if (buffers_[index].role == Role::out && memory_[index].bytes() > 0) {
      gpu::memset(addresses_[index], poison_byte(buffers_[index].type, poison), memory_[index].bytes(), stream_.get());
    }
  }
}

Checker::Expectations Checker::expect(std::size_t kind) const {
  fill(kind);
  Expectations expectations(buffers_.size());
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    if (is_watched(index, kind == 0 ? Pass::replayed : Pass::direct)) expectations[index].input_digest = digest(index);
  }
  if (!op_->has_reference()) return expectations;
  std::vector<std::vector<double>> outputs = run_reference(Poison::first);
  require_written(kind, outputs);
  for (std::size_t index = 0; index < buffers_.size(); ++index) expectations[index].output = std::move(outputs[index]);
  return expectations;
}

/// The buffers must be filled.
std::vector<std::vector<double>> Checker::run_reference(Poison poison) const {
  poison_outputs(poison);
  std::vector<gpu::DeviceBuffer> references;
  std::vector<void*> addresses;
  for (const plan::Buffer& buffer : buffers_) {
    const gpu::DeviceBuffer& reference = references.emplace_back(reference_bytes(buffer));
    reference.memset(kGarbageByte, stream_.get());
    addresses.push_back(reference.data());
  }
  stream_.synchronize();
  try {
    op_->reference(addresses_, addresses, stream_.get());
    stream_.synchronize();
  } catch (const NoDeviceError&) {
    throw;
  } catch (const Error& error) {
    throw ReferenceError(fmt::format("the reference failed: {}", error.what()));
  }
  std::vector<std::vector<double>> outputs(references.size());
  std::ranges::transform(references, outputs.begin(),
                         [&](const gpu::DeviceBuffer& one) { return one.download<double>(stream_.get()); });
  return outputs;
}

/// A value that looks like the poison may be right. It is not if it changes with the poison.
void Checker::require_written(std::size_t kind, const std::vector<std::vector<double>>& outputs) const {
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  std::vector<std::vector<double>> again;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const plan::Buffer& buffer = buffers_[index];
    if (buffer.role != Role::out) continue;
    const std::vector bytes(base::bytes_of(buffer.type), std::byte{poison_byte(buffer.type)});
    const double poison = to_doubles({buffer.name, buffer.type, {1}, Role::out, {}}, bytes).front();
    for (std::size_t at = 0; at < outputs[index].size(); ++at) {
      if (!same(outputs[index][at], poison)) continue;
      if (again.empty()) {
        fill(kind);
        again = run_reference(Poison::second);
      }
      if (same(again[index][at], poison)) continue;
      throw ReferenceError(fmt::format(
          "the reference failed: it leaves element {} of {} unwritten, or adds to the garbage that was there", at,
          buffer.name));
    }
  }
}

std::vector<std::byte> Checker::contents(std::size_t buffer) const {
  return gpu::download<std::byte>(addresses_[buffer], memory_[buffer].bytes(), stream_.get());
}

bool Checker::is_watched(std::size_t buffer, Pass pass) const {
  return buffers_[buffer].role == Role::in && (pass == Pass::replayed || memory_[buffer].bytes() <= kSmallInputBytes);
}

std::string Checker::digest(std::size_t buffer) const {
  const std::size_t bytes = memory_[buffer].bytes();
  std::string chunk;
  std::string digests;
  for (std::size_t start = 0; start < bytes; start += chunk.size()) {
    chunk.resize(std::min(kSmallInputBytes, bytes - start));
    gpu::download(chunk.data(), static_cast<const std::byte*>(addresses_[buffer]) + start, chunk.size(), stream_.get());
    digests += base::digest(chunk);
  }
  return digests;
}

std::string Checker::stray_write(const Expectations& expectations, const GuardedBuffer& workspace, Pass pass) const {
  if (const auto breach = workspace.breach(stream_.get())) {
    return fmt::format("the kernel wrote up to {} of the workspace", *breach);
  }
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    if (const auto breach = memory_[index].breach(stream_.get())) {
      return fmt::format("the kernel wrote up to {} of {}", *breach, buffers_[index].name);
    }
    if (is_watched(index, pass) && digest(index) != expectations[index].input_digest) {
      return fmt::format("the kernel changed its input {}", buffers_[index].name);
    }
  }
  return {};
}

Verdict Checker::judge(const Expectations& expectations, const GuardedBuffer& workspace, Pass pass) const {
  stream_.synchronize();
  const bool compares = op_->has_reference() || options_.holds_to_default;
  const Poison poison = pass == Pass::direct ? Poison::first : Poison::second;
  std::optional<Verdict> reported;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    if (compares && is_output(buffers_[index]) && (!reported || reported->passed())) {
      Verdict verdict = compare(buffers_[index], contents(index), expectations[index].output, poison);
      if (!reported || !verdict.passed()) {
        reported = std::move(verdict);
      }
    }
  }
  Verdict verdict = reported.value_or(Verdict{});
  // A stray write is the likelier cause, so it is named ahead of any wrong value.
  if (std::string stray = stray_write(expectations, workspace, pass); !stray.empty()) {
    verdict.failure = std::move(stray);
  }
  return verdict;
}

}  // namespace ridgeline::measure
