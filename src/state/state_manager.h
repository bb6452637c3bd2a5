#pragma once

#include <memory>
#include <span>
#include <vector>

#include "state/sequence.h"

namespace quern {

/// Shares a fixed amount of state among sequences. It does the bookkeeping alone, and touches no tensor.
class StateManager {
public:
    struct Growth {
        Sequence* sequence;
        int tokens;
        int tentative = 0;  ///< The last so many may be taken back. With slots, each costs one until then.
    };

    explicit StateManager(StateLayout layout);
    StateManager(const StateManager&) = delete;
    StateManager& operator=(const StateManager&) = delete;

    const StateLayout& layout() const { return layout_; }
    int free_pages(int group) const { return pools_[group].available(); }
    int free_slots() const { return slots_.available(); }

    StateAmount in_use() const;
    size_t bytes_in_use() const { return layout_.bytes_of(in_use()); }
    /// What `reserve` would add to that. The sequences' windows first free the pages that they have passed.
    StateAmount needed(std::span<const Growth> growths);
    StateAmount needed_for_image(const Patches& patches) const;
    /// The pages and slots that have become free since the last call, and still are.
    std::vector<PageRef> take_newly_free();
    /// Checks the books: counts the pages and slots whose holders are not exactly these sequences and the images.
    int count_strays(std::span<const Sequence* const> sequences) const;

    /// Makes room for every growth, or for none. Each names a different sequence, which must then commit that many
    /// tokens before anything else is done with it. Either way, their windows first free the pages that they have
    /// passed.
    [[nodiscard]] bool reserve(std::span<const Growth> growths);
    /// Only pages, for a predictor to write ahead in. The sequence then commits no tokens, and `truncate` frees them.
    [[nodiscard]] bool reserve_ahead(Sequence& sequence, int positions);

    /// The state of an image with this key, or null. An image that no sequence holds is kept until the next new
    /// one.
    std::shared_ptr<const ImageState> find_image(const ImageKey& key) const;
    /// Room for a new image, or null if there is none. Once its state is written, `commit_image` lets it be found.
    std::shared_ptr<const ImageState> reserve_image(ImageKey key);
    void commit_image(std::shared_ptr<const ImageState> image) { images_.push_back(std::move(image)); }
    /// False if every image has a holder.
    bool drop_unheld_images();

private:
    friend class Sequence;

    void release_passed_pages(std::span<const Growth> growths);
    static int64_t missing_pages(int group, std::span<const Growth> growths);
    int64_t missing_slots(std::span<const Growth> growths) const;
    bool has_pages_for(std::span<const Growth> growths) const;

    StateLayout layout_;
    std::vector<PagePool> pools_;  // by group
    PagePool slots_;
    std::vector<std::shared_ptr<const ImageState>> images_;         // those that can be found
    std::vector<std::weak_ptr<const ImageState>> reserved_images_;  // those, and any that are being written
};

}  // namespace quern
