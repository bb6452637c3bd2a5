#include "state/state_manager.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"

namespace quern {

StateManager::StateManager(StateLayout layout) : layout_(std::move(layout)), slots_(layout_.slots) {
    for (const StateLayout::Group& group : layout_.groups) pools_.emplace_back(group.pages);
}

StateAmount StateManager::in_use() const {
    StateAmount amount{.slots = slots_.in_use()};
    for (const PagePool& pool : pools_) amount.pages.push_back(pool.in_use());
    for (const auto& reserved : reserved_images_) {
        if (const auto image = reserved.lock()) amount.patch_bytes += image->key.patches->bytes();
    }
    return amount;
}

StateAmount StateManager::needed(std::span<const Growth> growths) {
    release_passed_pages(growths);
    StateAmount amount{.slots = missing_slots(growths)};
    for (int group = 0; group < std::ssize(pools_); ++group) amount.pages.push_back(missing_pages(group, growths));
    return amount;
}

StateAmount StateManager::needed_for_image(const Patches& patches) const {
    StateAmount amount{.pages = std::vector<int64_t>(pools_.size()), .patch_bytes = patches.bytes()};
    amount.pages[layout_.image_group()] = divide_up(patches.real_rows, kPagePositions);
    return amount;
}

std::vector<PageRef> StateManager::take_newly_free() {
    std::vector<PageRef> pages;
    for (const PageId slot : slots_.take_newly_free()) pages.push_back({PageRef::kSlots, slot});
    for (int group = 0; group < std::ssize(pools_); ++group) {
        for (const PageId page : pools_[group].take_newly_free()) pages.push_back({group, page});
    }
    return pages;
}

int StateManager::count_strays(std::span<const Sequence* const> sequences) const {
    const auto strays_in = [](const PagePool& pool, const std::vector<PageId>& claims) {
        std::vector<int> unclaimed(pool.holders().begin(), pool.holders().end());
        for (const PageId page : claims) {
            if (page != kNoPage) --unclaimed[page];
        }
        return static_cast<int>(std::ssize(unclaimed) - std::ranges::count(unclaimed, 0));
    };
    std::vector<PageId> claims;
    for (const Sequence* sequence : sequences) {
        for (const Sequence::SlotAt& held : sequence->slots()) claims.push_back(held.slot);
    }
    int strays = strays_in(slots_, claims);
    for (int group = 0; group < std::ssize(pools_); ++group) {
        claims.clear();
        for (const Sequence* sequence : sequences)
            std::ranges::copy(sequence->pages(group), std::back_inserter(claims));
        if (layout_.groups[group].of == CacheSpec::Of::Image) {
            for (const auto& reserved : reserved_images_) {
                if (const auto image = reserved.lock())
                    std::ranges::copy(image->pages.pages(), std::back_inserter(claims));
            }
        }
        strays += strays_in(pools_[group], claims);
    }
    return strays;
}

void StateManager::release_passed_pages(std::span<const Growth> growths) {
    for (const auto& [sequence, tokens, tentative] : growths) {
        QUERN_ASSERT(sequence->layout_ == &layout_);
        if (tokens > 0) sequence->release_pages_behind_windows();
    }
}

int64_t StateManager::missing_pages(int group, std::span<const Growth> growths) {
    int64_t missing = 0;
    for (const Growth& growth : growths) missing += growth.sequence->missing_pages(group, growth.tokens);
    return missing;
}

int64_t StateManager::missing_slots(std::span<const Growth> growths) const {
    int64_t missing = 0;
    for (const auto& [sequence, tokens, tentative] : growths)
        missing += (sequence->needs_new_slot(tokens) ? 1 : 0) + (layout_.slots > 0 ? tentative : 0);
    return missing;
}

bool StateManager::has_pages_for(std::span<const Growth> growths) const {
    for (int group = 0; group < std::ssize(pools_); ++group) {
        if (missing_pages(group, growths) > pools_[group].available()) return false;
    }
    return true;
}

bool StateManager::reserve(std::span<const Growth> growths) {
    release_passed_pages(growths);
    if (!has_pages_for(growths) || missing_slots(growths) > slots_.available()) return false;
    for (const auto& [sequence, tokens, tentative] : growths) sequence->grow(tokens, tentative);
    return true;
}

bool StateManager::reserve_ahead(Sequence& sequence, int positions) {
    const Growth growth{&sequence, positions};
    if (!has_pages_for({&growth, 1})) return false;
    sequence.grow_pages(positions);
    return true;
}

std::shared_ptr<const ImageState> StateManager::find_image(const ImageKey& key) const {
    const auto found = std::ranges::find_if(images_, [&](const auto& image) { return image->key == key; });
    return found != images_.end() ? *found : nullptr;
}

bool StateManager::drop_unheld_images() {
    return std::erase_if(images_, [](const auto& image) { return image.use_count() == 1; }) > 0;
}

std::shared_ptr<const ImageState> StateManager::reserve_image(ImageKey key) {
    drop_unheld_images();
    PagePool& pool = pools_[layout_.image_group()];
    const int pages = divide_up(key.patches->real_rows, kPagePositions);
    if (pages > pool.available()) return nullptr;
    PageTable table(pool);
    table.resize(pages);
    auto image = std::make_shared<const ImageState>(ImageState{std::move(key), std::move(table)});
    std::erase_if(reserved_images_, [](const auto& reserved) { return reserved.expired(); });
    reserved_images_.push_back(image);
    return image;
}

}  // namespace quern
