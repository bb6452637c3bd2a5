#include "state/sequence.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "state/state_manager.h"

namespace quern {

namespace {

/// As many as one turn of a chat takes.
constexpr int kLatestSnapshots = 5;

PageId only_page(const PageTable& table) { return table.size() > 0 ? table.pages()[0] : kNoPage; }

}  // namespace

PageRange PageRange::in_window(int window, int length) {
    return {first_visible(window, length) / kPagePositions, divide_up(length, kPagePositions)};
}

Sequence::Sequence(StateManager& manager)
    : layout_(&manager.layout_), slot_(manager.slots_), next_slot_(manager.slots_) {
    for (PagePool& pool : manager.pools_) tables_.emplace_back(pool);
}

void Sequence::set_strengths(std::span<const float> strengths) {
    if (std::ranges::equal(strengths, strengths_)) return;
    std::ignore = truncate(0);
    strengths_.assign(strengths.begin(), strengths.end());
}

std::vector<SharedPatches> Sequence::patches() const {
    std::vector<SharedPatches> patches;
    patches.reserve(images_.size());
    for (const Image& image : images_) patches.push_back(image.state->key.patches);
    return patches;
}

int Sequence::shared_length(const Prefix& prefix) const {
    if (!std::ranges::equal(prefix.strengths, strengths_)) return 0;
    const auto length = static_cast<int>(std::ranges::mismatch(tokens_, prefix.tokens).in1 - tokens_.begin());
    for (size_t i = 0; i < images_.size() && images_[i].position < length; ++i) {
        if (!same_content(prefix.images[i], images_[i].state->key.patches)) return images_[i].position;
    }
    return length;
}

int Sequence::resumable_length(int length) const {
    return can_resume_at(length) ? length : last_snapshot_before(length + 1);
}

bool Sequence::covers(const Sequence& other) const {
    if (other.length() > length()) return false;
    const std::vector<SharedPatches> images = other.patches();
    return resumable_length(shared_length({other.tokens_, images, other.strengths_})) == other.length();
}

void Sequence::snapshot(bool routine) {
    if (length() == 0 || (!snapshots_.empty() && snapshots_.back().length == length())) return;
    if (snapshot_count() == layout_->snapshots) drop_snapshot();
    snapshots_.push_back({length(), slot_, routine});
}

int Sequence::last_snapshot_before(int length) const {
    const auto later = std::ranges::lower_bound(snapshots_, length, {}, &Snapshot::length);
    return later == snapshots_.begin() ? 0 : std::prev(later)->length;
}

std::optional<int> Sequence::spare_snapshot() const {
    // The gap that dropping one would leave, as a share of all that follows the gap's start.
    const auto loss = [&](int i) {
        const int start = snapshots_[i - 1].length;
        const int end = i + 1 < snapshot_count() ? snapshots_[i + 1].length : length();
        return static_cast<double>(end - start) / (length() - start);
    };
    std::optional<int> least;
    int to_keep = std::min(kLatestSnapshots, layout_->snapshots - 2);
    for (int i = snapshot_count() - 1; i > 0; --i) {
        if (!snapshots_[i].is_routine && to_keep-- > 0) continue;
        if (!least || loss(i) <= loss(*least)) least = i;
    }
    return least;
}

void Sequence::drop_snapshot() {
    snapshots_.erase(snapshots_.begin() + spare_snapshot().value_or(std::min(1, snapshot_count() - 1)));
    release_pages_behind_windows();
}

std::vector<Sequence::SlotAt> Sequence::slots() const {
    std::vector<SlotAt> slots;
    if (slot_.size() == 0) return slots;
    for (const Snapshot& snapshot : snapshots_) slots.push_back({snapshot.length, only_page(snapshot.slot)});
    slots.push_back({length(), only_page(slot_)});
    return slots;
}

bool Sequence::can_resume_at(int length) const {
    if (layout_->slots > 0) return length == this->length();
    for (size_t group = 0; group < tables_.size(); ++group) {
        if (layout_->groups[group].window == 0) continue;
        const auto [begin, end] = PageRange::in_window(layout_->groups[group].window, length);
        if (std::ranges::count(tables_[group].pages().subspan(begin, end - begin), kNoPage) > 0) return false;
    }
    return true;
}

int Sequence::truncate(int length) {
    QUERN_ASSERT(length >= 0 && length <= this->length());
    std::erase_if(snapshots_, [&](const Snapshot& snapshot) { return snapshot.length > length; });
    if (const auto undoing = std::ranges::find(undoings_, length, &Snapshot::length); undoing != undoings_.end()) {
        slot_ = undoing->slot;
    } else if (!can_resume_at(length)) {
        length = snapshots_.empty() ? 0 : snapshots_.back().length;
        slot_.resize(0);
        if (!snapshots_.empty()) slot_ = snapshots_.back().slot;
    }
    undoings_.clear();
    tokens_.resize(length);
    std::erase_if(images_, [&](const Image& image) { return image.position >= length; });
    for (PageTable& table : tables_) table.resize(std::min(table.size(), divide_up(length, kPagePositions)));
    return length;
}

void Sequence::leap(std::span<const Token> tokens) {
    const int whole_pages = length() / kPagePositions;
    snapshots_.clear();
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    for (size_t group = 0; group < tables_.size(); ++group) {
        if (layout_->groups[group].of != CacheSpec::Of::Sequence) continue;
        const auto [begin, end] = PageRange::in_window(layout_->groups[group].window, length());
        tables_[group].resize(whole_pages);
        tables_[group].skip_to(begin);
        tables_[group].resize(end);
    }
    release_pages_behind_windows();
    slot_.resize(0);
    if (layout_->slots > 0) slot_.resize(1);
}

/// This is done before a step rather than after it, so that the last step can always be undone.
void Sequence::release_pages_behind_windows() {
    for (size_t group = 0; group < tables_.size(); ++group) {
        const int window = layout_->groups[group].window;
        if (window == 0) continue;
        int page = 0;
        const auto release_up_to = [&](PageRange kept) {
            for (; page < kept.begin; ++page) tables_[group].release(page);
            page = std::max(page, kept.end);
        };
        for (const Snapshot& snapshot : snapshots_) release_up_to(PageRange::in_window(window, snapshot.length));
        release_up_to(PageRange::in_window(window, length()));
    }
}

bool Sequence::last_page_is_shared(int group) const {
    return length() % kPagePositions != 0 && tables_[group].is_shared(length() / kPagePositions);
}

int Sequence::missing_pages(int group, int tokens) const {
    if (tokens == 0 || layout_->groups[group].of != CacheSpec::Of::Sequence) return 0;
    return std::max(divide_up(length() + tokens, kPagePositions) - tables_[group].size(), 0) +
           (last_page_is_shared(group) ? 1 : 0);
}

bool Sequence::needs_new_slot(int tokens) const {
    return tokens > 0 && layout_->slots > 0 && (slot_.size() == 0 || slot_.is_shared(0));
}

void Sequence::grow_pages(int tokens) {
    QUERN_ASSERT(copies_.empty() && next_slot_.size() == 0 && undoings_.empty());
    for (int group = 0; group < std::ssize(tables_); ++group) {
        if (missing_pages(group, tokens) == 0) continue;
        PageTable& table = tables_[group];
        if (last_page_is_shared(group)) {
            const PageId shared = table.pages().back();
            table.renew(table.size() - 1);
            copies_.push_back({group, shared, table.pages().back()});
        }
        table.resize(divide_up(length() + tokens, kPagePositions));
    }
}

void Sequence::grow(int tokens, int tentative) {
    QUERN_ASSERT(tentative == 0 || tentative < tokens);
    grow_pages(tokens);
    // The old slot stays held through the step, so that no other sequence overwrites it meanwhile.
    if (needs_new_slot(tokens)) next_slot_.resize(1);
    for (int left = tentative; left > 0 && layout_->slots > 0; --left) {
        undoings_.push_back({length() + tokens - left, PageTable(slot_.pool()), false});
        undoings_.back().slot.resize(1);
    }
}

void Sequence::attach(Image image) {
    QUERN_ASSERT(image.position >= length() && (images_.empty() || image.position > images_.back().position));
    images_.push_back(std::move(image));
}

PageId Sequence::slot_to_read() const { return only_page(slot_); }
PageId Sequence::slot_to_write() const { return only_page(next_slot_.size() > 0 ? next_slot_ : slot_); }

PageId Sequence::slot_to_keep(int length) const {
    const auto undoing = std::ranges::find(undoings_, length, &Snapshot::length);
    return undoing != undoings_.end() ? only_page(undoing->slot) : kNoPage;
}

void Sequence::abandon() {
    commit({});
    std::ignore = truncate(0);
    slot_.resize(0);
}

void Sequence::commit(std::span<const Token> tokens, bool embedded) {
    for (const Token token : tokens) tokens_.push_back(embedded ? kEmbedded : token);
    copies_.clear();
    if (next_slot_.size() == 0) return;
    slot_ = next_slot_;
    next_slot_.resize(0);
}

}  // namespace quern
