// A sparse call on packed tensors, as its reference and its input generator see it.
#pragma once

#include "attention/formats.hpp"
#include "mla/reference_view.hpp"

namespace ridgeline::mla::reference {

using formats::Encoding;

/// A pool, and [queries, topk] slots of it.
struct List {
  Encoding encoding = Encoding::plain;
  bool fp16 = false;
  bool page_scales = false;
  uint8_t* pool = nullptr;
  int64_t page_bytes = 0;
  int token_bytes = 0;
  int page_size = 1;
  int slots = 0;
  const int* indices = nullptr;
  const int* lengths = nullptr;  ///< [queries]
  int topk = 0;
};

struct SparseView {
  int64_t queries = 0;
  int heads = 0;
  int width = 0;
  Format q_format = Format::bf16;
  uint8_t* q = nullptr;
  List lists[2];
  const float* sink = nullptr;
};

struct SparseInputs {
  uint64_t seed = 1;
  float q_deviation = 1;
  bool has_holes = false;

  /// A hole is a slot that is never selected, and is left as it was.
  [[nodiscard]] bool is_hole(int slot) const { return has_holes && slot % 5 == 3; }
};

}  // namespace ridgeline::mla::reference
