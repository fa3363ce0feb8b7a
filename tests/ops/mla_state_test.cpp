// What mla_append and merge_states refuse before they need a GPU. Their results are tested in tests/python.
#include "ridgeline/mla_state.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "support/sandbox.hpp"

namespace ridgeline {
namespace {

using ::testing::HasSubstr;

alignas(16) std::array<float, 8> memory;

template <class Change>
std::string append_refusal(const Change& change) {
  MlaAppend call;
  call.tokens = 2;
  call.kv = {memory.data(), call.width, 0};
  call.slots = memory.data();
  call.cache = {.data = memory.data(), .pages = 1, .page_size = 2, .token_stride = call.width};
  change(call);
  return testing::thrown_message([&] { mla_append(call, nullptr); });
}

template <class Change>
std::string merge_refusal(const Change& change) {
  MergeStates call;
  call.parts = call.batch = call.heads = 1;
  call.outs.first.data = call.out.data = memory.data();
  call.lses.first.data = memory.data();
  change(call);
  return testing::thrown_message([&] { merge_states(call, nullptr); });
}

TEST(MlaAppend, RefusesBadShapes) {
  EXPECT_THAT(append_refusal([](auto& call) { call.tokens = -1; }), HasSubstr("tokens is -1"));
  EXPECT_THAT(append_refusal([](auto& call) { call.width = 100; }), HasSubstr("width is 100; it must be a multiple"));
  EXPECT_THAT(append_refusal([](auto& call) { call.rope = 576; }), HasSubstr("width is 576; it must be at least 584"));
  EXPECT_THAT(append_refusal([](auto& call) { call.dtype = DataType::e4m3; }), HasSubstr("dtype must be bfloat16"));
  EXPECT_THAT(append_refusal([](auto& call) { call.cache.page_size = 0; }), HasSubstr("cache.page_size is 0"));
  EXPECT_THAT(append_refusal([](auto& call) {
                call.width = 320;
                call.cache.layout = CacheLayout::deepseek_v32;
              }),
              HasSubstr("the deepseek_v32 layout needs 576"));
}

TEST(MlaAppend, RefusesBadPointers) {
  EXPECT_THAT(append_refusal([](auto& call) { call.rope = 64; }), HasSubstr("kv_rope is null"));
  EXPECT_THAT(append_refusal([](auto& call) { call.kv.data = &memory[1]; }), HasSubstr("kv starts 4 bytes past"));
  EXPECT_THAT(append_refusal([](auto& call) { call.cache.token_stride = 580; }),
              HasSubstr("stride of 580 along page_size"));
  EXPECT_THAT(append_refusal([](auto& call) { call.cache.scale = memory.data(); }), HasSubstr("cache.scale is given"));
  EXPECT_THAT(append_refusal([](auto& call) { call.slots = nullptr; }), HasSubstr("slots is null"));
}

TEST(MergeStates, RefusesBadCalls) {
  EXPECT_THAT(merge_refusal([](auto& call) { call.parts = 0; }), HasSubstr("parts is 0"));
  EXPECT_THAT(merge_refusal([](auto& call) { call.latent = 12; }), HasSubstr("latent is 12"));
  EXPECT_THAT(merge_refusal([](auto& call) { call.parts = 2, call.outs.part_stride = 4; }),
              HasSubstr("outs has a stride of 4"));
  EXPECT_THAT(merge_refusal([](auto& call) { call.lses = {}; }), HasSubstr("lses is null"));
  EXPECT_THAT(merge_refusal([](auto& call) { call.heads = 2; }), HasSubstr("out has a stride of 0 along heads"));
}

TEST(MlaState, EmptyCallsNeedNoPointers) {
  EXPECT_NO_THROW(mla_append({.kv = {}, .kv_rope = {}, .cache = {.page_size = 1}}, nullptr));
  EXPECT_NO_THROW(merge_states({.parts = 2, .outs = {}, .lses = {}, .out = {}, .lse = {}}, nullptr));
}

}  // namespace
}  // namespace ridgeline
