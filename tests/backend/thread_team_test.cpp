#include "backend/cpu/thread_team.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <stdexcept>

namespace quern::cpu {
namespace {

TEST(ThreadTeam, RunsEachTaskOnceAndFinishesALoopBeforeTheNext) {
    for (const int size : {1, 2, 3, 9, 64}) {
        ThreadTeam team(size);
        for (int loops = 1; loops <= 70; loops += 3) {
            std::vector<int> runs(loops);
            for (int count = 1; count <= loops; ++count) {
                team.for_each(count, [&](int task, int /*worker*/) { ++runs[task]; });
                ASSERT_EQ(runs[0], count);
                team.for_each(0, [](int /*task*/, int /*worker*/) { ADD_FAILURE(); });
            }
            std::vector<int> expected(loops);
            std::iota(expected.rbegin(), expected.rend(), 1);
            ASSERT_EQ(runs, expected);
        }
    }
}

TEST(ThreadTeam, OthersTakeAStalledWorkersTasks) {
    for (const int stalled : {0, 1}) {
        ThreadTeam team(2);
        std::atomic<int> done = 0;
        std::vector<int> doers(10, -1);
        team.for_each(10, [&](int task, int worker) {
            while (worker == stalled && done < 9) std::this_thread::yield();
            doers[task] = worker;
            ++done;
        });
        EXPECT_GE(std::ranges::count(doers, 1 - stalled), 9);
    }
}

TEST(ThreadTeam, WakesWorkersThatFellAsleep) {
    constexpr auto kLongerThanSpinning = std::chrono::milliseconds(30);
    ThreadTeam team(3);
    for (int round = 0; round < 3; ++round) {
        std::this_thread::sleep_for(kLongerThanSpinning);
        // Each task waits for the others to begin, so the loop ends only if every worker takes one.
        std::atomic<int> begun = 0;
        std::vector<int> tasks_by_worker(3);
        team.for_each(3, [&](int /*task*/, int worker) {
            for (++begun; begun < 3;) std::this_thread::yield();
            if (worker != 0) std::this_thread::sleep_for(kLongerThanSpinning);
            ++tasks_by_worker[worker];
        });
        EXPECT_EQ(tasks_by_worker, std::vector<int>(3, 1));
    }
}

TEST(ThreadTeam, ThrowsAnyWorkersExceptionToTheCallerOnceAllTasksHaveEnded) {
    constexpr int kSize = 3;
    ThreadTeam team(kSize);
    for (int thrower = 0; thrower < kSize; ++thrower) {
        std::atomic<int> begun = 0;
        std::atomic<int> ended = 0;
        const auto task = [&](int /*task*/, int worker) {
            for (++begun; begun < kSize;) std::this_thread::yield();  // so that each worker has one
            if (worker == thrower) throw worker;
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
            ++ended;
        };
        try {
            team.for_each(kSize, task);
            ADD_FAILURE() << "nothing was thrown";
        } catch (const int worker) {
            EXPECT_EQ(worker, thrower);
            EXPECT_EQ(ended, kSize - 1);
        }
    }
}

TEST(ThreadTeam, GoesOnAfterALoopInWhichEveryTaskThrew) {
    for (const int size : {1, 2, 9}) {
        ThreadTeam team(size);
        for (int count = 1; count < 40; ++count) {
            EXPECT_THROW(team.for_each(count, [](int, int) { throw std::logic_error("broken"); }), std::logic_error);
            std::vector<int> runs(count);
            team.for_each(count, [&](int task, int /*worker*/) { ++runs[task]; });
            ASSERT_EQ(runs, std::vector<int>(count, 1));
        }
    }
}

}  // namespace
}  // namespace quern::cpu
