// A record is packed: the digest of its findings, that of what was at its paths, and those paths.
#include "compile/lookups.hpp"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include <fmt/format.h>

#include "base/files.hpp"
#include "compile/packing.hpp"
#include "compile/trace_format.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;
using std::chrono::nanoseconds;

/// A file's times are coarse, so a second change this soon after the first may leave its stamp as it was.
constexpr std::chrono::milliseconds kTick{20};
/// The same interval on the file systems with the coarsest times.
constexpr std::chrono::seconds kCoarsestTick{2};

enum RecordField : std::size_t { kFindings, kStates, kFirstPath };

nanoseconds since_epoch(const timespec& time) { return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec); }

nanoseconds file_clock_now() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return since_epoch(now);
}

struct Status {
  std::uint64_t stamp = 0;  ///< 0 if nothing is there
  nanoseconds changed{};
  bool is_file = false;
};

Status status_of(const char* path) {
  struct stat status {};
  if (stat(path, &status) != 0) return {};
  const nanoseconds changed = since_epoch(status.st_ctim);
  const std::array<std::uint64_t, 5> facts{status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size),
                                           static_cast<std::uint64_t>(since_epoch(status.st_mtim).count()),
                                           static_cast<std::uint64_t>(changed.count())};
  return {XXH3_64bits(facts.data(), sizeof facts) | 1U, changed, S_ISREG(status.st_mode)};
}

/// CuTe and CUDA have a thousand headers, which a process reads only once while their stamps hold.
std::string digest_of_file(const std::string& path, const Status& status) {
  static std::mutex mutex;
  static auto& known = *new std::unordered_map<std::uint64_t, std::string>;
  if (!status.is_file) return {};
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = known.find(status.stamp); found != known.end()) return found->second;
  }
  const bool is_settled = file_clock_now() - status.changed > kCoarsestTick;
  const std::optional<std::string> text = base::read_file(path, kMaxSourceMebibytes);
  std::string result = text ? base::digest(*text) : "";
  if (is_settled && stamp_of(path.c_str()) == status.stamp) {
    const std::scoped_lock lock(mutex);
    known.emplace(status.stamp, result);
  }
  return result;
}

/// One absent folder stands for all the files that were looked for in it.
std::string first_absent_part(fs::path path) {
  while (path.has_parent_path() && stamp_of(path.parent_path().c_str()) == 0) path = path.parent_path();
  return path;
}

fs::path record_file(const std::string& key) { return base::cache_folder() / "lookups" / (key + ".zst"); }

/// Adds what is there to `states`, in which a folder differs from nothing: it may hold files that were looked for.
Lookup look_up(const std::string& path, const Status& status, std::string& states) {
  Lookup lookup{path, digest_of_file(path, status)};
  states.append(status.stamp == 0 ? "-" : "+").append(lookup.digest);
  return lookup;
}

}  // namespace

std::optional<Findings> recall_lookups(const std::string& key) {
  const std::vector<std::string> fields = unpack(base::read_file(record_file(key)).value_or(""));
  if (fields.size() < kFirstPath) return std::nullopt;
  Findings findings{fields[kFindings], {}};
  std::string states;
  try {
    for (const std::string& path : std::span(fields).subspan(kFirstPath)) {
      findings.lookups.push_back(look_up(path, status_of(path.c_str()), states));
    }
  } catch (const InputError&) {
    return std::nullopt;  // A file has grown too large, and may no longer be included.
  }
  if (fields[kStates] != base::digest(states)) return std::nullopt;
  return findings;
}

std::optional<Findings> record_lookups(const std::string& key, const std::function<std::vector<std::string>()>& trace) {
  const nanoseconds start = file_clock_now();
  const std::vector<std::string> paths = trace();
  if (paths.empty()) return std::nullopt;

  Lookups lookups;
  std::string states;
  std::string found;
  std::unordered_set<std::string> tried;
  std::unordered_set<std::string> absent;
  bool was_edited_meanwhile = false;
  for (const std::string& path : paths) {
    if (!tried.insert(path).second) continue;
    const Status status = status_of(path.c_str());
    if (status.stamp == 0) {
      const auto [part, is_new] = absent.insert(first_absent_part(path));
      if (is_new) lookups.push_back(look_up(*part, status, states));
      continue;
    }
    lookups.push_back(look_up(path, status, states));
    found += fmt::format("{} {},", tried.size(), lookups.back().digest);
    const nanoseconds changed = status_of(path.c_str()).changed;
    was_edited_meanwhile |= status.is_file && changed > start && changed <= file_clock_now() + kTick;
  }
  Findings findings{base::digest(found), std::move(lookups)};
  if (was_edited_meanwhile) return findings;

  states = base::digest(states);
  std::vector<std::string_view> fields{findings.digest, states};
  for (const Lookup& lookup : findings.lookups) fields.emplace_back(lookup.path);
  try {
    base::write_file_atomically(record_file(key), pack(fields));
  } catch (const Error&) {
    return findings;  // Storing the cubin will warn of it.
  }
  return findings;
}

std::uint64_t stamp_of(const char* path) { return status_of(path).stamp; }

Watch::Watch(std::span<const Lookup> lookups) {
  for (const Lookup& lookup : lookups) {
    if (!lookup.digest.empty()) {
      files_.emplace_back(lookup.path, stamp_of(lookup.path.c_str()));
    } else if (stamp_of(lookup.path.c_str()) == 0) {
      const std::string path = fs::absolute(lookup.path).parent_path();
      const auto known = std::ranges::find(folders_, path, &Folder::path);
      Folder& folder = known != folders_.end() ? *known : folders_.emplace_back();
      folder.path = path;
      folder.absent.push_back(lookup.path);
    }
  }
}

bool Watch::has_changed() const {
  for (const auto& [path, stamp] : files_) {
    if (stamp_of(path.c_str()) != stamp) return true;
  }
  for (const Folder& folder : folders_) {
    const Status status = status_of(folder.path.c_str());
    if (status.stamp == folder.stamp) continue;
    const bool is_settled = file_clock_now() - status.changed > kTick;
    for (const std::string& path : folder.absent) {
      if (stamp_of(path.c_str()) != 0) return true;
    }
    if (is_settled) folder.stamp = status.stamp;
  }
  return false;
}

}  // namespace ridgeline::compile
