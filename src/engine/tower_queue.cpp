#include "engine/tower_queue.h"

#include <utility>

#include "base/error.h"

namespace quern {

bool TowerQueue::is_under_way(const SharedPatches& image) const {
    return under_way_ && same_content(under_way_->patches, image);
}

void TowerQueue::forget_requests() {
    kept_.clear();
    asked_ = nullptr;
}

void TowerQueue::keep(const StateManager& state, std::span<const SharedPatches> images) {
    for (const SharedPatches& image : images) kept_.push_back(state.find_image(image));
}

void TowerQueue::ask_for(const SharedPatches& image) {
    if (!asked_ || is_under_way(image)) asked_ = image;
}

void TowerQueue::advance(StateManager& state, Batch& batch, Backend& backend) {
    if (!asked_) return;
    if (!is_under_way(asked_)) {
        under_way_ = nullptr;  // which frees its pages first
        under_way_ = state.reserve_image(asked_);
        if (!under_way_) fail("the model's state has no room for another image; end a sequence, or use fewer images");
        next_part_ = 0;
    }
    batch.set_image(*under_way_, next_part_);
    backend.run(batch);
    if (++next_part_ < Batch::kImageParts) return;
    state.commit_image(std::exchange(under_way_, nullptr));
    ++images_computed_;
}

}  // namespace quern
