// Writes a spec and its kernel, and runs a command on them.
#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "support/gpu.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::cli {

inline constexpr std::string_view kWait = R"cuda(
inline __device__ long long now() { long long ns; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns)); return ns; }
inline __device__ void wait_ns(long long ns, volatile int* pulse) {
  for (const long long start = now(); now() - start < ns;) *pulse = static_cast<int>(now());
})cuda";

class GpuSpecs : public testing::GpuTest {
 protected:
  GpuSpecs() { folder.write("wait.h", kWait); }

  std::string write(std::string_view kernel, std::string_view spec) {
    folder.write("kernel.cu", kernel);
    return folder.write("spec.toml", spec);
  }

  static nlohmann::json run(const std::string& arguments, int status = 0) {
    const testing::Finished finished = testing::run_program("ridgeline", arguments + " --json");
    EXPECT_EQ(finished.status, status) << finished.out << finished.err;
    return finished.json();
  }

  static std::vector<std::string> reasons(const nlohmann::json& trials) {
    std::vector<std::string> all;
    for (const nlohmann::json& trial : trials) all.push_back(trial.at("reason").dump());
    return all;
  }

  testing::TemporaryFolder folder;
  testing::ScopedEnvironment cache{"RIDGELINE_CACHE", folder.path() / "cache"};
};

}  // namespace ridgeline::cli
