#include <fstream>

#include "scheduler/rig.h"
#include "support/scratch_folder.h"

namespace quern::test {
namespace {

namespace fs = std::filesystem;

class Saving : public testing::TestWithParam<std::string> {
protected:
    SchedulerOptions options(size_t memory = kAmple) const { return {.memory = memory, .cache_folder = folder.path()}; }

    std::vector<fs::path> files() const {
        std::vector<fs::path> paths(fs::directory_iterator(folder.path() / "state-v1"), {});
        std::ranges::sort(paths);
        return paths;
    }

    ScratchFolder folder;
};
INSTANTIATE_TEST_SUITE_P(Scheduler, Saving, testing::ValuesIn(kKinds), [](const auto& kind) { return kind.param; });

TEST_P(Saving, ARestartResumesWhereMemoryWouldHave) {
    Request request = Rig(GetParam()).request(200, 90, 0);
    request.boundaries = {70};
    const Report first = Rig(GetParam(), options()).run(request);
    const size_t file_count = files().size();

    EXPECT_EQ(Rig(GetParam(), options()).cached_for(request), 199) << "asked again";
    EXPECT_EQ(files().size(), file_count) << "nothing is new";
    Request next = request;
    next.prompt.insert(next.prompt.end(), first.tokens.begin(), first.tokens.end());
    next.prompt.push_back(1);
    EXPECT_EQ(Rig(GetParam(), options()).cached_for(next), 289) << "the next turn";

    Rig rig(GetParam(), options());
    request.prompt[70] += 1;
    EXPECT_EQ(rig.cached_for(request), 70) << "an edit";
    EXPECT_EQ(rig.cached_for(next), 290) << "memory has the start, and the disk the rest";
    EXPECT_EQ(rig.counts().restored_tokens, 290);
}

TEST_P(Saving, DamageToAnyFileOnlyShortensWhatIsRestored) {
    Request request = Rig(GetParam()).request(140, 2, 0);
    request.boundaries = {70};
    const std::vector<Score> expected = Rig(GetParam(), options()).run(request).scores;
    int64_t found = 0;
    for (int way = 0; const fs::path& file : files()) {
        const auto size = static_cast<int64_t>(fs::file_size(file));
        if (++way % 4 == 0) {
            fs::resize_file(file, size / 2);
        } else {
            // In the stem, the checksum or the payload.
            std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
            const int64_t at = std::array<int64_t, 4>{0, 20, 40, size - 9}[way % 4];
            const int byte = stream.seekg(at).get();
            stream.seekp(at).put(static_cast<char>(byte ^ 1));
        }
        Rig rig(GetParam(), options());
        EXPECT_EQ(rig.run(request).scores, expected);
        found += rig.scheduler.status().damaged_pieces;
    }
    EXPECT_GT(found, 0);
    EXPECT_EQ(Rig(GetParam(), options()).cached_for(request), 139) << "what was dropped has been written again";
}

TEST_P(Saving, WhatIsEvictedComesBackFromDisk) {
    Rig rig(GetParam(), options(memory_for(GetParam(), 200)));
    for (int seed = 0; seed < 4; ++seed) rig.run(rig.request(190, 0, seed));
    Request longer = rig.request(190, 3, 0);
    longer.prompt.push_back(1);
    EXPECT_EQ(rig.cached_for(longer), 190);
    EXPECT_GT(rig.counts().restored_tokens, 0);
}

TEST_F(Saving, AnotherModelFindsNothing) {
    const auto cached_by = [&](Digest content, TensorType cache) {
        EngineOptions engine = loadable("llama", kAmple)->options;
        engine.kv_type = cache;
        Rig rig({std::make_shared<LoadableModel>(trace_case(case_path("llama")), engine, content)}, options());
        return rig.run(rig.request(100, 1, 0)).usage.cached_tokens;
    };
    EXPECT_EQ(cached_by({1, 2}, TensorType::F16), 0);
    EXPECT_EQ(cached_by({1, 3}, TensorType::F16), 0);
    EXPECT_EQ(cached_by({1, 2}, TensorType::Q8_0), 0);
    EXPECT_EQ(cached_by({1, 2}, TensorType::Q8_0), 99);
    EXPECT_EQ(cached_by({1, 2}, TensorType::F16), 99);
}

TEST_F(Saving, TheFolderKeepsToItsSizeAndLosesTheOldestFirst) {
    SchedulerOptions small = options();
    small.cache_folder_bytes = 12 * loadable("llama", kAmple)->plan.capacity().state.groups[0].page_bytes;
    folder.write("state-v1/notes.txt", "not quern's");
    {
        Rig rig("llama", small);
        for (int seed = 0; seed < 6; ++seed) rig.run(rig.request(256, 0, seed));
    }
    uint64_t bytes = 0;
    for (const fs::path& file : files()) bytes += fs::file_size(file);
    EXPECT_LE(bytes, small.cache_folder_bytes);
    Rig rig("llama", small);
    EXPECT_EQ(rig.cached_for(rig.request(256, 0, 5)), 255);
    EXPECT_EQ(rig.cached_for(rig.request(256, 0, 0)), 0);
    EXPECT_TRUE(fs::exists(folder.path() / "state-v1/notes.txt"));
}

TEST_F(Saving, AFolderThatIsDeletedIsFilledAgain) {
    Rig rig("llama", options());
    rig.run(rig.request(200, 1, 0));
    fs::remove_all(folder.path());
    rig.run(rig.request(300, 1, 0));
    EXPECT_EQ(Rig("llama", options()).cached_for(rig.request(300, 1, 0)), 299);
}

TEST_F(Saving, AFolderThatCannotBeWrittenCostsOneWarning) {
    SchedulerOptions watched = options();
    std::vector<std::string> warnings;
    watched.warn = [&](const std::string& message) { warnings.push_back(message); };
    Rig rig("llama", watched);
    fs::remove(folder.path() / "state-v1");
    folder.write("state-v1", "a file in its place");
    for (int seed = 0; seed < 3; ++seed) rig.cached_for(rig.request(100, 2, seed));
    EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("state is not being saved")));
}

TEST_F(Saving, ALongRestoreLetsStreamsGoOnAndCanBeAbandoned) {
    const Request request = Rig("llama").request(3000, 1, 0);
    const Report first = Rig("llama", options()).run(request);
    SchedulerOptions sliced = options();
    sliced.restore_slice = {};
    Rig rig("llama", sliced);
    const Ticket abandoned = rig.add(request);
    rig.scheduler.turn();
    abandoned.mailbox->abandon();
    rig.drain();
    EXPECT_EQ(rig.counts().state_bytes, 0);

    Ticket restored = rig.add(request);
    Ticket stream = rig.add(rig.request(5, 500, 1));
    rig.scheduler.turn();
    EXPECT_EQ(stream.whole().tokens.size(), 1);
    EXPECT_EQ(rig.counts().restored_tokens, 0);
    rig.drain();
    EXPECT_EQ(restored.whole().usage.cached_tokens, 2999);
    EXPECT_EQ(restored.whole().scores, first.scores);
}

}  // namespace
}  // namespace quern::test
