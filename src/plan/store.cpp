#include "plan/store.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Variant, header, kernel, defines, include_dirs, flags, symbols)
}  // namespace ridgeline::compile

namespace ridgeline::plan {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kFormat = 1;
constexpr std::uintmax_t kMaxWinnerBytes = std::uintmax_t{1} << 20U;

std::string file_name(const arch::Card& card, std::string_view op, std::string_view problem_class) {
  return fmt::format("{}-{}.json", card.name,
                     base::digest(fmt::format("{}\n{}\n{}", card.sm_count, op, problem_class)));
}

Winner read_winner(const fs::path& file) {
  std::error_code ignored;
  const bool small = fs::file_size(file, ignored) <= kMaxWinnerBytes;
  const json stored = json::parse(small ? base::read_file(file).value_or("") : "", nullptr, false);
  try {
    if (const int format = stored.at("format"); format != kFormat) {
      throw Error(fmt::format("has format {}, and this version reads format {}", format, kFormat));
    }
    return {.op = stored.at("op"),
            .problem_class = stored.at("class"),
            .tiling = Tiling::parse(stored.at("tiling").get<std::string>()),
            .variants = stored.at("variants"),
            .checked_against = stored.value("checked_against", ""),
            .unlisted_sources = stored.contains("unlisted_sources")
                                    ? std::optional(stored.at("unlisted_sources").get<std::string>())
                                    : std::nullopt};
  } catch (const json::exception&) {
    throw Error("is damaged");
  } catch (const InputError&) {
    throw Error("is damaged");
  }
}

/// Empty if the folder has no files.
std::string digest_folder(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error), end;
       entry != end; entry.increment(error)) {
    files.insert(entry->path());
  }
  std::string listing;
  for (const fs::path& file : files) {
    if (const auto text = base::read_file(file)) {
      listing += fmt::format("{} {}\n", base::digest(*text), file.lexically_relative(folder).string());
    }
  }
  return listing.empty() || error ? "" : base::digest(listing);
}

}  // namespace

Store::Store(fs::path folder, fs::path kernels)
    : folder_(std::move(folder)), kernels_(std::move(kernels)), kernels_digest_(digest_folder(kernels_)) {
  std::vector<std::string> troubles;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    try {
      if (entry->path().extension() == ".json") {
        winners_.emplace(entry->path().filename(), read_winner(entry->path()));
      }
    } catch (const Error& trouble) {
      troubles.push_back(fmt::format("{} {}", entry->path().string(), trouble.what()));
    }
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    troubles.push_back(fmt::format("{} cannot be read ({})", folder_.string(), error.message()));
  }
  if (!troubles.empty()) {
    base::warn(
        fmt::format("{}{}; the default tiling takes its place. Tune again, or delete it.", troubles.front(),
                    troubles.size() > 1 ? fmt::format(" ({} more files are unusable)", troubles.size() - 1) : ""));
  }
}

Store& Store::shared() {
  static Store store(base::cache_folder() / "tuned", base::resource_folder() / "kernels");
  return store;
}

std::optional<Tiling> Store::tiling(const arch::Card& card, std::string_view op, std::string_view problem_class,
                                    bool has_reference) {
  const std::scoped_lock lock(mutex_);
  const auto found = winners_.find(file_name(card, op, problem_class));
  if (found == winners_.end()) {
    return std::nullopt;
  }
  if (!has_reference && found->second.checked_against.empty()) {
    base::warn(fmt::format("the tuned tiling {} of {} was never checked, so the default is used. Tune again.",
                           found->second.tiling.to_string(), op));
    return std::nullopt;
  }
  try {
    for (const compile::Variant& variant : found->second.variants) {
      if (!cubin(variant, *card.architecture)) {
        compile::obtain(variant, *card.architecture);
      }
    }
    return found->second.tiling;
  } catch (const Error& error) {
    base::warn(
        fmt::format("the tuned tiling of {} ({}) has no cubin for this version and cannot be rebuilt, so the default "
                    "is used. Tune again. The cause: {}",
                    op, problem_class, error.what()));
    winners_.erase(found);
    return std::nullopt;
  }
}

std::optional<Tiling> Store::tiling(const arch::Card& card, const Op& op, bool has_reference) {
  const std::string problem_class = op.problem_class();
  std::optional<Tiling> found = tiling(card, op.name(), problem_class, has_reference);
  if (!found) return std::nullopt;
  std::optional<std::string> stored;
  {
    const std::scoped_lock lock(mutex_);
    const auto winner = winners_.find(file_name(card, op.name(), problem_class));
    if (winner != winners_.end()) stored = winner->second.unlisted_sources;
  }
  return stored && *stored != op.unlisted_sources(*found, card) ? std::nullopt : found;
}

std::vector<Winner> Store::winners(const arch::Card& card, std::string_view op) {
  const std::scoped_lock lock(mutex_);
  std::vector<Winner> found;
  for (const auto& [name, winner] : winners_) {
    if (name == file_name(card, op, winner.problem_class)) found.push_back(winner);
  }
  return found;
}

std::optional<compile::Cubin> Store::cubin(const compile::Variant& variant,
                                           const arch::Architecture& architecture) const {
  const std::string name = label(variant, architecture);
  return name.empty() ? std::nullopt : compile::read_cubin(cubin_file(name), name);
}

fs::path Store::save(const arch::Card& card, const Winner& winner, std::span<const compile::Cubin> cubins) {
  if (digest_folder(kernels_) != kernels_digest_) {
    throw Error(fmt::format("the kernels in {} changed meanwhile. Tune again.", kernels_.string()));
  }
  // The cubins come first, so that no reader finds a winner without them. A shipped one needs no copy.
  for (std::size_t index = 0; index < cubins.size(); ++index) {
    const compile::Variant& variant = winner.variants.at(index);
    const std::string name = label(variant, *card.architecture);
    if (!name.empty() && !compile::find_shipped(variant, *card.architecture)) {
      compile::write_cubin(cubin_file(name), name, cubins[index]);
    }
  }
  json stored = {{"format", kFormat},
                 {"card", card.full_name},
                 {"op", winner.op},
                 {"class", winner.problem_class},
                 {"tiling", winner.tiling.to_string()},
                 {"checked_against", winner.checked_against},
                 {"variants", winner.variants}};
  if (winner.unlisted_sources) stored["unlisted_sources"] = *winner.unlisted_sources;
  const std::string name = file_name(card, winner.op, winner.problem_class);
  base::write_file_atomically(folder_ / name, stored.dump(2, ' ', false, json::error_handler_t::replace) + "\n");
  const std::scoped_lock lock(mutex_);
  winners_[name] = winner;
  return folder_ / name;
}

std::string Store::label(const compile::Variant& variant, const arch::Architecture& architecture) const {
  if (kernels_digest_.empty() || !is_built_in(variant)) return {};
  return fmt::format("{} {} {}", kernels_digest_, architecture.target(), compile::to_string(variant));
}

fs::path Store::cubin_file(const std::string& label) const {
  return folder_ / "cubins" / (base::digest(label) + ".cubin");
}

std::optional<Tiling> tuned_tiling(const arch::Card& card, std::string_view op, std::string_view problem_class) {
  return Store::shared().tiling(card, op, problem_class);
}

}  // namespace ridgeline::plan
