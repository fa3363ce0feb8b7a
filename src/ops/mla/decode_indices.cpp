// The check of a decode call's lengths, query ranges and pages, for debugging.
#include <vector>

#include "gpu/handles.hpp"
#include "ops/mla/decode.hpp"

namespace ridgeline::ops::mla {
namespace {

constexpr runtime::Refuser kRefuse = runtime::Refuser::for_cpp("mla_decode");

using Integers = std::vector<std::int32_t>;

Integers download(const std::int32_t* data, std::size_t count, Stream stream) {
  return data == nullptr ? Integers{} : gpu::download<std::int32_t>(data, count, stream);
}

Integers download_table(const MlaDecode& call, Stream stream) {
  const std::size_t width = call.table.width;
  Integers table(call.batch * width);
  const bool packed = call.table.stride == call.table.width;
  const std::size_t piece = packed ? table.size() : width;
  for (std::int64_t row = 0; row * piece < table.size(); ++row) {
    gpu::download(&table[row * piece], call.table.data + row * call.table.stride, piece * sizeof(std::int32_t), stream);
  }
  return table;
}

void check_length(const MlaDecode& call, const Indices& indices, std::size_t request) {
  const std::int32_t length = indices.lengths[request];
  if (length < 0 || length > max_length(call)) {
    kRefuse("request {} has length {}; a table of {} pages of {} allows 0 to {}. Fix lengths, or widen the table.",
            request, length, call.table.width, call.cache.page_size, max_length(call));
  }
  if (indices.total_lengths.empty()) {
    return;
  }
  const std::int64_t total = indices.total_lengths[request];
  const std::int64_t share = (total + call.shard.world_size - 1 - call.shard.rank) / call.shard.world_size;
  if (total < 0 || length != share) {
    kRefuse("request {} has length {} and total length {}, of which rank {} of {} holds {}. Make the two agree.",
            request, length, total, call.shard.rank, call.shard.world_size, std::max<std::int64_t>(share, 0));
  }
}

void check_query_range(const MlaDecode& call, const Indices& indices, std::size_t request) {
  const std::int32_t first = indices.q_starts[request];
  const std::int32_t end = indices.q_starts[request + 1];
  if (first < 0 || end < first || end > call.q_tokens) {
    kRefuse("request {} has query tokens {} to {}; they must rise from 0 to at most q_tokens, {}. Fix q_starts.",
            request, first, end, call.q_tokens);
  }
  if (end - first > call.q_len) {
    kRefuse("request {} has {} query tokens; q_len allows {}. Raise q_len.", request, end - first, call.q_len);
  }
}

void check_pages(const MlaDecode& call, const Indices& indices, std::size_t request) {
  const auto row = indices.table.subspan(request * call.table.width, call.table.width);
  for (std::int64_t column = 0; column * call.cache.page_size < indices.lengths[request]; ++column) {
    if (row[column] < 0 || row[column] >= call.cache.pages) {
      kRefuse("request {} has page {} in column {} of the table; the pool has {} pages. Fix the table or the length.",
              request, row[column], column, call.cache.pages);
    }
  }
}

}  // namespace

void check_indices(const MlaDecode& call, const Indices& indices) {
  for (std::size_t request = 0; request < indices.lengths.size(); ++request) {
    check_length(call, indices, request);
    if (!indices.q_starts.empty()) {
      check_query_range(call, indices, request);
    }
    check_pages(call, indices, request);
  }
}

void check_indices(const MlaDecode& call, Stream stream) {
  if (gpu::is_capturing(stream))
    kRefuse("the stream is being captured, and the check must wait for it. Call it outside.");
  gpu::synchronize(stream);
  if (DecodeOp::is_empty(call)) return;
  const std::size_t batch = call.batch;
  const Integers lengths = download(call.lengths, batch, stream);
  const Integers total_lengths = download(call.shard.total_lengths, batch, stream);
  const Integers q_starts = download(call.q_starts, batch + 1, stream);
  const Integers table = download_table(call, stream);
  check_indices(call, {lengths, total_lengths, q_starts, table});
}

}  // namespace ridgeline::ops::mla
