#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <functional>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

// The child exits with 0 if `succeeds` returns true.
pid_t start_process(const std::function<bool()>& succeeds) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(succeeds() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int wait_for(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class Cache : public ::testing::Test {
 protected:
  [[nodiscard]] Cubin get() const { return compile(variant, hopper); }

  [[nodiscard]] std::vector<fs::path> files() const {
    return {fs::directory_iterator(entry.parent_path()), fs::directory_iterator()};
  }

  const arch::Architecture& hopper = arch::find_architecture(90);
  testing::TemporaryFolder folder;
  testing::ScopedEnvironment cache{"RIDGELINE_CACHE", folder.path() / "cache"};
  Variant variant{folder.write("fill.cu", "__global__ void fill(int* out) { *out = 1; }"), "fill"};
  std::string key = fingerprint(variant, hopper);
  fs::path entry = folder.path() / "cache/cubins" / (key + ".cubin.zst");
};

TEST_F(Cache, AnEntryIsUsedUntilTheSourceChanges) {
  EXPECT_FALSE(find(variant, hopper));
  Cubin marked = get();
  marked.log += "from the cache";
  write_cubin(entry, key, marked);
  EXPECT_EQ(get(), marked);
  EXPECT_EQ(find(variant, hopper), marked);

  folder.write("fill.cu", "__global__ void fill(int* out) { *out = 2; }");
  EXPECT_NE(get().image, marked.image);
}

TEST_F(Cache, PtxIsExportedOnRequestEvenFromAnEntryThatLacksIt) {
  const Cubin cubin = get();
  EXPECT_THAT(cubin.ptx, ::testing::HasSubstr(".entry " + cubin.mangled_name));
  Cubin lean = cubin;
  lean.ptx.clear();
  write_cubin(entry, key, lean);
  EXPECT_EQ(get(), lean);

  for (const char* const source : {"compiler", "cache"}) {
    const testing::ScopedEnvironment wanted("RIDGELINE_PTX", folder.path() / source);
    EXPECT_EQ(get().image, cubin.image);
    EXPECT_EQ(base::read_file(fs::directory_iterator(folder.path() / source)->path()), cubin.ptx);
  }
}

TEST_F(Cache, EveryFlippedByteAndEveryTruncationIsNoticed) {
  const Cubin cubin = get();
  ASSERT_EQ(read_cubin(entry, key), cubin);
  EXPECT_FALSE(read_cubin(entry, "another label"));

  const std::string good = base::read_file(entry).value();
  for (std::size_t at = 0; at < good.size(); ++at) {
    std::string flipped = good;
    flipped[at] ^= 1;
    std::ofstream(entry, std::ios::binary) << flipped;
    EXPECT_FALSE(read_cubin(entry, key)) << "flipped at " << at;
    fs::resize_file(entry, at);
    EXPECT_FALSE(read_cubin(entry, key)) << "cut at " << at;
  }
}

TEST_F(Cache, ADamagedEntryIsRebuilt) {
  const Report report = get().report;
  fs::resize_file(entry, fs::file_size(entry) / 2);
  EXPECT_EQ(get().report, report);
  EXPECT_TRUE(read_cubin(entry, key));
}

TEST_F(Cache, ProcessesThatRaceForAnEntryAllSucceed) {
  std::array<pid_t, 6> children{};
  for (pid_t& child : children) child = start_process([&] { return get().report.registers > 0; });
  for (const pid_t child : children) EXPECT_EQ(wait_for(child), 0);
  EXPECT_THAT(files(), ::testing::ElementsAre(entry));
  EXPECT_TRUE(read_cubin(entry, key));
}

TEST_F(Cache, ReadersNeverSeeAHalfWrittenEntry) {
  const Cubin cubin = get();
  const auto rewrite_and_read = [&] {
    for (int round = 0; round < 50; ++round) {
      write_cubin(entry, key, cubin);
      if (read_cubin(entry, key) != cubin) return false;
    }
    return true;
  };
  std::array<pid_t, 4> children{};
  for (pid_t& child : children) child = start_process(rewrite_and_read);
  for (const pid_t child : children) EXPECT_EQ(wait_for(child), 0);
}

TEST_F(Cache, AKillInMidWriteLeavesTheEntryWhole) {
  const Cubin cubin = get();
  constexpr rlim_t kBytesBeforeDeath = 100;
  const int status = wait_for(start_process([&] {
    const rlimit limit{kBytesBeforeDeath, kBytesBeforeDeath};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    write_cubin(entry, key, cubin);
    return true;
  }));
  ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  ASSERT_EQ(files().size(), 2U);
  EXPECT_EQ(read_cubin(entry, key), cubin);

  fs::remove(entry);
  EXPECT_EQ(get().report, cubin.report);
  EXPECT_TRUE(read_cubin(entry, key));
}

// A file stands where the folder should be, which stops root too.
TEST_F(Cache, AnUnwritableFolderWarnsOnce) {
  fs::remove_all(folder.path() / "cache");
  folder.write("cache", "");
  EXPECT_EXIT(_exit(get().report.registers > 0 && get().report.registers > 0 ? 0 : 1), ::testing::ExitedWithCode(0),
              "^ridgeline: warning: cannot write [^\n]*RIDGELINE_CACHE[^\n]*\n$");
}

TEST(CacheFolder, FollowsTheEnvironment) {
  const testing::ScopedEnvironment home("HOME", "/home/user");
  const testing::ScopedEnvironment no_own("RIDGELINE_CACHE", "");
  const testing::ScopedEnvironment no_shared("XDG_CACHE_HOME", "");
  EXPECT_EQ(base::cache_folder(), "/home/user/.cache/ridgeline");
  const testing::ScopedEnvironment shared("XDG_CACHE_HOME", "/shared");
  EXPECT_EQ(base::cache_folder(), "/shared/ridgeline");
  const testing::ScopedEnvironment own("RIDGELINE_CACHE", "/own");
  EXPECT_EQ(base::cache_folder(), "/own");
}

}  // namespace
}  // namespace ridgeline::compile
