#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/byte_size.h"
#include "base/checked.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/mapping.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

TEST(Checked, RefusesResultsThatDoNotFit) {
    EXPECT_EQ(checked_mul(1ULL << 32, (1ULL << 32) - 1, "x"), ~0ULL << 32);
    EXPECT_ERROR(checked_mul(1ULL << 32, 1ULL << 32, "the size"), "the size is out of range");
    EXPECT_ERROR(checked_add(~0ULL, 1, "the end"), "the end is out of range");
    EXPECT_ERROR(checked_cast<unsigned>(-1, "the count"), "the count is out of range");
}

TEST(Quote, KeepsAMessageOnOneShortLine) {
    EXPECT_EQ(quote("a\nb\x1b"), "'a\\x0ab\\x1b'");
    EXPECT_LT(quote(std::string(10'000, 'x')).size(), 130);
}

TEST(AtomicFile, LeavesTheOldFileUntilPublished) {
    const test::ScratchFolder folder;
    const auto path = folder.write("out", "old");
    AtomicFile(path).write("abandoned");
    EXPECT_EQ(read_file(path), "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);

    AtomicFile file(path);
    file.write("new");
    file.publish();
    EXPECT_EQ(read_file(path), "new");
}

TEST(AtomicFile, ReplacesNeitherALinkNorAPipe) {
    const test::ScratchFolder folder;
    const auto publish = [](const std::filesystem::path& path) {
        AtomicFile file(path);
        file.write("new");
        file.publish();
    };
    const auto target = folder.write("target", "old");
    std::filesystem::create_symlink(target, folder.path() / "link");
    publish(folder.path() / "link");
    EXPECT_EQ(read_file(target), "new");

    ASSERT_EQ(::mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
    const FileDescriptor reader = FileDescriptor::open(folder.path() / "pipe", O_RDONLY | O_NONBLOCK);
    publish(folder.path() / "pipe");
    EXPECT_EQ(read_all(reader.get(), "the pipe"), "new");
    EXPECT_ERROR(publish(folder.path()), "cannot write");
}

TEST(Mapping, EvictedBytesStayReadable) {
    const test::ScratchFolder folder;
    const Mapping file = Mapping::of_file(folder.write("data", std::string(300'001, 'q')));
    file.evict(file.bytes().subspan(70'000));
    EXPECT_EQ(file.bytes().back(), std::byte{'q'});
    EXPECT_ERROR(Mapping::of_file(folder.path()), "not a regular file");
}

TEST(Json, BoundsDepthButNotBracketsInStrings) {
    const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
    EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "x").is_array());
    EXPECT_ERROR(parse_json(nested(kMaxJsonDepth + 1), "x"), "nests deeper");
    EXPECT_TRUE(parse_json(R"("\")" + nested(500) + '"', "x").is_string());
    EXPECT_ERROR(parse_json("{\"a\":\n oops}", "config"), "config is not valid JSON (parse error at line 2");
    EXPECT_EQ(parse_json("\xEF\xBB\xBF{\"a\": 1}\r\n", "x")["a"], 1);
}

TEST(Json, IsBuiltAsTheLibraryBuildsIt) {
    for (const char* text : {"null", "[]", "{}", R"([1, -2, 18446744073709551615, 2.5, true, "é", [[], {}], null])",
                             R"({"z": 1, "a": {"y": [2], "": 3}, "z": [4], "m": 5, "a": {"b": 6, "b": 7}, "k": 8})"})
        EXPECT_EQ(parse_json(text, "x").dump(), Json::parse(text).dump());
    for (const char* text : {"", "[1] 2", R"({"a"})", "1e999"}) EXPECT_ERROR(parse_json(text, "x"), "not valid JSON");
}

TEST(Machine, TakesTheTightestQuotaOfAVersion2Hierarchy) {
    const test::ScratchFolder root;
    root.write("proc/self/cgroup", "0::/pods/one/worker\n");
    root.write("sys/fs/cgroup/pods/one/worker/cpu.max", "max 100000\n");
    EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
    root.write("sys/fs/cgroup/pods/one/cpu.max", "250000 100000\n");
    root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
    EXPECT_EQ(cgroup_cpu_quota(root.path()), 2.5);
}

TEST(Machine, ReadsAVersion1QuotaFromInsideAContainer) {
    const test::ScratchFolder root;
    root.write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
    EXPECT_EQ(cgroup_cpu_quota(root.path()), 3.0);
}

TEST(Machine, ReadsTheMemoryLimit) {
    const test::ScratchFolder root;
    root.write("proc/self/cgroup", "0::/job\n");
    root.write("sys/fs/cgroup/job/memory.max", "max\n");
    EXPECT_EQ(cgroup_memory_limit(root.path()), std::nullopt);
    root.write("sys/fs/cgroup/memory.max", "8589934592\n");
    EXPECT_EQ(cgroup_memory_limit(root.path()), 8589934592.0);
    root.write("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 16777216 kB\n");
    EXPECT_EQ(available_memory(root.path()), 0x1p33);
    root.write("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 1024 kB\n");
    EXPECT_EQ(available_memory(root.path()), 0x1p20);
}

TEST(ByteSize, ReadsUnitsAsGnuToolsDo) {
    EXPECT_EQ(parse_bytes("512"), 512);
    EXPECT_EQ(parse_bytes("1.5k"), 1536);
    EXPECT_EQ(parse_bytes("4G"), 4ULL << 30);
    EXPECT_EQ(parse_bytes("4 GiB"), 4ULL << 30);
    EXPECT_EQ(parse_bytes("4gb"), 4'000'000'000);
    for (const char* text : {"", "G", "0", "-1G", "4X", "4GBs", "nan", "inf", "1e30", "4,5G"})
        EXPECT_EQ(parse_bytes(text), std::nullopt) << text;
}

TEST(Digest, IsXxh3AndKeepsNeighboursApart) {
    EXPECT_EQ(Hasher().digest().hex(), "99aa06d3014798d86001c324468d497f");  // xxHash's published value for no bytes
    EXPECT_NE(digest_of(std::string("ab"), std::string("c")), digest_of(std::string("a"), std::string("bc")));
}

TEST(Machine, ThreadsFollowAffinity) {
    cpu_set_t before;
    cpu_set_t one;
    ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(default_thread_count(), 1);
    sched_setaffinity(0, sizeof before, &before);
}

}  // namespace
}  // namespace quern
