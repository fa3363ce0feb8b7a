#include "plan/store.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "base/files.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::plan {
namespace {

using ::testing::HasSubstr;

/// Its variant exists only as the stored cubin, so nothing here can come from the compiler.
class Stored : public ::testing::Test {
 protected:
  Stored() { edit_kernels("version 1"); }

  void edit_kernels(std::string_view text) { folder_.write("kernels/deep/part.cuh", text); }
  [[nodiscard]] Store open() const { return {folder_.path() / "tuned", folder_.path() / "kernels"}; }

  static const arch::Card& card() { return arch::find_card("h100"); }
  static compile::Variant variant() { return {"absent.cuh", "kernel<1>", {"A=1"}}; }
  static compile::Cubin cubin() {
    const std::string log =
        "ptxas info    : Compiling entry function '_Z6kernel' for 'sm_90a'\n"
        "ptxas info    : Function properties for _Z6kernel\n"
        "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
        "ptxas info    : Used 9 registers, used 0 barriers\n";
    return {{std::byte{1}, std::byte{2}}, "_Z6kernel", {}, log, {.registers = 9}};
  }

  std::filesystem::path save(const std::string& problem_class, std::int64_t stages) const {
    return open().save(card(), {"op", problem_class, {{"stages", stages}}, {variant()}}, std::vector{cubin()});
  }

  /// What two look-ups that find nothing print.
  [[nodiscard]] std::string warnings_of_a_miss() const {
    ::testing::internal::CaptureStderr();
    Store store = open();
    EXPECT_FALSE(store.tiling(card(), "op", "class"));
    EXPECT_FALSE(store.tiling(card(), "op", "class"));
    std::string warnings = ::testing::internal::GetCapturedStderr();
    EXPECT_LE(std::ranges::count(warnings, '\n'), 1) << warnings;
    return warnings;
  }

 private:
  testing::TemporaryFolder folder_;
};

TEST_F(Stored, WinnersBelongToOneCardOpAndClass) {
  EXPECT_EQ(warnings_of_a_miss(), "");
  save("class", 2);
  save("class", 3);
  Store store = open();
  EXPECT_TRUE(store.tiling(card(), "op", "class") == Tiling::parse("stages=3"));
  EXPECT_FALSE(store.tiling(card(), "op", "other"));
  EXPECT_FALSE(store.tiling(card(), "other", "class"));
  EXPECT_FALSE(store.tiling(arch::find_card("h200"), "op", "class"));
  EXPECT_TRUE(store.cubin(variant(), *card().architecture) == cubin());
  EXPECT_FALSE(store.cubin(variant(), arch::find_architecture(100)));
}

TEST_F(Stored, WinnersAreReadOnce) {
  save("class", 2);
  Store store = open();
  save("class", 3);
  EXPECT_TRUE(store.tiling(card(), "op", "class") == Tiling::parse("stages=2"));
}

TEST_F(Stored, ACubinOfOtherKernelsIsNeverUsed) {
  save("class", 2);
  Store tuner = open();
  edit_kernels("version 2");
  EXPECT_THROW(tuner.save(card(), {"op", "class", {}, {variant()}}, std::vector{cubin()}), Error);
  EXPECT_FALSE(open().cubin(variant(), *card().architecture));
  EXPECT_THAT(warnings_of_a_miss(), HasSubstr("cannot be rebuilt"));
}

TEST_F(Stored, ADamagedOrNewerWinnerWarnsOnceAndSparesTheRest) {
  const std::filesystem::path file = save("class", 2);
  save("other", 4);
  const std::string whole = base::read_file(file).value_or("");
  std::string bad_tiling = whole;
  bad_tiling.replace(whole.find("stages=2"), 1, "=");
  for (const std::string& damaged : {whole.substr(0, whole.size() / 2), bad_tiling, std::string(), std::string("[1]"),
                                     std::string(500'000, '[') + std::string(500'000, ']')}) {
    base::write_file_atomically(file, damaged);
    EXPECT_THAT(warnings_of_a_miss(), HasSubstr("is damaged"));
  }
  base::write_file_atomically(file, R"({"format": 2})");
  EXPECT_THAT(warnings_of_a_miss(), HasSubstr("has format 2"));
  EXPECT_TRUE(open().tiling(card(), "op", "other"));
}

TEST_F(Stored, TunersAtTheSameTimeLoseNothing) {
  constexpr int kClasses = 20;
  const auto tuner = [this](int parity) {
    for (int number = parity; number < kClasses; number += 2) {
      save(std::to_string(number), number);
      save("shared", parity);
      EXPECT_TRUE(open().tiling(card(), "op", "shared"));
    }
  };
  {
    const std::jthread even(tuner, 0);
    const std::jthread odd(tuner, 1);
  }
  Store store = open();
  for (int number = 0; number < kClasses; ++number) {
    EXPECT_TRUE(store.tiling(card(), "op", std::to_string(number)) == Tiling({{"stages", number}})) << number;
  }
}

}  // namespace
}  // namespace ridgeline::plan
