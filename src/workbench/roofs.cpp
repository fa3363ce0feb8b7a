#include "workbench/roofs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <mutex>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::workbench {
namespace {

using measure::Roofs;

constexpr int kRoofsFormat = 1;

constexpr std::array<std::pair<std::string_view, double Roofs::*>, 6> kFields = {{
    {"dram_bytes", &Roofs::dram_bytes},
    {"l2_bytes", &Roofs::l2_bytes},
    {"shared_bytes", &Roofs::shared_bytes},
    {"fp32_flops", &Roofs::fp32_flops},
    {"tensor_16_flops", &Roofs::tensor_16_flops},
    {"launch_us", &Roofs::launch_us},
}};

std::filesystem::path file_of(const arch::Card& card) { return base::cache_folder() / "roofs" / (card.name + ".txt"); }

/// Lines of NAME = NUMBER.
Roofs parse_roofs(std::string_view text) {
  std::map<std::string_view, double> values;
  while (!text.empty()) {
    std::string_view line = base::take_until(text, '\n');
    const std::string_view name = base::trim(base::take_until(line, '='));
    line = base::trim(line);
    double value = 0;
    const auto [stop, failure] = std::from_chars(line.begin(), line.end(), value);
    if (failure == std::errc() && stop == line.end() && std::isfinite(value) && value >= 0) values[name] = value;
  }
  if (values.contains("format") && values["format"] != kRoofsFormat)
    throw Error(fmt::format("has format {}, and this version reads format {}", values["format"], kRoofsFormat));
  Roofs roofs;
  for (const auto& [name, field] : kFields) {
    const bool may_be_zero = field == &Roofs::tensor_16_flops;
    if (!values.contains("format") || !values.contains(name) || (values[name] == 0 && !may_be_zero))
      throw Error("is damaged");
    roofs.*field = values[name];
  }
  return roofs;
}

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::scoped_lock lock(mutex);
  if (given.insert(message).second) base::warn(message);
}

}  // namespace

std::filesystem::path store_roofs(const arch::Card& card, const Roofs& roofs) {
  std::string text = fmt::format("format = {}\n", kRoofsFormat);
  for (const auto& [name, field] : kFields) text += fmt::format("{} = {}\n", name, roofs.*field);
  base::write_file_atomically(file_of(card), text);
  return file_of(card);
}

std::optional<Roofs> stored_roofs(const arch::Card& card) {
  const std::filesystem::path file = file_of(card);
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return std::nullopt;
  std::string trouble;
  try {
    return parse_roofs(base::read_text_file(file, 1));
  } catch (const InputError&) {
    trouble = "cannot be read";
  } catch (const Error& error) {
    trouble = error.what();
  }
  warn_once(fmt::format("{} {}, so the listed roofs are used. Run `ridgeline devices --probe` again, or delete it.",
                        file.string(), trouble));
  return std::nullopt;
}

arch::Card with_stored_roofs(arch::Card card) {
  if (const std::optional<Roofs> roofs = stored_roofs(card)) {
    card.attainable.memory_bytes = roofs->dram_bytes;
    card.attainable.fp32 = roofs->fp32_flops;
    if (roofs->tensor_16_flops > 0) card.attainable.tensor_16 = roofs->tensor_16_flops;
    card.launch_us = roofs->launch_us;
    card.source = arch::PeakSource::measured;
  }
  return card;
}

arch::PeakSource source_of(const arch::Card& card, std::optional<arch::Unit> unit) {
  const auto rate = [unit](const arch::Peaks& peaks) { return unit ? peaks.flops(*unit) : peaks.memory_bytes; };
  if (rate(card.attainable) != rate(card.datasheet)) return arch::PeakSource::measured;
  const bool is_listed = std::ranges::find(arch::cards(), card.name, &arch::Card::name) != arch::cards().end();
  return is_listed ? arch::PeakSource::datasheet : arch::PeakSource::driver;
}

}  // namespace ridgeline::workbench
