// A test case of sparse MLA on the device, judged by attention in float64 on the host.
//
// Slots that nothing selects hold NaN, as do the outputs, the workspace, and a band on both sides of each allocation.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "gpu/sparse_pool.hpp"
#include "measure/memory.hpp"
#include "ops/mla/sparse.hpp"
#include "support/gpu.hpp"

namespace ridgeline::testing {

struct ListCase {
  CacheLayout layout = CacheLayout::plain;
  int topk = 0;
  int page_size = 16;
  int slots = 96;                       ///< at least
  int bad_percent = 10;                 ///< of the indices, which are outside the pool
  std::vector<std::int32_t> lengths{};  ///< repeated over the query tokens; none if empty
  bool repeats = true;  ///< Otherwise a list has no slot twice, and the pool must be large enough for that.
};

struct SparseCase {
  int heads = 16;
  int batch = 2;
  int q_len = 1;
  ListCase selection{.topk = 150};
  ListCase extra{};
  int rope = 64;  ///< of a plain cache
  DataType dtype = DataType::bf16;
  double q_size = 1;       ///< with 0 all tokens weigh the same, so one that is lost shows
  int cache_exponent = 0;  ///< Cached values are about 2 to this power.
  bool sink = false;
  bool max_logits = false;
  bool strided = false;  ///< q in two tensors with heads outermost, and padding in the pages and the lists
  bool batch_invariant = false;
  std::optional<float> softmax_scale{};
  std::string tiling{};  ///< changes to the default
  unsigned seed = 1;
};

class SparseScenario {
 public:
  SparseScenario(SparseCase shape, Stream stream);

  /// Changes to it hold for later launches.
  [[nodiscard]] MlaSparse& call() { return call_; }
  /// Sets the first selection's indices for one query token.
  void select(int query, const std::vector<std::int32_t>& indices);

  /// Only enqueues.
  void launch() const;
  [[nodiscard]] std::vector<std::uint16_t> out() const;
  [[nodiscard]] ::testing::AssertionResult right() const;

 private:
  struct List {
    HostPool pool;
    std::vector<Values> tokens{};  ///< empty for a slot that holds NaN
    std::vector<std::int32_t> indices{};
    std::vector<std::int32_t> lengths{};
    int topk = 0;
    int stride = 0;
  };
  struct Row {
    Values out;
    double lse;
    double max_logit;
  };

  [[nodiscard]] int queries() const { return shape_.batch * shape_.q_len; }
  void* allocate(std::size_t bytes);
  template <class T>
  T* upload(const std::vector<T>& values);
  void make_queries();
  Selection make_list(const ListCase& shape);
  [[nodiscard]] Row attend(int query, int head) const;

  SparseCase shape_;
  Stream stream_;
  std::mt19937 random_;
  int width_;
  std::deque<measure::GuardedBuffer> memory_;
  Values q_;  // [query, head, column]
  std::vector<float> sink_;
  std::vector<List> lists_;
  ops::mla::SparseCall call_;
  plan::Prepared prepared_;
  Workspace workspace_;
};

class SparseTest : public GpuTest {
 protected:
  void check(const SparseCase& shape) const;
};

}  // namespace ridgeline::testing
