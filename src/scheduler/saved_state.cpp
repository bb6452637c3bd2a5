#include "scheduler/saved_state.h"

#include <algorithm>

#include "base/rounding.h"

namespace quern {

namespace {

// What a stem says of its kind of state. Keys and values are told apart by their window, which is never negative.
constexpr int kSlotKind = -1;
constexpr int kImageKind = -2;

Digest digest_of_image(const Patches& patches) {
    return digest_of(patches.rows, patches.real_rows, patches.values, patches.labels);
}

std::vector<PieceKey> keys_of_image(Digest identity, const ImageKey& image) {
    const Digest stem = digest_of(identity, image.strengths, digest_of_image(*image.patches), kImageKind);
    std::vector<PieceKey> keys(divide_up(image.patches->real_rows, kPagePositions));
    for (uint64_t page = 0; page < keys.size(); ++page) keys[page] = {stem, {page}};
    return keys;
}

/// The groups that a sequence has pages in.
std::vector<int> own_groups(const StateLayout& layout) {
    std::vector<int> groups;
    for (int group = 0; group < std::ssize(layout.groups); ++group) {
        if (layout.groups[group].of == CacheSpec::Of::Sequence) groups.push_back(group);
    }
    return groups;
}

}  // namespace

/// The keys of a prefix's pieces.
class SavedState::Keys {
public:
    struct Image {
        int position;
        ImageKey key;
    };

    Keys(const EnginePlan& plan, Digest identity, const Prefix& prefix)
        : symbols_(prefix.tokens.begin(), prefix.tokens.end()), chain_{digest_of(identity, prefix.strengths)} {
        for (int position = 0; position < length(); ++position) {
            if (plan.count_images(prefix.tokens.subspan(position, 1)) == 0) continue;
            const SharedPatches& patches = prefix.images[images_.size()];
            images_.push_back({position, plan.image_key(patches, prefix.strengths)});
            symbols_[position] = digest_of_image(*patches).low | uint64_t{1} << 63;
        }
        for (int page = 1; page < pages(); ++page)
            chain_.push_back(digest_of(chain_.back(), run_up_to(page * kPagePositions)));
    }

    int length() const { return static_cast<int>(symbols_.size()); }
    int pages() const { return divide_up(length(), kPagePositions); }
    const std::vector<Image>& images() const { return images_; }

    /// Of the piece that ends at `end`.
    PieceKey ending_at(int kind, int end) const {
        return {digest_of(chain_[(end - 1) / kPagePositions], kind), run_up_to(end)};
    }
    PieceKey of_page(int kind, int page) const {
        return ending_at(kind, std::min((page + 1) * kPagePositions, length()));
    }

private:
    std::vector<uint64_t> run_up_to(int end) const {
        return {symbols_.begin() + (end - 1) / kPagePositions * kPagePositions, symbols_.begin() + end};
    }

    std::vector<uint64_t> symbols_;  // by position: the token, or for an image its content
    std::vector<Digest> chain_;      // by page: of all that comes before it
    std::vector<Image> images_;
};

struct SavedState::Plan {
    int length = 0;
    std::vector<std::vector<PieceFolder::Match>> matches;  ///< [group, page]
};

void SavedState::save_page(const PieceKey& key, PageRef page) {
    if (folder_.touch(key)) return;
    buffer_.resize(layout_.page_bytes(page.group));
    engine_.storage().read(page, buffer_);
    folder_.write(key, buffer_);
}

void SavedState::save(const Sequence& sequence) {
    const std::vector<SharedPatches> images = sequence.patches();
    const Keys keys(engine_, identity_, {sequence.tokens(), images, sequence.strengths()});
    for (const auto& [length, slot] : sequence.slots())
        save_page(keys.ending_at(kSlotKind, length), {PageRef::kSlots, slot});
    const std::vector<int> groups = own_groups(layout_);
    // Earlier pages are of use without later ones, so they go last and count as more recently used.
    for (int page = keys.pages() - 1; page >= 0; --page) {
        for (const int group : groups) {
            if (sequence.pages(group)[page] == kNoPage) continue;
            const PieceKey key = keys.of_page(layout_.groups[group].window, page);
            const PieceFolder::Match match = folder_.closest(key);
            if (match.length == std::ssize(key.run)) {
                if (folder_.touch(*match.piece)) continue;
            } else if (match.piece != nullptr && match.length == std::ssize(match.piece->run)) {
                folder_.remove(*match.piece);  // this page as it was when it held less
            }
            save_page(key, {group, sequence.pages(group)[page]});
        }
    }
    for (const Sequence::Image& image : sequence.images()) {
        for (int page = 0; const PieceKey& key : keys_of_image(identity_, image.state->key))
            save_page(key, {layout_.image_group(), image.state->pages.pages()[page++]});
    }
    folder_.trim();
}

bool SavedState::has_image(const ImageKey& image) const {
    return engine_.state().find_image(image) ||
           std::ranges::all_of(keys_of_image(identity_, image),
                               [&](const PieceKey& key) { return folder_.contains(key); });
}

bool SavedState::add_image(Restoration& restoration, int position, const ImageKey& image) {
    if (!has_image(image)) return false;
    std::shared_ptr<const ImageState> state = engine_.state().find_image(image);
    for (const auto& other : restoration.new_images) state = other->key == image ? other : state;
    if (!state) {
        state = restoration.new_images.emplace_back(engine_.state().reserve_image(image));
        QUERN_ASSERT(state != nullptr);
        for (int page = 0; const PieceKey& key : keys_of_image(identity_, image))
            restoration.unread.emplace_back(key, PageRef{layout_.image_group(), state->pages.pages()[page++]});
    }
    restoration.sequence.attach({position, std::move(state)});
    return true;
}

/// The longest length that every kind of state accepts, or else `from`.
SavedState::Plan SavedState::plan(const Keys& keys, int from) const {
    Plan plan{keys.length(), std::vector(layout_.groups.size(), std::vector<PieceFolder::Match>(keys.pages()))};
    for (const auto& [position, image] : keys.images()) {
        if (position >= from && position < plan.length && !has_image(image)) plan.length = position;
    }
    const std::vector<int> groups = own_groups(layout_);
    const int first_page = from / kPagePositions;
    for (const int group : groups) {
        for (int page = first_page; page < keys.pages(); ++page)
            plan.matches[group][page] = folder_.closest(keys.of_page(layout_.groups[group].window, page));
    }
    const auto has_earlier_pages = [&](int group) {
        const auto [begin, end] = PageRange::in_window(layout_.groups[group].window, plan.length);
        for (int page = std::max(begin, first_page); page < end - 1; ++page) {
            if (plan.matches[group][page].length < kPagePositions) return false;
        }
        return true;
    };
    while (plan.length > from) {
        const int page = (plan.length - 1) / kPagePositions;
        const int start = std::max(page * kPagePositions, from);
        int reach = kPagePositions;
        for (const int group : groups) reach = std::min(reach, plan.matches[group][page].length);
        if (layout_.slots > 0) reach = std::min(reach, folder_.closest(keys.of_page(kSlotKind, page)).length);
        plan.length = std::clamp(page * kPagePositions + reach, start, plan.length);
        while (plan.length > start && layout_.slots > 0 && !folder_.contains(keys.ending_at(kSlotKind, plan.length)))
            --plan.length;
        if (plan.length > start && std::ranges::all_of(groups, has_earlier_pages)) break;
        plan.length = start;
    }
    return plan;
}

std::optional<Restoration> SavedState::begin_restoring(const Sequence& sequence, const Prefix& prefix,
                                                       const MakeRoom& make_room) {
    const int from = sequence.length();
    const Keys keys(engine_, identity_, prefix);
    const Plan best = plan(keys, from);
    if (best.length == from) return std::nullopt;
    std::vector<Keys::Image> images = keys.images();
    std::erase_if(images, [&](const auto& image) { return image.position < from || image.position >= best.length; });
    StateAmount amount = engine_.state_for(best.length, from);
    for (const Keys::Image& image : images) amount += engine_.state().needed_for_image(*image.key.patches);
    if (!make_room(amount)) return std::nullopt;

    Restoration restoration{sequence.fork()};
    for (const auto& [position, image] : images) {
        // Making room may have dropped one that only memory had.
        if (!add_image(restoration, position, image)) return std::nullopt;
    }
    Sequence& longer = restoration.sequence;
    longer.leap(prefix.tokens.first(best.length).subspan(from));
    for (const int group : own_groups(layout_)) {
        const auto [begin, end] = PageRange::in_window(layout_.groups[group].window, best.length);
        for (int page = std::max(begin, from / kPagePositions); page < end; ++page)
            restoration.unread.emplace_back(*best.matches[group][page].piece,
                                            PageRef{group, longer.pages(group)[page]});
    }
    if (layout_.slots > 0)
        restoration.unread.emplace_back(keys.ending_at(kSlotKind, best.length),
                                        PageRef{PageRef::kSlots, longer.slot_to_read()});
    return restoration;
}

bool SavedState::advance(Restoration& restoration, std::chrono::steady_clock::time_point deadline) {
    do {
        const auto& [key, page] = restoration.unread.back();
        buffer_.resize(layout_.page_bytes(page.group));
        if (!folder_.read(key, buffer_)) return false;
        engine_.storage().write(page, buffer_);
        restoration.unread.pop_back();
    } while (!restoration.unread.empty() && std::chrono::steady_clock::now() < deadline);
    if (!restoration.unread.empty()) return true;
    for (auto& image : restoration.new_images) engine_.state().commit_image(std::move(image));
    if (layout_.needs_snapshots()) restoration.sequence.snapshot();
    return true;
}

}  // namespace quern
