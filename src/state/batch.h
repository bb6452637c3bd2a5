#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/view.h"
#include "state/sequence.h"

namespace quern {

/// One token, or one patch.
struct Row {
    Token token = 0;
    int position = 0;  ///< In its sequence, or among the image's patches.
    int sequence = 0;  ///< Counts the calls to `Batch::add`.
    int origin = 0;    ///< Its index among all the step's tokens or patches.
    int first_image = 0;
    int end_image = 0;
    bool is_in_second_text = false;
    bool is_draft = false;
    PageId kept_slot = kNoPage;       ///< Gets a copy of the recurrent state as this token leaves it.
    const float* supplied = nullptr;  ///< For op::Supplied.
};

/// Those of one sequence are adjacent, and origins ascend.
using RowSet = std::span<const Row>;

/// The index in `rows` of the same token or patch as `row`, or -1.
int find_row(RowSet rows, const Row& row);

/// Positions from 0 to `length`, of which p lies in pages[p / kPagePositions].
struct PageRun {
    std::span<const PageId> pages;
    int length = 0;
};

/// What a row attends to: in each of the runs, the positions from `begin` to `end` that the run has.
struct Sight {
    std::span<const PageRun> runs;
    int begin = 0;
    int end = 0;
};

/// What few sequences bring to a step.
struct Extras {
    ConstView embeddings{};    ///< If it has data, a row for each token.
    int second_text = 0;       ///< If not 0, the position at which the second text of a pair starts.
    bool wants_front = false;  ///< The wanted tokens are the first, not the last.
};

/// Everything that differs from one step to the next: tokens or drafts of any sequences, or the patches of one image.
/// It refers to the sequences and the image, which must not change until the step is done.
class Batch {
public:
    /// A tower can take minutes, so its work is done in this many steps, in order.
    static constexpr int kImageParts = 64;

    struct Slots {
        PageId read;  ///< kNoPage for zeros.
        PageId write;
    };

    explicit Batch(const StateLayout& layout);

    /// Empties the batch, keeping its storage.
    void clear();
    /// Adds tokens that continue a sequence into reserved room. The last `wanted_count` of them give logits.
    void add(const Sequence& sequence, std::span<const Token> tokens, int wanted_count, const Extras& extras = {});
    /// Adds a predictor's rows from `position` on, each with its earlier features. The last may be wanted.
    void add_drafts(const Sequence& sequence, int position, std::span<const Token> tokens, ConstView features,
                    bool is_wanted);
    /// Makes this one of the steps that compute an image's state. Steps of tokens may come between them.
    void set_image(const ImageState& image, int part);

    RowSet rows(Rows kind) const { return rows_[kind.index()]; }
    /// Those that it has any rows of.
    RowKinds kinds() const;
    bool is_image() const { return patches_ != nullptr; }
    int image_part() const { return image_part_; }
    std::span<const PageCopy> page_copies() const { return copies_; }
    Slots slots(const Row& row) const { return slots_[row.sequence]; }
    float strength(op::Strength of, const Row& row) const { return of.scale * strengths_[row.sequence][of.adapter]; }
    /// The row of its table that op::Lookup gives, or a negative number for zeros.
    int table_row(op::Lookup::By by, int label, int table_rows, const Row& row) const;

    /// The page that a Store writes the row to.
    PageId page_of(int cache, const Row& row) const;
    Sight sight(int cache, const Row& row) const;

private:
    friend class BatchPacket;

    void add_patches(const Patches& patches);
    void add_sequence(const Sequence& sequence, int length);
    const PageRun& own_run(int cache, const Row& row) const;

    const StateLayout* layout_;
    std::array<std::vector<Row>, Rows::kKinds> rows_;
    std::vector<PageRun> own_runs_;                  // [sequence, group]
    std::vector<PageRun> image_runs_;                // rows point into this
    std::vector<Slots> slots_;                       // by sequence
    std::vector<std::span<const float>> strengths_;  // likewise
    std::vector<PageCopy> copies_;
    std::vector<PageId> tower_pages_;  // only one image is ever in the tower, so it has them all
    const Patches* patches_ = nullptr;
    int image_part_ = 0;
};

}  // namespace quern
