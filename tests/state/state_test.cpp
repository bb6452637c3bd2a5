#include <gmock/gmock.h>

#include <array>
#include <random>
#include <set>

#include "state/batch.h"

namespace quern {
namespace {

using testing::ElementsAre;

bool grow(StateManager& state, Sequence& sequence, int tokens) {
    if (!state.reserve(std::array{StateManager::Growth{&sequence, tokens}})) return false;
    sequence.commit(std::vector<Token>(tokens));
    return true;
}

TEST(StateManager, ReservesForAllOrForNone) {
    StateManager state(3);
    Sequence a(state);
    Sequence b(state);
    EXPECT_FALSE(state.reserve(std::vector<StateManager::Growth>{{&a, kPagePositions + 1}, {&b, kPagePositions + 1}}));
    EXPECT_EQ(state.free_pages(), 3);
    EXPECT_TRUE(state.reserve(std::vector<StateManager::Growth>{{&a, kPagePositions + 1}, {&b, kPagePositions}}));
    EXPECT_EQ(state.free_pages(), 0);
}

TEST(StateManager, ReusesTheLowestPagesFirst) {
    StateManager state(100);
    Sequence a(state);
    Sequence b(state);
    ASSERT_TRUE(grow(state, a, 3 * kPagePositions) && grow(state, b, 1));
    a.truncate(1);
    ASSERT_TRUE(grow(state, b, 3 * kPagePositions));
    EXPECT_THAT(std::vector(b.pages().begin(), b.pages().end()), ElementsAre(3, 1, 2, 4));
}

TEST(StateManager, EveryPageIsFreeOrHasOneOwner) {
    constexpr int kPages = 20;
    StateManager state(kPages);
    std::minstd_rand random;
    {
        std::vector<Sequence> sequences;
        while (sequences.size() < 5) sequences.emplace_back(state);
        for (int step = 0; step < 2000; ++step) {
            Sequence& sequence = sequences[random() % sequences.size()];
            if (!grow(state, sequence, static_cast<int>(random() % 200)))
                sequence.truncate(static_cast<int>(random() % (sequence.length() + 1)));
            std::set<PageId> owned;
            for (const Sequence& each : sequences) {
                for (const PageId page : each.pages()) ASSERT_TRUE(page < kPages && owned.insert(page).second);
            }
            ASSERT_EQ(owned.size() + state.free_pages(), kPages);
        }
    }
    EXPECT_EQ(state.free_pages(), kPages);
}

TEST(Batch, ListsAllRowsAndTheWantedOnes) {
    StateManager state(2);
    Sequence a(state);
    Sequence b(state);
    ASSERT_TRUE(grow(state, a, 5));
    Batch batch;
    batch.add(a, std::vector<Token>{7, 8, 9}, 1);
    batch.add(b, std::vector<Token>{3, 4}, 2);
    EXPECT_THAT(batch.all.positions, ElementsAre(5, 6, 7, 0, 1));
    EXPECT_THAT(batch.all.sequences, ElementsAre(0, 0, 0, 1, 1));
    EXPECT_THAT(batch.wanted.tokens, ElementsAre(9, 3, 4));
    EXPECT_THAT(batch.wanted_rows, ElementsAre(2, 3, 4));
}

}  // namespace
}  // namespace quern
