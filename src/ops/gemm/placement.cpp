#include "ops/gemm/placement.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace ridgeline::ops::gemm {
namespace {

using device::Placement;

// The SMs of each GPC of an H100 SXM or H200, as clusters see them. The other SMs take clusters of at most two blocks.
constexpr std::array kGpcSms{16, 16, 16, 16, 16, 18, 18, 8};
constexpr int kLoneSms = 8;
constexpr int kSms = std::accumulate(kGpcSms.begin(), kGpcSms.end(), kLoneSms);
static_assert(kSms == Placement::kMaxBlocks);

using Order = std::array<std::uint8_t, kSms>;

int lone_clusters(int cluster) { return cluster <= 2 ? kLoneSms / cluster : 0; }

int most_clusters(int cluster) {
  int count = lone_clusters(cluster);
  for (const int sms : kGpcSms) count += sms / cluster;
  return count;
}

// The first `count` clusters of a launch, with those of each GPC together. Single blocks fill one GPC after another.
// Clusters take the lone SMs, and then go round the GPCs that have room. The round starts at any GPC, so the clusters
// that start after the small GPC is full may lie in the next one instead.
Order clusters_by_gpc(int count, int cluster) {
  Order order{};
  std::iota(order.begin(), order.end(), 0);
  if (cluster == 1) return order;
  std::array<int, kSms> gpc_of{};
  int next = lone_clusters(cluster);
  for (int taken = cluster; next < count; taken += cluster) {
    for (int gpc = 0; gpc < std::ssize(kGpcSms); ++gpc) {
      if (taken <= kGpcSms.at(gpc)) gpc_of.at(next++) = 1 + gpc;
    }
  }
  std::stable_sort(order.begin(), order.begin() + count, [&](int a, int b) { return gpc_of.at(a) < gpc_of.at(b); });
  return order;
}

// The `count` work tiles of a wave, in strips of about `patch_rows` rows that run to and fro.
Order tiles_by_patch(int count, int raster_rows, int patch_rows) {
  Order order{};
  int next = 0;
  const int strip = even_strip(raster_rows, patch_rows);
  const int columns = sm90::ceil_div(count, raster_rows);
  for (int top = 0; top < raster_rows; top += strip) {
    for (int step = 0; step < columns; ++step) {
      const int column = top / strip % 2 == 0 ? step : columns - 1 - step;
      for (int row = top; row < std::min(top + strip, raster_rows); ++row) {
        if (const int tile = column * raster_rows + row; tile < count) order.at(next++) = tile;
      }
    }
  }
  return order;
}

}  // namespace

int sms_in_clusters(int sm_count, int cluster) {
  return std::max(sm_count * most_clusters(cluster) * cluster / kSms, 1);
}

int patch_rows(int cluster, int a_bytes, int b_bytes) {
  const int tiles = kUsualGpcSms / cluster;
  return std::clamp(static_cast<int>(std::lround(std::sqrt(1.0 * tiles * b_bytes / a_bytes))), 1, tiles);
}

std::int32_t even_strip(std::int32_t rows, std::int32_t wanted) {
  return std::max(sm90::ceil_div(rows, std::max((rows + wanted / 2) / wanted, 1)), 1);
}

std::optional<Placement> place_clusters(const device::Schedule& schedule, int cluster, int patch_rows, int sm_count) {
  const int count = schedule.clusters;
  const int raster_rows = schedule.whole_rows.value;
  const bool is_in_order = cluster == 1 && even_strip(raster_rows, patch_rows) == raster_rows;
  if (is_in_order || sm_count != kSms || count > most_clusters(cluster)) return std::nullopt;
  const Order clusters = clusters_by_gpc(count, cluster);
  const Order tiles = tiles_by_patch(count, raster_rows, patch_rows);
  Placement placement;
  for (int place = 0; place < count; ++place)
    std::fill_n(&placement.first_tiles[clusters.at(place) * cluster], cluster, tiles.at(place));
  return placement;
}

}  // namespace ridgeline::ops::gemm
