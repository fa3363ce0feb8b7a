// The inputs and bounds of the check are sharp enough: a right output passes, and one token more or less fails.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <set>

#include "support/mla_host.hpp"

namespace ridgeline::testing {
namespace {

namespace reference = mla::reference;

/// Whether a kernel that computes `actual` and rounds it would pass for `expected`.
bool passes(const MlaLayout& layout, const RowAttention& actual, const RowAttention& expected) {
  Expected computed;
  Expected wanted;
  actual.append_to(computed);
  expected.append_to(wanted);
  plan::Buffer out = layout.out_buffer(1);
  plan::Buffer lse = layout.lse_buffer(1);
  out.shape[1] = lse.shape[1] = 1;
  out.tolerance.relative_l2 = 0;  // one wrong row of many need not move it
  const auto format = out.type == DataType::fp16 ? reference::Format::fp16 : reference::Format::bf16;
  std::vector<std::uint8_t> rounded(plan::byte_count(out));
  for (int column = 0; column < std::ssize(computed.out); ++column) {
    store(format, rounded.data(), column, static_cast<float>(computed.out[column]));
  }
  const std::array rounded_lse = {static_cast<float>(computed.lse[0])};
  return measure::compare(out, std::as_bytes(std::span(rounded)), wanted.out).passed() &&
         measure::compare(lse, std::as_bytes(std::span(rounded_lse)), wanted.lse).passed();
}

/// The rows of the only request of a case.
class Rows {
 public:
  Rows(const MlaCase& shape, InputKind kind) : layout_(shape), tensors_(layout_) { tensors_.fill(kind); }

  [[nodiscard]] RowAttention attend(int query, int head) const {
    const MlaCase& shape = layout_.shape();
    RowAttention row(tensors_.query(0, query, head), shape.widths.latent);
    for (int token = 0; token <= shape.lengths[0] - shape.q_len + query; ++token) {
      row.add(tensors_.key(0, token, 0));
    }
    return row;
  }

  [[nodiscard]] bool fails_with(const RowAttention& row, int token, double times) const {
    RowAttention changed = row;
    changed.add(tensors_.key(0, token, 0), times);
    return !passes(layout_, changed, row);
  }

  [[nodiscard]] bool shows(const RowAttention& row, int token) const {
    return fails_with(row, token, -1) && fails_with(row, token, 1);
  }

  [[nodiscard]] int needle_class(int token) const {
    return reference::RequestInputs(targets::mla::reference_view(tensors_.call()), {}, 0).needle_class(token);
  }

 private:
  MlaLayout layout_;
  HostTensors tensors_;
};

constexpr int k128k = 131072;

void expect_every_token_shows(const MlaCase& shape, int step) {
  SCOPED_TRACE(describe(shape));
  const Rows rows(shape, InputKind::telescope);
  const RowAttention row = rows.attend(0, 0);
  const int visible = shape.lengths[0] - shape.q_len + 1;
  EXPECT_FALSE(rows.fails_with(row, 0, 0));
  EXPECT_TRUE(rows.fails_with(row, visible, 1)) << "past the causal boundary";
  for (int token = visible - 1; token >= 0; token -= step) {
    ASSERT_TRUE(rows.shows(row, token)) << "token " << token;
  }
}

TEST(MlaInputs, TelescopeShowsEveryTokenOfEveryType) {
  for (const Types types : kAllTypes) {
    expect_every_token_shows({.types = types, .heads = 1, .q_len = 2, .lengths = {2000}}, 1);
  }
}

TEST(MlaInputs, TelescopeShowsSingleTokensAt128k) {
  for (const Types types : {kBf16, kE4m3}) {
    expect_every_token_shows({.types = types, .widths = {256, 32}, .heads = 1, .q_len = 2, .lengths = {k128k}}, 61);
  }
}

void expect_needles_show(const MlaCase& shape, int head) {
  SCOPED_TRACE(describe(shape));
  const Rows rows(shape, InputKind::needles);
  const RowAttention row = rows.attend(0, head);
  const int visible = shape.lengths[0] - shape.q_len + 1;
  EXPECT_FALSE(rows.fails_with(row, 0, 0));
  EXPECT_TRUE(rows.shows(row, 0)) << "the first token";
  EXPECT_TRUE(rows.shows(row, visible - 1)) << "the last token";
  EXPECT_TRUE(rows.fails_with(row, visible, 1)) << "past the causal boundary";
  std::set<int> places_in_page;
  for (int token = 0; token < visible; ++token) {
    if (rows.needle_class(token) != head) continue;
    ASSERT_TRUE(rows.shows(row, token)) << "token " << token;
    places_in_page.insert(token % shape.page_size);
  }
  EXPECT_TRUE(places_in_page.contains(0) && places_in_page.contains(shape.page_size - 1));
}

TEST(MlaInputs, NeedlesShowForEveryType) {
  for (const Types types : kAllTypes) {
    expect_needles_show({.types = types, .heads = 8, .q_len = 2, .lengths = {3000}}, 5);
  }
}

TEST(MlaInputs, NeedlesShowAt128k) { expect_needles_show({.widths = {256, 32}, .q_len = 2, .lengths = {k128k}}, 11); }

TEST(MlaInputs, NeedlesFlankEveryMultipleOf8InAShortRequest) {
  const Rows rows({.lengths = {2000}}, InputKind::needles);
  for (int token = 8; token < 2000; token += 8) {
    ASSERT_GE(std::min(rows.needle_class(token - 1), rows.needle_class(token)), 0) << token;
  }
}

TEST(MlaInputs, RandomValuesAreStandardNormalInEveryLayout) {
  constexpr int kLength = 200;
  for (const Types types : kAllTypes) {
    const MlaLayout layout({.types = types, .lengths = {kLength}});
    HostTensors tensors(layout);
    tensors.fill(InputKind::random);
    std::array<double, 5> moments{};
    for (int token = 0; token < kLength; ++token) {
      for (const double value : tensors.key(0, token, 0)) {
        for (const int power : {1, 2, 4}) moments.at(power) += std::pow(value, power) / (kLength * 576);
      }
    }
    EXPECT_NEAR(moments[1], 0, 0.01) << describe(layout.shape());
    EXPECT_NEAR(moments[2], 1, 0.02) << describe(layout.shape());
    EXPECT_NEAR(moments[4], 3, 0.1) << describe(layout.shape());
  }
}

TEST(MlaInputs, TablesUseEachPageOnceAndPoisonTheRest) {
  const Integers lengths = {130, 0, 64, 1};
  EXPECT_EQ(targets::mla::pool_pages(lengths, 64), 7);
  const Integers table = targets::mla::shuffled_table(lengths, 64, 3, 1);
  EXPECT_EQ((std::set{table[0], table[1], table[2], table[6], table[9]}), (std::set{1, 2, 3, 4, 5}));
  EXPECT_EQ((std::set{table[3], table[4], table[5], table[7], table[8], table[10], table[11]}),
            (std::set{-1, 2147480000}));
}

template <class Small, class Bits>
void expect_round_trips(double largest, double smallest) {
  const auto decode = [](Bits bits) { return Small::load(reinterpret_cast<const std::uint8_t*>(&bits), 0); };
  const auto encode = [](double value) {
    Bits bits = 0;
    Small::store(reinterpret_cast<std::uint8_t*>(&bits), 0, static_cast<float>(value));
    return bits;
  };
  EXPECT_EQ(decode(Small::kLargest), largest);
  EXPECT_EQ(decode(1), smallest);
  EXPECT_TRUE(std::isnan(decode(static_cast<Bits>(~0U))));
  EXPECT_EQ(encode(3.4e38), Small::kLargest);
  for (Bits bits = 1; bits < Small::kLargest; ++bits) {
    ASSERT_EQ(encode(-decode(bits)), bits | Small::kSign);
    ASSERT_EQ(encode((decode(bits) + decode(bits + 1)) / 2), bits + bits % 2) << "ties go to even";
  }
}

TEST(MlaInputs, SmallFloatsRoundTrip) {
  expect_round_trips<reference::Bf16, std::uint16_t>(0x1.FEp127, 0x1p-133);
  expect_round_trips<reference::Fp16, std::uint16_t>(65504, 0x1p-24);
  expect_round_trips<reference::E4m3, std::uint8_t>(448, 0x1p-9);
}

}  // namespace
}  // namespace ridgeline::testing
