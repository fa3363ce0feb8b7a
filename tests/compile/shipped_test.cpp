#include "targets/registry.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compile/compiler.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::compile {
namespace {

const arch::Architecture& shipped_architecture() { return arch::find_architecture(targets::kShippedSm); }

TEST(Shipped, NoVariantSpillsHasAStackOrSerialisesWgmma) {
  const std::vector<Variant> variants = targets::shipped_variants();
  ASSERT_FALSE(variants.empty());
  for (const Variant& variant : variants) {
    const std::optional<Cubin> cubin = find_shipped(variant, shipped_architecture());
    ASSERT_TRUE(cubin) << to_string(variant) << " is not shipped; build the target ridgeline_cubins";
    EXPECT_THAT(flaws(cubin->report), ::testing::IsEmpty()) << to_string(variant);
  }
}

TEST(Shipped, AnImageComesBackAsTheCompilerMadeIt) {
  const std::vector<Variant> variants = targets::shipped_variants();
  for (const Variant& variant : {variants.front(), variants.at(variants.size() / 2), variants.back()}) {
    EXPECT_TRUE(find_shipped(variant, shipped_architecture()).value().image ==
                compile(variant, shipped_architecture()).image);
  }
}

TEST(Shipped, AnImageIsNotDecodedAgainstAnotherSibling) {
  const Cubin cubin = find_shipped(targets::shipped_variants().at(0), shipped_architecture()).value();
  std::string sibling(image_of(cubin));
  const std::string bytes = encode_cubin("label", cubin, sibling);
  EXPECT_TRUE(decode_cubin(bytes, "label", sibling) == cubin);
  EXPECT_FALSE(decode_cubin(bytes, "label"));
  ++sibling.at(sibling.size() / 2);
  EXPECT_FALSE(decode_cubin(bytes, "label", sibling));
}

TEST(Shipped, AnotherDefineOrArchitectureIsAnotherVariant) {
  Variant variant = targets::shipped_variants().at(0);
  EXPECT_FALSE(find_shipped(variant, arch::find_architecture(100)));
  variant.defines.emplace_back("RIDGELINE_DEBUG");
  EXPECT_FALSE(find_shipped(variant, shipped_architecture()));
}

// Runs in a fresh process, since NVRTC stays loaded once it is found.
[[noreturn]] void obtain_without_a_toolkit() {
  const testing::ScopedEnvironment no_toolkit("CUDA_HOME", "/no/toolkit");
  Variant variant = targets::shipped_variants().at(0);
  const bool obtained = !obtain(variant, shipped_architecture()).image.empty();
  variant.defines.emplace_back("RIDGELINE_DEBUG");
  std::cerr << testing::thrown_message<Error>([&] { return obtain(variant, shipped_architecture()); });
  _exit(obtained && !find(variant, shipped_architecture()) ? 0 : 1);
}

TEST(Shipped, OnlyOtherVariantsNeedNvrtc) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(obtain_without_a_toolkit(), ::testing::ExitedWithCode(0), "libnvrtc.* was not found; set CUDA_HOME");
}

}  // namespace
}  // namespace ridgeline::compile
