#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using ::testing::Contains;
using ::testing::ElementsAre;
using testing::Finished;
using ::testing::HasSubstr;
using ::testing::Not;

class Layer : public ::testing::Test {
 protected:
  static Finished run(const std::string& arguments) { return testing::run_program("ridgeline", arguments); }
  static json plan(const std::string& flags) { return run("plan layer --device h200 --json " + flags).json(); }

  static std::vector<std::string> names(const json& layer) {
    std::vector<std::string> found;
    for (const json& part : layer.at("parts")) found.push_back(part.at("name"));
    return found;
  }

 private:
  testing::ScopedEnvironment no_gpu_{"CUDA_VISIBLE_DEVICES", ""};
};

TEST_F(Layer, OneTokenReadsTheWeightsOfNineExpertsAndItsContext) {
  const json layer = plan("--model deepseek-v3 --tp 8");
  EXPECT_THAT(names(layer),
              ElementsAre("norm, qkv_a", "norm, q_b", "absorbing q", "attention", "values", "o", "router", "experts"));
  double bytes = 0;
  double floor_us = 0;
  for (const json& part : layer.at("parts")) {
    bytes += part.at("bytes").get<double>();
    floor_us += part.at("floor_us").get<double>();
  }
  const double projections = 2112 * 7168 + 3072 * 1536 + 4096 * 512 + 7168 * 2048;
  EXPECT_NEAR(bytes, projections + 2 * 256 * 7168 + 9 * 3 * 256 * 7168 + 8192 * 1152, 0.005 * bytes);
  EXPECT_DOUBLE_EQ(layer.at("floor_us"), floor_us);
}

TEST_F(Layer, APartIsTheProblemThatItNames) {
  for (const json layer = plan("--model glm-5 --tp 8 --batch 3 --q-len 2"); const json& part : layer.at("parts")) {
    const json alone = run(fmt::format("plan {} --device h200 --json", part.at("target").get<std::string>())).json();
    EXPECT_EQ(alone.at("floor_us"), part.at("floor_us")) << part.at("name");
  }
}

TEST_F(Layer, ASparsePromptTakesTheCheaperForm) {
  const std::string model = "--model deepseek-v3.2 --tp 8 ";
  EXPECT_THAT(names(plan(model + "--q-len 8192")), Contains("expanding keys"));
  EXPECT_THAT(names(plan(model + "--q-len 256 --context 100000")), Contains("absorbing q"));
  EXPECT_THAT(names(plan(model + "--q-len 2048 --context 2048")), Not(Contains("indexer")));
}

TEST_F(Layer, AConfigGivesTheSameLayerAsItsName) {
  const testing::TemporaryFolder folder;
  std::ofstream(folder.path() / "config.json") << R"({"text_config": {"hidden_size": 7168, "num_attention_heads": 64,
    "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "n_routed_experts": 384, "n_shared_experts": 1, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}})";
  EXPECT_EQ(plan("--tp 8 --model " + folder.path().string()).at("parts"), plan("--tp 8 --model kimi-k2").at("parts"));
}

TEST_F(Layer, WithoutAGpuARunGivesTheFloors) {
  const Finished finished = run("run layer --tp 8");
  EXPECT_EQ(finished.status, 3);
  EXPECT_THAT(finished.out, HasSubstr("experts --experts 256"));
}

TEST_F(Layer, RefusalsNameTheCause) {
  for (const auto& [arguments, cause] : {std::pair{"plan layer --model minicpm3", "has no known layer"},
                                         {"plan layer --tp 32", "width is 64"},
                                         {"plan layer --q-len 9 --context 8", "--context"},
                                         {"plan layer --m 3", "layer takes no --m"},
                                         {"run layer --tiling stages=2", "layer takes no --tiling"},
                                         {"tune layer", "the target of one part"}}) {
    const Finished finished = run(arguments);
    EXPECT_EQ(finished.status, 2) << arguments;
    EXPECT_THAT(finished.err, HasSubstr(cause));
  }
}

}  // namespace
}  // namespace ridgeline::cli
