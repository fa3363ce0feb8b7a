// A host test needs no GPU, so nothing excuses a skip: it counts as a failure.
#include <gtest/gtest.h>

namespace ridgeline::testing {
namespace {

class SkipsFail : public ::testing::EmptyTestEventListener {
  void OnTestEnd(const ::testing::TestInfo& test) override {
    if (test.result()->Skipped()) ADD_FAILURE() << "Only the tests in tests/gpu may be skipped.";
  }
};

// GoogleTest owns its listeners.
const bool kInstalled = (::testing::UnitTest::GetInstance()->listeners().Append(new SkipsFail), true);

}  // namespace
}  // namespace ridgeline::testing
