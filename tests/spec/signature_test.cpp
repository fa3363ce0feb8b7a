#include "spec/signature.hpp"

#include <gmock/gmock.h>

#include <random>

#include "compile/source_text.hpp"
#include "spec/instances.hpp"

namespace ridgeline::spec {
namespace {

TEST(Signature, NamesParametersWhateverTheirTypes) {
  const std::vector<Signature> kernels = find_functions(R"cuda(__global__ void declared(int a);
template <> __global__ void special<3>(int a) {}
template <std::array<int, 2> S, typename = void>
static __launch_bounds__(1, 2) __global__ void k(Map<int, Of<2>> map, unsigned int, const T, ns::T, float rows[4]) noexcept {})cuda")
                                             .kernels;
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_EQ(kernels[0].name, "k");
  using ::testing::Field;
  const auto named = [](const char* name) { return Field(&Declared::name, name); };
  EXPECT_THAT(kernels[0].template_parameters, ElementsAre(named("S"), Field(&Declared::has_default, true)));
  EXPECT_THAT(kernels[0].parameters, ElementsAre(named("map"), named(""), named(""), named(""), named("rows")));
}

TEST(Signature, TemplateArgumentsAreSplitAtTheirOwnCommas) {
  using ::testing::ElementsAre;
  EXPECT_THAT(template_arguments("k<Of<int, 2u>, 4ul, (short)-3, (E)1, S{1, 2}, bool, 18446744073709551615ul>"),
              ElementsAre("Of<int, 2u>", "4", "-3", "(E)1", "S{1, 2}", "bool", "18446744073709551615ul"));
  for (const char* const none : {"k", "k<>", "k<", "k<,"}) EXPECT_THAT(template_arguments(none), ElementsAre());
}

TEST(Signature, AnyTextKeepsItsLinesAndEnds) {
  const std::vector<std::string> pieces = {"__global__ ", "template", "namespace ", "k",  "R",  "(",  ")", "<",
                                           ">",           "{",        "}",          ",",  "=",  "[",  ";", "\"",
                                           "'",           "\\",       "\n",         "/*", "*/", "//", "#", " "};
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 20'000; ++round) {
    std::string text;
    for (auto left = random() % 16; left > 0; --left) text += pieces[random() % pieces.size()];
    const std::string code = compile::code_only(text);
    ASSERT_EQ(code.size(), text.size());
    ASSERT_EQ(std::ranges::count(code, '\n'), std::ranges::count(text, '\n'));
    for (const Signature& kernel : find_functions(text).kernels) ASSERT_THAT(kernel.name, ::testing::Not("")) << text;
  }
}

}  // namespace
}  // namespace ridgeline::spec
