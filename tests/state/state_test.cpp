#include <gmock/gmock.h>

#include <array>
#include <map>
#include <random>

#include "state/batch.h"
#include "state/state_manager.h"
#include "support/errors.h"

namespace quern {
namespace {

using testing::ElementsAre;
using Of = CacheSpec::Of;

StateLayout layout_of(StateLayout::Group group, int slots = 0) { return {{group}, {0}, slots}; }
StateLayout plain(int pages) { return layout_of({Of::Sequence, 0, pages}); }

bool grow(StateManager& state, Sequence& sequence, int tokens) {
    if (!state.reserve(std::array{StateManager::Growth{&sequence, tokens}})) return false;
    sequence.commit(std::vector<Token>(tokens));
    return true;
}

std::vector<PageId> pages_of(const Sequence& sequence) { return {sequence.pages(0).begin(), sequence.pages(0).end()}; }

std::vector<int> column(RowSet rows, int Row::*field) {
    std::vector<int> values;
    for (const Row& row : rows) values.push_back(row.*field);
    return values;
}

ImageKey image_of(int rows, float content) {
    return {std::make_shared<const Patches>(Patches{rows, rows, std::vector(rows, content), {}})};
}

TEST(StateLayout, HasAtMostAsManyPagesAsAnIntCounts) {
    Graph graph;
    graph.caches = {{1, 1}};
    // Each sequence has a page more than its context, to copy a shared one to.
    const auto pages_of_all = [&](int sequences, int pages_each) {
        return StateLayout::of(graph, {{1, 1}, (pages_each - 1) * kPagePositions, sequences}).groups[0].pages;
    };
    EXPECT_EQ(pages_of_all(0x7FFF'FFFF, 1), 0x7FFF'FFFF);  // a prime, so there is no other way to it
    EXPECT_EQ(pages_of_all(0x7FFF, 0x1'0000), 0x7FFF'0000);
    EXPECT_ERROR(pages_of_all(0x8000, 0x1'0000), "32768 sequences of 4194240 tokens are too many");
}

TEST(StateManager, ReservesForAllOrForNone) {
    StateManager state(plain(3));
    Sequence a(state);
    Sequence b(state);
    EXPECT_FALSE(state.reserve(std::vector<StateManager::Growth>{{&a, kPagePositions + 1}, {&b, kPagePositions + 1}}));
    EXPECT_EQ(state.free_pages(0), 3);
    EXPECT_TRUE(state.reserve(std::vector<StateManager::Growth>{{&a, kPagePositions + 1}, {&b, kPagePositions}}));
    EXPECT_EQ(state.free_pages(0), 0);
}

TEST(StateManager, TakesNoPagesWhenSlotsRunOut) {
    StateManager state(layout_of({Of::Sequence, 0, 9}, 1));
    Sequence a(state);
    Sequence b(state);
    EXPECT_FALSE(state.reserve(std::vector<StateManager::Growth>{{&a, 1}, {&b, 1}}));
    EXPECT_EQ(state.free_pages(0), 9);
    EXPECT_EQ(state.free_slots(), 1);
}

TEST(StateManager, ReusesTheLowestPagesFirst) {
    StateManager state(plain(100));
    Sequence a(state);
    Sequence b(state);
    ASSERT_TRUE(grow(state, a, 3 * kPagePositions) && grow(state, b, 1));
    EXPECT_EQ(a.truncate(1), 1);
    ASSERT_TRUE(grow(state, b, 3 * kPagePositions));
    EXPECT_THAT(pages_of(b), ElementsAre(3, 1, 2, 4));
}

TEST(Sequence, AWindowFreesItsOldPages) {
    StateManager state(layout_of({Of::Sequence, 100, 3}));
    Sequence sequence(state);
    while (sequence.length() < 5000) ASSERT_TRUE(grow(state, sequence, 1));
    EXPECT_EQ(sequence.truncate(4999), 4999);
    EXPECT_EQ(sequence.truncate(4000), 0);
    EXPECT_EQ(state.free_pages(0), 3);
}

TEST(Sequence, GoesBackToItsLastSnapshot) {
    for (const StateLayout& layout : {layout_of({Of::Sequence, 10, 20}), StateLayout{{}, {}, kUsualSnapshots + 1}}) {
        StateManager state(layout);
        Sequence sequence(state);
        for (int i = 0; i < 6; ++i) {
            sequence.snapshot();
            ASSERT_TRUE(grow(state, sequence, 300) && grow(state, sequence, 1));
        }
        EXPECT_EQ(sequence.truncate(1700), 1505);
        EXPECT_EQ(sequence.truncate(1204), 1204);
        EXPECT_EQ(sequence.truncate(1100), 903);
        EXPECT_EQ(sequence.truncate(700), 301) << "the oldest but one was dropped";
        EXPECT_EQ(sequence.truncate(200), 0);
    }
}

TEST(Sequence, AForkCopiesOnlyThePageThatItWritesTo) {
    StateManager state(plain(9));
    Sequence parent(state);
    ASSERT_TRUE(grow(state, parent, kPagePositions + 5));
    Sequence child = parent.fork();
    EXPECT_EQ(state.free_pages(0), 7);
    ASSERT_TRUE(state.reserve(std::array{StateManager::Growth{&child, 1}}));
    EXPECT_THAT(pages_of(child), ElementsAre(0, 2));
    ASSERT_EQ(child.pending_copies().size(), 1);
    EXPECT_EQ(child.pending_copies()[0].from, 1);
    EXPECT_THAT(pages_of(parent), ElementsAre(0, 1));
}

/// Plays the back end with the tokens themselves for state: a page holds them as they are, and a slot all so far.
class Simulation {
public:
    static constexpr int kContext = 700;
    static constexpr int kBatch = 90;
    static constexpr size_t kSequences = 4;

    explicit Simulation(const Graph& graph)
        : graph_(graph), state_(StateLayout::of(graph, {{kBatch, 1}, kContext, kSequences})) {
        while (sequences_.size() < kSequences) sequences_.emplace_back(state_);
    }

    void act() {
        Sequence& sequence = sequences_[random_() % kSequences];
        switch (random_() % 12) {
            case 0: sequence = sequences_[random_() % kSequences].fork(); break;
            case 1: cut(sequence, static_cast<int>(random_() % (sequence.length() + 1))); break;
            case 2: cut(sequence, std::max(0, sequence.length() - 3)); break;
            case 3:
            case 4:
            case 5: sequence.snapshot(); break;
            default: step();
        }
    }

    void expect_everything_comes_back() {
        sequences_.clear();
        for (int group = 0; group < std::ssize(state_.layout().groups); ++group)
            EXPECT_EQ(state_.free_pages(group), state_.layout().groups[group].pages);
        EXPECT_EQ(state_.free_slots(), state_.layout().slots);
    }

private:
    static void cut(Sequence& sequence, int length) { ASSERT_LE(sequence.truncate(length), length); }

    void step() {
        std::vector<StateManager::Growth> growths;
        for (int room = kBatch; Sequence & sequence : sequences_) {
            growths.push_back(
                {&sequence, std::min({room, static_cast<int>(random_() % 50), kContext - sequence.length()})});
            room -= growths.back().tokens;
        }
        ASSERT_TRUE(state_.reserve(growths)) << "the layout has too little room";
        Batch batch(state_.layout());
        std::vector<std::vector<Token>> added;
        for (const auto& [sequence, count, tentative] : growths) {
            added.emplace_back(count);
            for (Token& token : added.back()) token = static_cast<Token>(random_());
            batch.add(*sequence, added.back(), 0);
        }
        write(batch);
        for (size_t i = 0; i < kSequences; ++i) sequences_[i].commit(added[i]);
        check(batch);
    }

    void write(const Batch& batch) {
        // Here each cache is a group of its own.
        for (const PageCopy& copy : batch.page_copies())
            pages_[{copy.group, copy.to}] = pages_[{copy.group, copy.from}];
        for (int last = -1; const Row& row : batch.rows({})) {
            for (int cache = 0; cache < std::ssize(graph_.caches); ++cache)
                pages_[{cache, batch.page_of(cache, row)}][row.position % kPagePositions] = row.token;
            if (graph_.slots.empty()) continue;
            const auto [read, write] = batch.slots(row);
            if (std::exchange(last, row.sequence) != row.sequence)
                slots_[write] = read == kNoPage ? std::vector<Token>() : slots_[read];
            slots_[write].push_back(row.token);
        }
    }

    void check(const Batch& batch) {
        for (int last = -1; const Row& row : batch.rows({})) {
            if (std::exchange(last, row.sequence) == row.sequence) continue;
            const std::span<const Token> tokens = sequences_[row.sequence].tokens();
            if (!graph_.slots.empty()) ASSERT_TRUE(std::ranges::equal(slots_[batch.slots(row).write], tokens));
            for (int cache = 0; cache < std::ssize(graph_.caches); ++cache) {
                const Sight sight = batch.sight(cache, row);
                for (int p = sight.begin; p < sight.end; ++p)
                    ASSERT_EQ(pages_.at({cache, sight.runs[0].pages[p / kPagePositions]})[p % kPagePositions],
                              tokens[p]);
            }
        }
    }

    Graph graph_;
    StateManager state_;
    std::vector<Sequence> sequences_;
    std::map<std::pair<int, PageId>, std::array<Token, kPagePositions>> pages_;
    std::map<PageId, std::vector<Token>> slots_;
    std::minstd_rand random_;
};

TEST(StateManager, EverySequenceFindsItsOwnPastThroughForksAndCuts) {
    for (const bool recurrent : {false, true}) {
        Graph graph;
        graph.caches = {{1, 1}, {1, 1, 1}, {1, 1, 20}, {1, 1, 130}};
        if (recurrent) graph.slots.emplace_back();
        Simulation simulation(graph);
        for (int i = 0; i < 3000 && !HasFatalFailure(); ++i) simulation.act();
        simulation.expect_everything_comes_back();
    }
}

TEST(StateManager, KeepsAnImageByContentWhileItIsHeldAndUntilTheNextOne) {
    StateManager state(layout_of({Of::Image, 0, 3}));
    auto held = state.reserve_image(image_of(kPagePositions + 1, 1));
    EXPECT_EQ(state.find_image(held->key), nullptr);
    state.commit_image(held);
    EXPECT_EQ(state.find_image(image_of(kPagePositions + 1, 1)), held);
    EXPECT_EQ(state.find_image(image_of(kPagePositions + 1, 2)), nullptr);
    EXPECT_EQ(state.reserve_image(image_of(kPagePositions + 1, 2)), nullptr);

    held = nullptr;
    EXPECT_NE(state.find_image(image_of(kPagePositions + 1, 1)), nullptr);
    EXPECT_NE(state.reserve_image(image_of(kPagePositions + 1, 2)), nullptr);
    EXPECT_EQ(state.find_image(image_of(kPagePositions + 1, 1)), nullptr);
}

TEST(Batch, ListsAllRowsAndTheWantedOnes) {
    StateManager state(plain(2));
    Sequence a(state);
    const Sequence b(state);
    ASSERT_TRUE(grow(state, a, 5));
    Batch batch(state.layout());
    batch.add(a, std::vector<Token>{7, 8, 9}, 1);
    batch.add(b, std::vector<Token>{3, 4}, 2);
    EXPECT_THAT(column(batch.rows({}), &Row::position), ElementsAre(5, 6, 7, 0, 1));
    EXPECT_THAT(column(batch.rows({}), &Row::sequence), ElementsAre(0, 0, 0, 1, 1));
    EXPECT_THAT(column(batch.rows({Rows::Of::Tokens, true}), &Row::token), ElementsAre(9, 3, 4));
    EXPECT_THAT(column(batch.rows({Rows::Of::Tokens, true}), &Row::origin), ElementsAre(2, 3, 4));
}

TEST(Batch, ATokenSeesTheLastRunOfImages) {
    StateManager state(layout_of({Of::Image, 0, 3}));
    Sequence sequence(state);
    for (const int position : {1, 3, 4}) sequence.attach({position, state.reserve_image(image_of(10 + position, 0))});
    Batch batch(state.layout());
    batch.add(sequence, std::vector<Token>(6), 0);
    std::map<int, std::vector<int>> seen;
    for (const Row& row : batch.rows({Rows::Of::SightedTokens})) {
        for (const PageRun& run : batch.sight(0, row).runs) seen[row.position].push_back(run.length - 10);
    }
    EXPECT_EQ(seen, (decltype(seen){{1, {1}}, {2, {1}}, {3, {3}}, {4, {3, 4}}, {5, {3, 4}}}));
}

}  // namespace
}  // namespace quern
