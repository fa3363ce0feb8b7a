#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "gpu/device.hpp"
#include "measure/compare.hpp"
#include "measure/timing.hpp"
#include "messages.hpp"

namespace ridgeline::from_python {
namespace {

template <class Pointer>
Pointer pointer_at(const Json& request, const char* key) {
  return std::bit_cast<Pointer>(request.at(key).get<std::uintptr_t>());
}

}  // namespace

/// Both arrays are packed, in host memory.
Json compare(const Json& request, Callback /*callback*/) {
  const plan::Buffer buffer = read_buffer(request.at("buffer"), request.at("tolerance"));
  const measure::Verdict verdict =
      measure::compare(buffer, {pointer_at<const std::byte*>(request, "actual"), plan::byte_count(buffer)},
                       {pointer_at<const double*>(request, "expected"), plan::element_count(buffer)});
  return {{"error", verdict.error}, {"failure", verdict.failure}};
}

Json count_copies(const Json& request, Callback /*callback*/) {
  return measure::count_copies(request.at("bytes"), gpu::current_device().card.l2_bytes, SIZE_MAX).count;
}

Json enqueue_ordinary_kernel(const Json& request, Callback /*callback*/) {
  measure::enqueue_ordinary_kernel(pointer_at<Stream>(request, "stream"));
  return nullptr;
}

/// The median of each loop.
Json time_loops(const Json& request, Callback callback) {
  std::vector<measure::Loop> loops;
  for (const std::size_t calls : request.at("calls")) {
    loops.push_back({[callback, loop = loops.size()] { tell(callback, {{"verb", "replay"}, {"loop", loop}}); }, calls});
  }
  Json medians = Json::array();
  for (const measure::Timing& timing : measure::time_loops(loops, pointer_at<Stream>(request, "stream")))
    medians.push_back(timing.median_us);
  return medians;
}

/// The line number and the cells of each row that is not blank.
Json read_table(const Json& request, Callback /*callback*/) {
  const std::string contents = base::read_text_file(request.at("path"), request.at("max_mebibytes"));
  std::string_view first = base::trim(contents);
  first = base::take_line(first);
  const char separator =
      std::ranges::max(base::kSeparators, {}, [&](char each) { return std::ranges::count(first, each); });
  Json rows = Json::array();
  base::Row row;
  std::size_t line = 1;
  for (std::string_view text = contents; !text.empty(); ++line) {
    row.split(base::take_line(text), separator);
    line += row.complete(text);
    if (row.is_blank()) continue;
    Json cells = Json::array();
    for (std::size_t column = 0; column < row.size(); ++column) cells.push_back(row.text(column));
    rows.push_back({line, cells});
  }
  return rows;
}

}  // namespace ridgeline::from_python
