#include "backend/cpu/thread_team.h"

#include <gtest/gtest.h>

#include <numeric>

namespace quern::cpu {
namespace {

TEST(ThreadTeam, RunsEachTaskOnceAndFinishesALoopBeforeTheNext) {
    for (const int size : {1, 2, 3, 9}) {
        ThreadTeam team(size);
        for (int loops = 1; loops <= 40; ++loops) {
            std::vector<int> runs(loops);
            std::atomic<int> early = 0;
            team.run([&](Worker& worker) {
                for (int count = 1; count <= loops; ++count) {
                    worker.for_each(count, [&](int task) { ++runs[task]; });
                    if (runs[0] != count) ++early;
                    worker.for_each(0, [&](int) { ++early; });
                }
            });
            std::vector<int> expected(loops);
            std::iota(expected.rbegin(), expected.rend(), 1);
            ASSERT_EQ(runs, expected);
            ASSERT_EQ(early, 0);
        }
    }
}

TEST(ThreadTeam, OthersTakeAStalledWorkersTasks) {
    ThreadTeam team(2);
    std::atomic<int> done = 0;
    std::vector<int> doer(10, -1);
    team.run([&](Worker& worker) {
        while (worker.index() == 1 && done < 10) std::this_thread::yield();
        worker.for_each(10, [&](int task) {
            doer[task] = worker.index();
            ++done;
        });
    });
    EXPECT_EQ(doer, std::vector<int>(10, 0));
}

}  // namespace
}  // namespace quern::cpu
