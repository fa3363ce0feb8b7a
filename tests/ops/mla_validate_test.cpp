#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <limits>

#include "ops/mla/decode.hpp"
#include "support/mla_host.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::testing {
namespace {

using ::testing::HasSubstr;

constexpr const char* kAccepted = "nothing was thrown";

template <runtime::Scope kScope>
void check_decode(const MlaDecode& call) {
  ops::mla::DecodeCall whole{call};
  runtime::Runtime<ops::mla::DecodeOp>::check(whole, kScope);
}
constexpr auto kCheckShapes = check_decode<runtime::Scope::shapes>;
constexpr auto kCheckAll = check_decode<runtime::Scope::addresses>;

struct Change {
  const char* message;
  void (*apply)(MlaDecode&);
};

template <class T>
void misalign(T*& pointer, std::uintptr_t bytes) {
  pointer = reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(pointer) + bytes);
}

void expect_messages(const MlaCase& shape, void (*validate)(const MlaDecode&), std::initializer_list<Change> changes) {
  const MlaLayout layout(shape);
  const HostTensors tensors(layout);
  for (const Change& change : changes) {
    MlaDecode call = tensors.call();
    change.apply(call);
    EXPECT_THAT(thrown_message([&] { validate(call); }), HasSubstr(change.message));
  }
}

MlaCase usual() { return {.kv_heads = 2, .q_len = 2, .lengths = {70, 3}, .two_tensor_q = true}; }

TEST(MlaValidate, WhatNoShapeTellsIsRequired) {
  expect_messages({.types = kE4m3, .q_len = 2, .lengths = {9}}, kCheckAll,
                  {{kAccepted, [](MlaDecode&) {}},
                   {"softmax_scale is missing", [](MlaDecode& c) { c.softmax_scale.reset(); }},
                   {"causal is missing", [](MlaDecode& c) { c.causal.reset(); }},
                   {kAccepted, [](MlaDecode& c) { c.causal.reset(), c.q_len = 1; }},
                   {"cache.scale is missing", [](MlaDecode& c) { c.cache.scale = nullptr; }},
                   {"q_scale is missing", [](MlaDecode& c) { c.q_scale = nullptr; }}});
}

TEST(MlaValidate, AcceptsEveryTypeWidthAndStride) {
  for (const Types types : kAllTypes) {
    for (const Widths widths : std::span(kAllWidths).first(types.layout == CacheLayout::deepseek_v32 ? 1 : 4)) {
      for (int strides = 0; strides <= static_cast<int>(Strides::arbitrary); ++strides) {
        expect_messages({.types = types, .widths = widths, .lengths = {5}, .strides = static_cast<Strides>(strides)},
                        kCheckAll, {{kAccepted, [](MlaDecode&) {}}});
      }
    }
  }
}

TEST(MlaValidate, RefusesShapesAndOptions) {
  for (const auto validate : std::array<void (*)(const MlaDecode&), 2>{kCheckShapes, kCheckAll}) {
    expect_messages(
        usual(), validate,
        {{"batch is -1; it must be at least 0", [](MlaDecode& c) { c.batch = -1; }},
         {"q_len is -1", [](MlaDecode& c) { c.q_len = -1; }},
         {"q_tokens is -1", [](MlaDecode& c) { c.q_tokens = -1; }},
         {"heads is 0", [](MlaDecode& c) { c.heads = 0; }},
         {"kv_heads is 0", [](MlaDecode& c) { c.kv_heads = 0; }},
         {"heads is 16; it must be a multiple of kv_heads, which is 3", [](MlaDecode& c) { c.kv_heads = 3; }},
         {"q_len is 67108864 at 16 heads", [](MlaDecode& c) { c.q_len = 67108864; }},
         {"cache.pages is -1", [](MlaDecode& c) { c.cache.pages = -1; }},
         {"cache.pages is 2147483648", [](MlaDecode& c) { c.cache.pages = 2147483648; }},
         {kAccepted, [](MlaDecode& c) { c.cache.pages = 2147483647; }},
         {"cache.page_size is 0", [](MlaDecode& c) { c.cache.page_size = 0; }},
         {"table.width is -1", [](MlaDecode& c) { c.table.width = -1; }},
         {"latent/rope is 512/32", [](MlaDecode& c) { c.rope = 32; }},
         {"q is int16", [](MlaDecode& c) { c.dtype = static_cast<DataType>(7); }},
         {"layout is 9", [](MlaDecode& c) { c.cache.layout = static_cast<CacheLayout>(9); }},
         {"Set cache.layout to fp8", [](MlaDecode& c) { c.dtype = DataType::e4m3; }},
         {"softmax_scale is inf", [](MlaDecode& c) { c.softmax_scale = std::numeric_limits<float>::infinity(); }},
         {"softmax_scale is nan", [](MlaDecode& c) { c.softmax_scale = std::numeric_limits<float>::quiet_NaN(); }},
         {kAccepted, [](MlaDecode& c) { c.softmax_scale = -1; }},
         {"shard.world_size is 0", [](MlaDecode& c) { c.shard.world_size = 0; }},
         {"shard.rank is 1; it must be from 0 to 0", [](MlaDecode& c) { c.shard.rank = 1; }},
         {"shard.rank is -1", [](MlaDecode& c) { c.shard.rank = -1; }}});
  }
}

TEST(MlaValidate, RefusesWhatAV32CacheCannotHold) {
  expect_messages({.types = kV32, .lengths = {1}}, kCheckShapes,
                  {{"latent/rope is 512/0; a deepseek_v32", [](MlaDecode& c) { c.rope = 0; }},
                   {"kv_heads is 2; a deepseek_v32", [](MlaDecode& c) { c.kv_heads = 2; }},
                   {"dtype is fp16; a deepseek_v32", [](MlaDecode& c) { c.dtype = DataType::fp16; }},
                   {"dtype is e4m3; a deepseek_v32", [](MlaDecode& c) { c.dtype = DataType::e4m3; }}});
}

TEST(MlaValidate, RefusesPointers) {
  expect_messages(usual(), kCheckAll,
                  {{"q is null", [](MlaDecode& c) { c.q.data = nullptr; }},
                   {"cache is null", [](MlaDecode& c) { c.cache.data = nullptr; }},
                   {"table is null", [](MlaDecode& c) { c.table.data = nullptr; }},
                   {"lengths is null", [](MlaDecode& c) { c.lengths = nullptr; }},
                   {"out is null", [](MlaDecode& c) { c.out.data = nullptr; }},
                   {"shard.total_lengths is null", [](MlaDecode& c) { c.shard.world_size = 2; }},
                   {"q starts 8 bytes past", [](MlaDecode& c) { misalign(c.q.data, 8); }},
                   {"q_rope starts 8 bytes past", [](MlaDecode& c) { misalign(c.q_rope.data, 8); }},
                   {"cache starts 8 bytes past", [](MlaDecode& c) { misalign(c.cache.data, 8); }},
                   {"out starts 8 bytes past", [](MlaDecode& c) { misalign(c.out.data, 8); }},
                   {"lse starts 2 bytes past", [](MlaDecode& c) { misalign(c.lse.data, 2); }},
                   {"lengths starts 2 bytes past", [](MlaDecode& c) { misalign(c.lengths, 2); }},
                   {kAccepted, [](MlaDecode& c) { misalign(c.lse.data, 4); }},
                   {"q_scale is given", [](MlaDecode& c) { c.q_scale = c.lse.data; }},
                   {"cache.scale is given", [](MlaDecode& c) { c.cache.scale = c.lse.data; }}});
}

TEST(MlaValidate, RefusesStrides) {
  expect_messages(
      usual(), kCheckAll,
      {{"q has a stride of 516 along heads; it must be a multiple of 8 elements",
        [](MlaDecode& c) { c.q.head_stride = 516; }},
       {"q_rope has a stride of -4 along q_len", [](MlaDecode& c) { c.q_rope.token_stride = -4; }},
       {"out has a stride of 16385 along batch", [](MlaDecode& c) { ++c.out.request_stride; }},
       {"out has a stride of 0 along q_len, so its elements overlap", [](MlaDecode& c) { c.out.token_stride = 0; }},
       {"lse has a stride of 0 along heads", [](MlaDecode& c) { c.lse.head_stride = 0; }},
       {"cache has a stride of 580", [](MlaDecode& c) { c.cache.head_stride = 580; }},
       {"cache has a stride of -1152", [](MlaDecode& c) { c.cache.token_stride = -1152; }},
       {"cache has a stride of 549755813888", [](MlaDecode& c) { c.cache.page_stride = 549755813888; }},
       {kAccepted, [](MlaDecode& c) { c.cache.page_stride = 549755813880; }}});
  expect_messages({.types = kE4m3, .lengths = {1}}, kCheckAll,
                  {{"multiple of 16 elements", [](MlaDecode& c) { c.q.head_stride += 8; }},
                   {"multiple of 16 elements", [](MlaDecode& c) { c.cache.token_stride += 8; }},
                   {kAccepted, [](MlaDecode& c) { c.out.head_stride += 8; }}});
  expect_messages({.q_lens = {1, 1}, .lengths = {1, 1}}, kCheckAll,
                  {{kAccepted, [](MlaDecode& c) { c.q.request_stride = 1; }},
                   {"q has a stride of 1 along tokens", [](MlaDecode& c) { c.q.token_stride = 1; }}});
}

TEST(MlaValidate, EmptyTensorsNeedNoMemory) {
  expect_messages({}, kCheckAll, {{kAccepted, [](MlaDecode&) {}}});
  expect_messages({.q_len = 0, .lengths = {1}}, kCheckAll, {{kAccepted, [](MlaDecode&) {}}});
  expect_messages(usual(), kCheckAll,
                  {{kAccepted, [](MlaDecode& c) { c.cache = {.page_size = 64}; }},
                   {kAccepted, [](MlaDecode& c) { c.table = {}; }},
                   {kAccepted, [](MlaDecode& c) { c.lse = {}; }}});
}

TEST(MlaValidate, ShapesNeedNoPointers) {
  MlaDecode call;
  call.batch = 4;
  call.heads = 16;
  call.cache.page_size = 64;
  call.q_len = 67108863;
  EXPECT_NO_THROW(kCheckShapes(call));
}

TEST(MlaValidate, LengthsAreCutToTheTableAndTo2To30) {
  MlaDecode call;
  call.cache.page_size = 64;
  call.table.width = 3;
  EXPECT_EQ(ops::mla::max_length(call), 192);
  call.table.width = std::numeric_limits<std::int32_t>::max();
  EXPECT_EQ(ops::mla::max_length(call), 1073741824);
}

/// The refusal once one entry of one of the case's index arrays is changed.
std::string index_refusal(Region region, std::size_t index, std::int32_t value) {
  const MlaLayout layout(
      {.q_len = 2, .q_lens = {2, 0, 1}, .lengths = {9, 0, 18}, .page_size = 4, .rank = 1, .world_size = 2});
  PerRegion<Integers> arrays;
  for (const Region each : {kLengths, kTotals, kStarts, kTable}) arrays.at(each) = layout.integers(each);
  arrays.at(region).at(index) = value;
  return thrown_message([&] {
    ops::mla::check_indices(HostTensors(layout).call(),
                            {arrays[kLengths], arrays[kTotals], arrays[kStarts], arrays[kTable]});
  });
}

TEST(MlaValidate, NamesTheRequestWithABadIndex) {
  EXPECT_THAT(index_refusal(kLengths, 1, -1), HasSubstr("request 1 has length -1"));
  EXPECT_THAT(index_refusal(kLengths, 2, 21),
              HasSubstr("request 2 has length 21; a table of 5 pages of 4 allows 0 to 20"));
  EXPECT_THAT(index_refusal(kTotals, 0, 10), HasSubstr("request 0 has length 4 and total length 10"));
  EXPECT_THAT(index_refusal(kStarts, 0, -1), HasSubstr("request 0 has query tokens -1 to 2"));
  EXPECT_THAT(index_refusal(kStarts, 2, 1), HasSubstr("request 1 has query tokens 2 to 1"));
  EXPECT_THAT(index_refusal(kStarts, 3, 7), HasSubstr("request 2 has query tokens 2 to 7"));
  EXPECT_THAT(index_refusal(kStarts, 3, 5), HasSubstr("request 2 has 3 query tokens; q_len allows 2"));
  EXPECT_THAT(index_refusal(kTable, 0, -1), HasSubstr("request 0 has page -1 in column 0"));
  EXPECT_THAT(index_refusal(kTable, 12, 6), HasSubstr("request 2 has page 6 in column 2 of the table; the pool has 6"));
}

TEST(MlaValidate, IgnoresUnusedTableEntries) {
  EXPECT_EQ(index_refusal(kTable, 1, -5), kAccepted);
  EXPECT_EQ(index_refusal(kTable, 5, 99), kAccepted);
  EXPECT_EQ(index_refusal(kTable, 13, 99), kAccepted);
}

}  // namespace
}  // namespace ridgeline::testing
