#include "state/state_manager.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"

namespace quern {

StateManager::StateManager(StateLayout layout) : layout_(std::move(layout)), slots_(layout_.slots) {
    for (const StateLayout::Group& group : layout_.groups) pools_.emplace_back(group.pages);
}

bool StateManager::reserve(std::span<const Growth> growths) {
    for (const auto& [sequence, tokens] : growths) {
        QUERN_ASSERT(sequence->layout_ == &layout_);
        if (tokens > 0) sequence->release_pages_behind_windows();
    }
    for (int group = 0; group < std::ssize(pools_); ++group) {
        int64_t missing = 0;
        for (const Growth& growth : growths) missing += growth.sequence->missing_pages(group, growth.tokens);
        if (missing > pools_[group].available()) return false;
    }
    const auto needs_slot = [](const Growth& growth) { return growth.sequence->needs_new_slot(growth.tokens); };
    if (std::ranges::count_if(growths, needs_slot) > slots_.available()) return false;

    for (const Growth& growth : growths) growth.sequence->grow(growth.tokens);
    return true;
}

std::shared_ptr<const ImageState> StateManager::find_image(const ImageKey& key) const {
    const auto found = std::ranges::find_if(images_, [&](const auto& image) { return image->key == key; });
    return found != images_.end() ? *found : nullptr;
}

std::shared_ptr<const ImageState> StateManager::reserve_image(ImageKey key) {
    std::erase_if(images_, [](const auto& image) { return image.use_count() == 1; });
    const auto group = std::ranges::find(layout_.groups, CacheSpec::Of::Image, &StateLayout::Group::of);
    QUERN_ASSERT(group != layout_.groups.end());
    PagePool& pool = pools_[group - layout_.groups.begin()];
    const int pages = divide_up(key.patches->real_rows, kPagePositions);
    if (pages > pool.available()) return nullptr;
    PageTable table(pool);
    table.resize(pages);
    return std::make_shared<const ImageState>(ImageState{std::move(key), std::move(table)});
}

}  // namespace quern
