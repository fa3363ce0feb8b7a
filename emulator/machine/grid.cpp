// The scheduler. It seeks out the orders that hardware allows and rarely shows: warps run for stretches of very
// different lengths, some only when no other can, and half of the copies land only when every warp is waiting.
#include "emulator/machine/grid.hpp"

#include <algorithm>
#include <utility>

namespace ridgeline::emulator {
namespace {

constexpr u64 kNever = ~u64{0};
constexpr u64 kMostCyclesWithoutEffect = u64{1} << 31;

template <class T>
T take(std::vector<T>& items, std::size_t index) {
  std::swap(items[index], items.back());
  T item = std::move(items.back());
  items.pop_back();
  return item;
}

}  // namespace

u64 Grid::random(u64 below) {
  random_ = random_ * 6364136223846793005 + 1442695040888963407;  // Knuth's MMIX generator
  return (random_ >> 33) % below;
}

void Grid::run() {
  admit_clusters();
  while (!clusters_.empty()) {
    if (clock_ >= next_due_) {
      next_due_ = kNever;
      for (std::size_t flight = flights_.size(); flight-- > 0;) {
        if (flights_[flight].due <= clock_) land(flight);
      }
      for (const Flight& flight : flights_) next_due_ = std::min(next_due_, flight.due);
    }
    if (clock_ >= next_report_) report_progress();
    if (clock_ - last_progress_ > kMostCyclesWithoutEffect) report_standstill("endless loop: nothing is written");
    if (!ready_[0].empty() || !ready_[1].empty()) {
      run_a_warp();
    } else if (!flights_.empty()) {
      land(random(flights_.size()));
    } else {
      stall();
    }
  }
  for (const std::shared_ptr<Transfer>& transfer : last_transfers_) transfer->finish();
}

void Grid::report_progress() {
  constexpr u64 kCyclesBetweenReports = 1 << 16;
  next_report_ = clock_ + kCyclesBetweenReports;
  const u64 done = (next_cluster_ - clusters_.size()) * volume(launch_.cluster);
  if (launch_.watcher != nullptr && !launch_.watcher->goes_on(launch_.program->title, done, volume(launch_.grid))) {
    fault("the launch was stopped");
  }
}

void Grid::admit_clusters() {
  const u64 total = volume(launch_.grid) / volume(launch_.cluster);
  while (next_cluster_ < total && clusters_.size() < launch_.resident_clusters) {
    clusters_.emplace_back(*this, next_cluster_++);
  }
}

void Grid::make_ready(Warp& warp) { ready_[random(8) == 0 ? 1 : 0].push_back(&warp); }

void Grid::run_a_warp() {
  const bool lazy = ready_[0].empty() || (!ready_[1].empty() && random(256) == 0);
  std::vector<Warp*>& queue = ready_[lazy ? 1 : 0];
  Warp& warp = *take(queue, random(queue.size()));
  if (launch_.overlaps_launch != 0) recent_ = {};
  const int allowed = 8 << random(11);
  int budget = allowed;
  Warp::State state = Warp::State::ready;
  Races& races = warp.block().cluster().races;
  races.running = &warp;
  try {
    state = warp.run(budget, stalls_ != 0);
    if (state == Warp::State::exited) warp.block().retire(warp);
  } catch (const Fault& error) {
    fault("%s\n  in %s, at %s", error.what(), warp.name().c_str(), launch_.program->place(warp.pc()).c_str());
  }
  races.running = nullptr;
  clock_ += allowed - budget;
  if (state == Warp::State::ready) queue.push_back(&warp);
  if (state == Warp::State::waiting) warp.block().sleepers.push_back(&warp);
  if (state == Warp::State::exited) retire(warp);
}

void Grid::retire(Warp& warp) {
  note_progress();
  Block& block = warp.block();
  if (!block.exited()) return;
  for (std::size_t flight = flights_.size(); flight-- > 0;) {
    if (flights_[flight].transfer->barrier.block == &block) land(flight);  // which is a fault
  }
  const Cluster* const cluster = &block.cluster();
  if (!cluster->exited()) return;
  clusters_.remove_if([&](const Cluster& each) { return &each == cluster; });
  admit_clusters();
}

void Grid::start(std::shared_ptr<Transfer> transfer, const Warp& issuer) {
  const u64 due = random(2) == 0 ? kNever : clock_ + (u64{16} << random(12));
  next_due_ = std::min(next_due_, due);
  issuer.block().cluster().races.release(issuer, transfer->issuer_clock);
  flights_.push_back({std::move(transfer), due, &issuer, issuer.pc()});
  note_progress();
}

void Grid::land(std::size_t flight) {
  const Flight landing = take(flights_, flight);
  try {
    landing.transfer->finish();
  } catch (const Fault& error) {
    fault("%s\n  of the copy that %s began at %s", error.what(), landing.issuer->name().c_str(),
          launch_.program->place(landing.pc).c_str());
  }
}

// Waits may time out, and loops may watch global memory, so every warp gets many more looks before this gives up.
void Grid::stall() {
  if (stalls_++ > kMostStalls + 4) report_standstill("deadlock: every warp is waiting");
  if (!is_deadlocked()) obstacles_.clear();
  clock_ += u64{1} << stalls_ / 8;  // for those that sleep until a certain time
  for (Cluster& cluster : clusters_) {
    for (Block& block : cluster.blocks()) block.wake();
  }
}

void Grid::note_obstacle(const std::string& line) {
  if (std::ranges::find(obstacles_, line) == obstacles_.end()) obstacles_.push_back(line);
}

void Grid::report_standstill(const char* headline) {
  constexpr u32 kMostBlocks = 4;
  std::string report = std::string(headline) + "\n";
  u32 blocks = 0;
  for (Cluster& cluster : clusters_) {
    for (Block& block : cluster.blocks()) {
      if (block.exited() || ++blocks > kMostBlocks) continue;
      for (const Warp& warp : block.warps()) report += warp.places();
      for (const std::string& line : obstacles_) report += line.starts_with(block.name()) ? "  " + line + "\n" : "";
    }
  }
  if (blocks > kMostBlocks) report += text("  and %u more blocks\n", blocks - kMostBlocks);
  report.pop_back();
  throw Fault(report);
}

void Grid::admit(const Warp& warp, u64 address, u64 bytes, bool writes) {
  Allocation& allocation = require_allocation(address, bytes);
  if (writes && allocation.read_only) fault("a write to constant memory or to a kernel's parameter");
  const bool is_unfinished = launch_.overlaps_launch != 0 && !warp.block().follows_earlier_kernels &&
                             allocation.last_writer == launch_.overlaps_launch;
  if (!writes) is_recent_unfinished_ = is_unfinished;
  if (is_unfinished) {
    const auto holds = [&](const AddressRange& range) { return range.holds(address, bytes); };
    if (writes || std::ranges::none_of(allocation.published, holds))
      fault("race: memory that the previous kernel writes is used before griddepcontrol.wait");
  }
  if (writes && allocation.last_writer != launch_.number) allocation.published.clear();
  if (writes) allocation.last_writer = launch_.number;
  recent_[writes ? 1 : 0] = &allocation;
}

}  // namespace ridgeline::emulator
