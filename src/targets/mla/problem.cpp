#include "targets/mla/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "base/text.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "targets/mla/models.hpp"

namespace ridgeline::targets::mla {

using namespace ops::mla;  // NOLINT(google-build-using-namespace): the target is made of the op's parts

namespace {

// In the order of their enumerators.
constexpr std::array<std::string_view, 3> kTypeNames = {"bf16", "fp16", "e4m3"};
constexpr std::array<std::string_view, 3> kSpreadNames = {"equal", "ragged", "skewed"};

constexpr int kMaxBatch = 1 << 20;
constexpr int kMaxQueryTokens = 1 << 20;
constexpr int kMaxPageSize = 1 << 20;
constexpr int kMaxLength = 1 << 30;
constexpr double kTebibyte = 0x1p40;
constexpr double kMaxTebibytes = 16;

constexpr std::array kDenseLayouts{kLayouts[0].name, kLayouts[1].name, kLayouts[2].name};
constexpr int kV32Latent = 512;
constexpr int kV32Rope = 64;

constexpr std::array kDecodeFlags = {
    Flag{"--model", "NAME", "A model's name or its config.json, for the heads, latent, rope and dtype"},
    Flag{"--tp", "N", "GPUs that share the heads (1)"},
    Flag{"--heads", "N", "Query heads (16)"},
    Flag{"--kv-heads", "N", "KV heads (1)"},
    Flag{"--q-len", "N", "Query tokens of each request (1)"},
    Flag{"--batch", "N", "Requests (32)"},
    Flag{"--context", "N", "Mean tokens of a request (4096)"},
    Flag{"--lengths", "SPREAD", "equal, ragged, skewed, or each request's tokens as N,N,... (equal)"},
    Flag{"--page-size", "N", "Tokens in a page (64)"},
    Flag{"--dtype", "TYPE", "Of q: bf16, fp16 or e4m3 (bf16)"},
    Flag{"--cache", "LAYOUT", "plain, fp8 or v3.2 (plain; fp8 for e4m3)"},
    Flag{"--latent", "N", "Width of the latent part (512)"},
    Flag{"--rope", "N", "Width of the rope part (64)"},
    Flag{"--no-causal", "", "Every query token sees the whole cache"},
    Flag{"--batch-invariant", "", "A request's bits do not depend on the rest of the batch"},
};

double spread_weight(int request, Spread spread) {
  constexpr double kRaggedLeast = 0.25;
  constexpr double kRaggedRange = 1.5;
  constexpr double kSkew = 5;
  constexpr double kStep = std::numbers::phi - 1;
  const double u = std::fmod((request + 1) * kStep, 1.0);
  if (spread == Spread::equal) {
    return 1;
  }
  return spread == Spread::ragged ? kRaggedLeast + kRaggedRange * u : std::exp(kSkew * u);
}

/// The last query token sees every key and, under the causal mask, each earlier one a key less.
double visible_pairs(double queries, double keys, bool causal) {
  if (!causal) {
    return queries * keys;
  }
  const double seeing = std::min(queries, keys);
  return seeing * keys - seeing * (seeing - 1) / 2;
}

std::vector<std::int32_t> parse_length_list(std::string_view text) {
  std::vector<std::int32_t> lengths;
  while (true) {
    const std::size_t end = text.find_first_of(", ");
    const std::string what = fmt::format("entry {} of --lengths", lengths.size() + 1);
    lengths.push_back(static_cast<std::int32_t>(parse_integer(what, text.substr(0, end), 0, kMaxLength)));
    if (end == std::string_view::npos) {
      return lengths;
    }
    text = base::trim(text.substr(end + 1));
  }
}

std::vector<std::int32_t> lengths_from_flags(const FlagValues& flags) {
  const auto batch = integer_flag(flags, "--batch", 1, kMaxBatch);
  const auto context = integer_flag(flags, "--context", 0, kMaxLength);
  const auto given = flags.find("--lengths");
  const std::string_view text = given == flags.end() ? "" : base::trim(given->second);
  if (text.empty() || std::isalpha(static_cast<unsigned char>(text.front())) != 0) {
    const auto spread = static_cast<Spread>(choice_flag(flags, "--lengths", kSpreadNames).value_or(0));
    return spread_lengths(batch.value_or(kDefaultBatch), context.value_or(kDefaultContext), spread);
  }
  std::vector<std::int32_t> lengths = parse_length_list(text);
  if (batch && *batch != std::ssize(lengths)) {
    throw InputError(fmt::format("--batch is {}, but --lengths lists {}. Leave out --batch.", *batch,
                                 base::counted(std::ssize(lengths), "request")));
  }
  const double mean = std::accumulate(lengths.begin(), lengths.end(), 0.0) / static_cast<double>(lengths.size());
  if (context && std::abs(*context - mean) >= 1) {
    throw InputError(
        fmt::format("--context is {}, but the mean of --lengths is {:.0f}. Leave out --context.", *context, mean));
  }
  return lengths;
}

void set_shape(Problem& problem, const FlagValues& flags) {
  const Model model = model_from_flags(flags);
  problem.heads = model.heads;
  problem.latent = model.latent;
  problem.rope = model.rope;
  problem.dtype = model.dtype;
  problem.kv_heads = integer_flag(flags, "--kv-heads", 1, kMaxHeads).value_or(problem.kv_heads);
  if (problem.heads % problem.kv_heads != 0) {
    throw InputError(fmt::format("--kv-heads {} does not divide the {}. Use {} or another divisor.", problem.kv_heads,
                                 base::counted(problem.heads, "query head"),
                                 std::gcd(problem.kv_heads, problem.heads)));
  }
}

void set_types(Problem& problem, const FlagValues& flags) {
  if (const auto dtype = choice_flag(flags, "--dtype", kTypeNames)) {
    problem.dtype = static_cast<DataType>(*dtype);
  }
  problem.layout = problem.dtype == DataType::e4m3 ? CacheLayout::fp8 : CacheLayout::plain;
  if (const auto layout = choice_flag(flags, "--cache", kDenseLayouts)) {
    problem.layout = static_cast<CacheLayout>(*layout);
  }
  if (problem.dtype == DataType::e4m3 && problem.layout != CacheLayout::fp8) {
    throw InputError(fmt::format("--dtype e4m3 needs --cache fp8, not {}.", flags.at("--cache")));
  }
  if (problem.layout == CacheLayout::deepseek_v32 && (problem.latent != kV32Latent || problem.rope != kV32Rope)) {
    throw InputError(fmt::format("--cache v3.2 holds latent {} and rope {}, not {} and {}. Use --cache fp8 or plain.",
                                 kV32Latent, kV32Rope, problem.latent, problem.rope));
  }
}

/// Within these limits a page index fits in 32 bits, and any size in 64.
void check_size(const Problem& problem) {
  constexpr std::int64_t kMaxPages = std::numeric_limits<std::int32_t>::max() / 2;
  std::int64_t pages = 0;
  for (const std::int32_t length : problem.lengths) {
    pages += (std::int64_t{length} + problem.page_size - 1) / problem.page_size;
  }
  const double pool = static_cast<double>(pages) * problem.page_size * problem.kv_heads * token_bytes(problem);
  const double tebibytes = std::max(pool, work(problem).bytes) / kTebibyte;
  if (tebibytes > kMaxTebibytes) {
    throw InputError(
        fmt::format("the problem takes {:.1f} TiB; the limit is {} TiB. Lower --batch, --context or --q-len.",
                    tebibytes, kMaxTebibytes));
  }
  if (pages > kMaxPages) {
    throw InputError(fmt::format("the cache has {} pages; the limit is {}. Raise --page-size.", base::grouped(pages),
                                 base::grouped(kMaxPages)));
  }
}

std::string describe_lengths(const std::vector<std::int32_t>& lengths) {
  if (lengths.empty()) {
    return "no tokens";
  }
  const auto [least, most] = std::ranges::minmax(lengths);
  if (least == most) {
    return base::counted(most, "token");
  }
  const double mean = std::accumulate(lengths.begin(), lengths.end(), 0.0) / static_cast<double>(lengths.size());
  return fmt::format("{} to {} tokens (mean {})", base::grouped(least), base::grouped(most),
                     base::grouped(std::llround(mean)));
}

}  // namespace

std::vector<std::int32_t> spread_lengths(int batch, int mean, Spread spread) {
  double total = 0;
  for (int request = 0; request < batch; ++request) {
    total += spread_weight(request, spread);
  }
  std::vector<std::int32_t> lengths;
  for (int request = 0; request < batch; ++request) {
    const double length = std::nearbyint(spread_weight(request, spread) * mean * batch / total);
    if (length > kMaxLength) {
      throw InputError(fmt::format("request {} would have {} tokens; the limit is {}. Lower --context.", request,
                                   base::grouped(std::llround(length)), base::grouped(kMaxLength)));
    }
    lengths.push_back(static_cast<std::int32_t>(length));
  }
  return lengths;
}

std::string describe(const Problem& problem) {
  const Problem usual;
  std::vector<std::string> parts = {base::counted(problem.heads, "head")};
  const auto add_if = [&parts](bool unusual, std::string words) {
    if (unusual) {
      parts.push_back(std::move(words));
    }
  };
  add_if(problem.kv_heads != usual.kv_heads, base::counted(problem.kv_heads, "KV head"));
  add_if(problem.latent != usual.latent || problem.rope != usual.rope,
         fmt::format("latent {}, rope {}", problem.latent, problem.rope));
  add_if(problem.q_len != usual.q_len || !problem.q_lens.empty(),
         fmt::format("q_len {}{}", problem.q_lens.empty() ? "" : "up to ", base::grouped(problem.q_len)));
  parts.push_back("batch " + base::grouped(std::ssize(problem.lengths)));
  parts.push_back(describe_lengths(problem.lengths));
  add_if(problem.page_size != usual.page_size, "pages of " + base::grouped(problem.page_size));
  parts.emplace_back(kTypeNames.at(static_cast<std::size_t>(problem.dtype)));
  add_if(problem.layout != usual.layout, fmt::format("{} cache", name_of(problem.layout)));
  add_if(!problem.causal, "not causal");
  add_if(problem.batch_invariant, "batch-invariant");
  return fmt::format("{}", fmt::join(parts, ", "));
}

int token_bytes(const Problem& problem) { return ops::mla::token_bytes(problem.layout, problem.latent + problem.rope); }

arch::Work work(const Problem& problem) {
  double pairs = 0;
  double queries = 0;
  double keys = 0;
  for (std::size_t request = 0; request < problem.lengths.size(); ++request) {
    const int q_len = problem.q_lens.empty() ? problem.q_len : problem.q_lens.at(request);
    pairs += visible_pairs(q_len, problem.lengths[request], problem.causal);
    queries += q_len;
    keys += q_len > 0 ? problem.lengths[request] : 0;
  }
  const int width = problem.latent + problem.rope;
  const int row_bytes = width * (problem.dtype == DataType::e4m3 ? 1 : 2) + problem.latent * 2;
  return {.flops = 2 * pairs * problem.heads * (width + problem.latent),
          .bytes = keys * problem.kv_heads * token_bytes(problem) + queries * problem.heads * row_bytes};
}

std::span<const Flag> problem_flags() { return kDecodeFlags; }

Problem problem_from_flags(const FlagValues& flags) {
  Problem problem;
  set_shape(problem, flags);
  set_types(problem, flags);
  problem.q_len = integer_flag(flags, "--q-len", 1, kMaxQueryTokens).value_or(problem.q_len);
  problem.page_size = integer_flag(flags, "--page-size", 1, kMaxPageSize).value_or(problem.page_size);
  problem.lengths = lengths_from_flags(flags);
  problem.causal = !flags.contains("--no-causal");
  problem.batch_invariant = flags.contains("--batch-invariant");
  check_size(problem);
  return problem;
}

}  // namespace ridgeline::targets::mla
