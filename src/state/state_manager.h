#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "state/page_pool.h"

namespace quern {

class StateManager;

/// The tokens that a model has seen, and a claim on the state that they left. It must not outlive its manager.
class Sequence {
public:
    explicit Sequence(StateManager& manager) : manager_(&manager) {}
    Sequence(Sequence&&) noexcept = default;  // leaves the other's vectors empty
    Sequence& operator=(Sequence&&) = delete;
    ~Sequence() { truncate(0); }

    int length() const { return static_cast<int>(tokens_.size()); }
    std::span<const Token> tokens() const { return tokens_; }
    /// Position p lies in pages()[p / kPagePositions].
    std::span<const PageId> pages() const { return pages_; }

    /// Records tokens whose state has been written to reserved room.
    void commit(std::span<const Token> tokens);
    /// Forgets the tokens from `length` on, and gives up all room past them.
    void truncate(int length);

private:
    friend class StateManager;

    StateManager* manager_;
    std::vector<Token> tokens_;
    std::vector<PageId> pages_;
};

/// Shares a fixed amount of state among sequences. It does the bookkeeping alone, and touches no tensor.
class StateManager {
public:
    struct Growth {
        Sequence* sequence;
        int tokens;
    };

    explicit StateManager(int pages) : pool_(pages) {}
    StateManager(const StateManager&) = delete;
    StateManager& operator=(const StateManager&) = delete;

    /// Makes room for every growth, or for none. Each names a different sequence.
    [[nodiscard]] bool reserve(std::span<const Growth> growths);

    int free_pages() const { return pool_.available(); }

private:
    friend class Sequence;

    PagePool pool_;
};

}  // namespace quern
