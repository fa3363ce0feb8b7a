#include "compile/queue.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace ridgeline::compile {
namespace {

/// On Linux a priority belongs to one thread, and passes to the processes that it starts.
void lower_priority() {
  constexpr int kSteps = 5;
  const auto thread = static_cast<id_t>(gettid());
  setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + kSteps);
}

}  // namespace

Queue::Queue(Compiler compiler, std::size_t jobs) : compiler_(std::move(compiler)), workers_(jobs) {
  for (std::jthread& worker : workers_) {
    worker = std::jthread([this](const std::stop_token& closing) { work(closing); });
  }
}

Queue::~Queue() {
  const std::scoped_lock lock(mutex_);
  waiting_.clear();
  for (Job& job : running_) job.stop.request_stop();
}

void Queue::expect(std::span<const Variant> variants) {
  const std::scoped_lock lock(mutex_);
  waiting_.clear();
  for (const Variant& variant : variants) {
    if (!is_started(variant) && std::ranges::find(waiting_, variant) == waiting_.end()) waiting_.push_back(variant);
  }
  changed_.notify_all();
}

Outcome Queue::take(const Variant& variant) {
  std::unique_lock lock(mutex_);
  if (!is_started(variant)) {
    std::erase(waiting_, variant);
    waiting_.push_front(variant);
    if (running_.size() == workers_.size()) running_.back().stop.request_stop();
    changed_.notify_all();
  }
  const std::string key = to_string(variant);
  changed_.wait(lock, [&] { return finished_.contains(key); });
  return std::move(finished_.extract(key).mapped());
}

bool Queue::is_started(const Variant& variant) const {
  const auto is_its_job = [&](const Job& job) { return job.variant == variant && !job.stop.stop_requested(); };
  return finished_.contains(to_string(variant)) || std::ranges::any_of(running_, is_its_job);
}

void Queue::work(const std::stop_token& closing) {
  lower_priority();
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, closing, [this] { return !waiting_.empty(); })) {
    const auto job = running_.insert(running_.end(), {std::move(waiting_.front())});
    waiting_.pop_front();
    lock.unlock();
    Outcome outcome = compiler_(job->variant, job->stop.get_token());
    lock.lock();
    // A compiler that was stopped has failed through no fault of the variant.
    if (!job->stop.stop_requested()) finished_[to_string(job->variant)] = std::move(outcome);
    running_.erase(job);
    changed_.notify_all();
  }
}

}  // namespace ridgeline::compile
