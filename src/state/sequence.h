#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "graph/patches.h"
#include "state/layout.h"
#include "state/page_pool.h"

namespace quern {

class StateManager;

/// All that an image's state depends on.
struct ImageKey {
    bool operator==(const ImageKey& other) const {
        return strengths == other.strengths && same_content(patches, other.patches);
    }

    SharedPatches patches;
    std::vector<float> strengths{};  ///< Of the adapters. Zero for those that leave images alone.
};

/// The keys and values of one image. They never change, so every sequence that holds the image shares them.
struct ImageState {
    ImageKey key;
    PageTable pages;
};

/// The start of a sequence, as all that its state depends on.
struct Prefix {
    std::span<const Token> tokens;
    std::span<const SharedPatches> images{};  ///< One for each image token. Any more are ignored.
    std::span<const float> strengths{};
};

/// The indices of the pages that a sequence of some length needs in order to go on.
struct PageRange {
    static PageRange in_window(int window, int length);

    int begin;
    int end;
};

/// A back end makes this copy before it computes a step.
struct PageCopy {
    int group = 0;
    PageId from = kNoPage;
    PageId to = kNoPage;
};

/// The tokens that a model has seen, and a claim on the state that they left. It must not outlive its manager.
class Sequence {
public:
    /// Recorded for a position that was given as an embedding, so that no prompt ever matches it.
    static constexpr Token kEmbedded = -1;

    struct Image {
        int position = 0;  ///< Of its token.
        std::shared_ptr<const ImageState> state;
    };

    struct SlotAt {
        int length;
        PageId slot;
    };

    explicit Sequence(StateManager& manager);
    Sequence(Sequence&&) noexcept = default;
    Sequence& operator=(Sequence&&) = default;

    int length() const { return static_cast<int>(tokens_.size()); }
    std::span<const Token> tokens() const { return tokens_; }
    std::span<const Image> images() const { return images_; }
    /// What each of those was computed from.
    std::vector<SharedPatches> patches() const;

    /// Of each of the model's adapters.
    std::span<const float> strengths() const { return strengths_; }
    /// The state depends on them, so a change empties the sequence.
    void set_strengths(std::span<const float> strengths);

    /// How far this holds the same tokens and images, under the same adapters.
    int shared_length(const Prefix& prefix) const;
    /// What `truncate` would return.
    int resumable_length(int length) const;
    /// Whether this starts with all of `other`, and can resume at its end.
    bool covers(const Sequence& other) const;

    /// A sequence with the same past. The two share state until either writes to it.
    Sequence fork() const { return *this; }
    /// Makes sure that `truncate` can come back to the present length. Past the layout's limit, one is dropped. One
    /// that is `routine` is at no particular place, such as the start of a message.
    void snapshot(bool routine = false);
    int snapshot_count() const { return static_cast<int>(snapshots_.size()); }
    /// 0 if there is none.
    int last_snapshot_before(int length) const;
    /// Whether any is neither the first, which other conversations share, nor among the latest that are not routine,
    /// which the next request needs.
    bool has_spare_snapshot() const { return spare_snapshot().has_value(); }
    /// Drops the spare one that is missed least, so that they grow sparser with age, or else the oldest but the first.
    void drop_snapshot();
    /// Those of the snapshots, and the present one.
    std::vector<SlotAt> slots() const;
    /// Forgets the tokens from `length` on, and returns the new length. That is less than was asked for if a window has
    /// moved on, or the model is recurrent: the sequence then goes back to its last snapshot before that, or to 0.
    /// It must follow a step that had tentative tokens, and can then forget any number of those.
    [[nodiscard]] int truncate(int length);

    /// Adds tokens whose state is known, without a step. The pages in reach from that of the old length on, and the
    /// slot, are new ones that the pools must have and the caller must fill. Snapshots are dropped.
    void leap(std::span<const Token> tokens);

    // One step: StateManager::reserve, then these in order.

    /// One of the tokens that are about to be added stands for this image.
    void attach(Image image);
    /// Position p lies in pages(group)[p / kPagePositions].
    std::span<const PageId> pages(int group) const { return tables_[group].pages(); }
    std::span<const PageCopy> pending_copies() const { return copies_; }
    /// The slot that holds the state so far, which is kNoPage at the start, and the one for the state after the step.
    PageId slot_to_read() const;
    PageId slot_to_write() const;
    /// The slot that is to keep a copy of the state at this length within the step, or kNoPage.
    PageId slot_to_keep(int length) const;
    /// Records tokens whose state has been written.
    void commit(std::span<const Token> tokens, bool embedded = false);
    /// In place of that, after a step that failed halfway. Its state may be half written, so it forgets everything.
    void abandon();

private:
    friend class StateManager;

    struct Snapshot {
        int length;
        PageTable slot;
        bool is_routine;
    };

    Sequence(const Sequence&) = default;

    std::optional<int> spare_snapshot() const;
    bool can_resume_at(int length) const;
    void release_pages_behind_windows();
    bool last_page_is_shared(int group) const;
    int missing_pages(int group, int tokens) const;
    bool needs_new_slot(int tokens) const;
    void grow_pages(int tokens);
    void grow(int tokens, int tentative);

    const StateLayout* layout_;
    std::vector<Token> tokens_;
    std::vector<Image> images_;
    std::vector<float> strengths_;
    std::vector<PageTable> tables_;    // by group; empty for those that are not a sequence's own
    PageTable slot_;                   // one page, or none at the start
    std::vector<Snapshot> snapshots_;  // ascending
    std::vector<Snapshot> undoings_;   // before each of the last step's tentative tokens
    // Only between `reserve` and `commit`.
    PageTable next_slot_;
    std::vector<PageCopy> copies_;
};

}  // namespace quern
