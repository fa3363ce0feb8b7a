#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "support/sandbox.hpp"
#include "targets/mla/problem.hpp"
#include "targets/mla/sparse_problem.hpp"

namespace ridgeline::targets::mla {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string described(const FlagValues& flags) { return describe(problem_from_flags(flags)); }

std::string refusal(const FlagValues& flags) {
  return testing::thrown_message([&] { return problem_from_flags(flags); });
}

TEST(MlaProblem, DescribesOnlyWhatIsUnusual) {
  EXPECT_EQ(described({}), "16 heads, batch 32, 4,096 tokens, bf16");
  EXPECT_EQ(described({{"--heads", "8"},
                       {"--kv-heads", "2"},
                       {"--latent", "256"},
                       {"--rope", "0"},
                       {"--q-len", "3"},
                       {"--lengths", "0, 10 2000"},
                       {"--page-size", "1"},
                       {"--dtype", "E4M3"},
                       {"--no-causal", ""},
                       {"--batch-invariant", ""}}),
            "8 heads, 2 KV heads, latent 256, rope 0, q_len 3, batch 3, 0 to 2,000 tokens (mean 670), pages of 1, "
            "e4m3, fp8 cache, not causal, batch-invariant");
}

TEST(MlaProblem, CountsTheBytesOfEachLayout) {
  const auto bytes = [](const FlagValues& flags) { return work(problem_from_flags(flags)).bytes; };
  constexpr double kTokens = 32 * 4096;
  constexpr double kRows = 32 * 16;
  EXPECT_EQ(bytes({}), kTokens * 1152 + kRows * (1152 + 1024));
  EXPECT_EQ(bytes({{"--kv-heads", "2"}}), kTokens * 2 * 1152 + kRows * (1152 + 1024));
  EXPECT_EQ(bytes({{"--cache", "v3.2"}}), kTokens * 656 + kRows * (1152 + 1024));
  EXPECT_EQ(bytes({{"--dtype", "e4m3"}}), kTokens * 576 + kRows * (576 + 1024));
}

TEST(MlaProblem, CountsThePairsThatTheMaskLeaves) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Problem problem;
    problem.q_len = 12;
    problem.causal = round % 4 != 0;
    problem.lengths.clear();
    int pairs = 0;
    for (int request = 0; request < 3; ++request) {
      const int keys = problem.lengths.emplace_back(random() % 20);
      const int queries = round % 2 == 0 ? problem.q_len : problem.q_lens.emplace_back(random() % 13);
      for (int pair = 0; pair < queries * keys; ++pair) {
        pairs += !problem.causal || pair % keys <= keys - queries + pair / keys ? 1 : 0;
      }
    }
    EXPECT_EQ(work(problem).flops, 2.0 * pairs * 16 * (576 + 512)) << round;
  }
}

TEST(MlaProblem, SpreadsLengthsAroundTheirMean) {
  EXPECT_THAT(spread_lengths(4, 8192, Spread::ragged), ElementsAre(9032, 4635, 11749, 7352));
  EXPECT_THAT(spread_lengths(4, 8192, Spread::skewed), ElementsAre(6707, 993, 21834, 3234));
  EXPECT_THAT(spread_lengths(2, 7, Spread::equal), ElementsAre(7, 7));
  const std::vector<std::int32_t> many = spread_lengths(70'000, 1'000'000, Spread::skewed);
  EXPECT_NEAR(std::accumulate(many.begin(), many.end(), 0.0) / 70'000, 1'000'000, 0.5);
}

TEST(MlaProblem, RefusesWithTheCause) {
  const std::vector<std::pair<FlagValues, std::string>> cases = {
      {{{"--heads", "0"}}, "--heads is '0'; give a whole number from 1 to 65,536."},
      {{{"--batch", "99999999999999999999"}}, "--batch is '9999"},
      {{{"--context", "4k"}}, "--context is '4k'"},
      {{{"--dtype", "fp32"}}, "bf16, fp16, e4m3"},
      {{{"--lengths", "wavy"}}, "equal, ragged, skewed"},
      {{{"--lengths", "1,,2"}}, "entry 2 of --lengths is ''"},
      {{{"--lengths", "-5"}}, "entry 1 of --lengths is '-5'"},
      {{{"--lengths", "1,2"}, {"--batch", "3"}}, "lists 2 requests"},
      {{{"--lengths", "1,3"}, {"--context", "3"}}, "the mean of --lengths is 2"},
      {{{"--kv-heads", "3"}}, "does not divide the 16 query heads"},
      {{{"--tp", "8"}}, "give --model or --heads"},
      {{{"--model", "glm-4.7-flash"}, {"--tp", "8"}}, "--tp 8 does not divide the model's 20 heads. Use 4"},
      {{{"--model", "llama"}}, "kimi-k2"},
      {{{"--dtype", "e4m3"}, {"--cache", "plain"}}, "needs --cache fp8"},
      {{{"--cache", "v3.2"}, {"--latent", "256"}}, "holds latent 512"},
      {{{"--batch", "1000000"}, {"--context", "1000000000"}}, "the limit is 16 TiB"},
      {{{"--batch", "1000000"}, {"--q-len", "1000000"}, {"--heads", "65536"}}, "the limit is 16 TiB"},
      {{{"--context", "1000000000"}, {"--lengths", "skewed"}}, "Lower --context"},
      {{{"--batch", "4"}, {"--context", "1000000000"}, {"--page-size", "1"}}, "Raise --page-size"}};
  for (const auto& [flags, cause] : cases) {
    EXPECT_THAT(refusal(flags), HasSubstr(cause));
  }
}

TEST(MlaModels, BuiltInNamesSetTheShape) {
  EXPECT_EQ(problem_from_flags({{"--model", "DeepSeek-V3"}, {"--tp", "8"}}).heads, 16);
  EXPECT_THAT(described({{"--model", "minicpm3"}}), HasSubstr("40 heads, latent 256, rope 32"));
}

TEST(MlaModels, ConfigsGiveTheSameShapeHoweverTheyAreSaved) {
  const std::string keys = R"("num_attention_heads": 32, "kv_lora_rank": 256,)"
                           "\r\n"
                           R"("qk_rope_head_dim": 64.0, "num_key_value_heads": 32, "note": "\"[[")";
  const std::string flat = "{" + keys + R"(, "torch_dtype": "float16"})";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : flat) {
    utf16 += {letter, '\0'};
  }
  testing::TemporaryFolder folder;
  for (const std::string& text : {flat, "\xEF\xBB\xBF" + flat, utf16,
                                  R"({"dtype": "float16", "num_attention_heads": 7, "text_config": {)" + keys + "}}"}) {
    for (const std::string& path : {folder.write("config.json", text), folder.path().string()}) {
      EXPECT_EQ(described({{"--model", path}, {"--tp", "2"}}),
                "16 heads, latent 256, rope 64, batch 32, 4,096 tokens, fp16");
    }
  }
}

TEST(MlaModels, ParamsJsonIsReadToo) {
  testing::TemporaryFolder folder;
  const std::string file =
      folder.write("params.json", R"({"n_heads": 128, "kv_lora_rank": 512, "qk_rope_head_dim": 64})");
  for (const std::string& path : {file, folder.path().string()})
    EXPECT_EQ(described({{"--model", path}}), "128 heads, batch 32, 4,096 tokens, bf16");
}

TEST(MlaModels, SetTheListsAndCacheOfSparseAttention) {
  testing::TemporaryFolder folder;
  const auto sparse = [&](const std::string& config, FlagValues flags = {}) {
    flags["--model"] = config.starts_with('{') ? folder.write("config.json", config) : config;
    return describe(sparse_problem_from_flags(flags));
  };
  const std::string v32 =
      R"({"num_attention_heads": 64, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_topk": 512})";
  EXPECT_EQ(sparse(v32), "64 heads, batch 32, top 512 of 16,384 tokens, v3.2 cache");
  EXPECT_THAT(sparse(v32, {{"--topk", "64"}}), HasSubstr("top 64 of"));

  const std::string keys =
      R"("num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 512, "qk_rope_head_dim": 64,
                              "index_topk": 512, "sliding_window": 128)";
  for (const std::string& v4 :
       {"{" + keys + R"(, "model_type": "deepseek_v4"})", "{" + keys + R"(, "model_type": "deepseek_ref"})",
        R"({"text_config": {)" + keys + R"(, "model_type": "deepseek_v41_text", "kv_lora_rank": 448}})",
        std::string(R"({"n_heads": 64, "head_dim": 512, "rope_head_dim": 64, "window_size": 128, "index_topk": 512})"),
        std::string("deepseek-v4-flash")}) {
    EXPECT_EQ(sparse(v4),
              "64 heads, batch 32, top 128 of 16,384 tokens, v4 cache, 512 more from a second v4 cache, sinks");
  }
  EXPECT_EQ(sparse("deepseek-v4-pro", {{"--tp", "8"}, {"--extra-topk", "0"}, {"--cache", "plain"}}),
            "16 heads, batch 32, top 128 of 16,384 tokens, bf16 cache without rope, sinks");
  EXPECT_THAT(described({{"--model", "deepseek-v4-flash"}}), HasSubstr("64 heads, latent 512, rope 0"));
}

TEST(MlaModels, BadConfigsAreRefusedWithTheCause) {
  const std::string mla = R"({"kv_lora_rank": 512, "qk_rope_head_dim": 64)";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"num_attention_heads": 32, "kv_lora_rank": null})", "does not describe an MLA model"},
      {R"({"num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 128, "sliding_window": 128, "index_topk": 16})",
       "does not describe an MLA model"},
      {mla + R"(, "n_heads": 8, "index_topk": -1})", "index_topk in"},
      {"[]", "does not describe an MLA model"},
      {"", "is not JSON"},
      {mla + ",\n}", "line 2"},
      {mla + "}", "has no num_attention_heads"},
      {mla + R"(, "num_attention_heads": "8"})", "must be a whole number"},
      {mla + R"(, "num_attention_heads": 4294967312})", "must be a whole number"},
      {mla + R"(, "num_attention_heads": 1e999})", "is not JSON"},
      {std::string(100'000, '['), "limit of 64"}};
  testing::TemporaryFolder folder;
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(refusal({{"--model", folder.write("config.json", text)}}), HasSubstr(cause));
  }
  EXPECT_THAT(refusal({{"--model", "/dev/zero"}}), HasSubstr("limit of 8 MiB"));
}

}  // namespace
}  // namespace ridgeline::targets::mla
