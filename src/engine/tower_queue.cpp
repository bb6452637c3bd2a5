#include "engine/tower_queue.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "engine/state_full.h"

namespace quern {

void TowerQueue::forget_requests() {
    kept_.clear();
    asked_.reset();
}

void TowerQueue::ask_for(const ImageKey& image) {
    if (!asked_ || is_under_way(image)) asked_ = image;
}

StateAmount TowerQueue::needed(const StateManager& state) const {
    return asked_ && !is_under_way(*asked_) ? state.needed_for_image(*asked_->patches) : StateAmount();
}

bool TowerQueue::drop_unasked() {
    if (!under_way_ || (asked_ && is_under_way(*asked_))) return false;
    under_way_ = nullptr;
    return true;
}

void TowerQueue::advance(StateManager& state, Batch& batch, Backend& backend, int step_rows) {
    if (!asked_) return;
    if (!is_under_way(*asked_)) {
        under_way_ = nullptr;  // which frees its pages first
        under_way_ = state.reserve_image(*asked_);
        if (!under_way_) throw StateFull();
        next_part_ = 0;
    }
    // A text's rows cost what a prompt's do, so a step takes about as many.
    const Patches& patches = *under_way_->key.patches;
    const int64_t parts = patches.values.empty() ? divide_up(int64_t{Batch::kImageParts} * step_rows, patches.rows) : 1;
    for (const int64_t end = std::min<int64_t>(next_part_ + parts, Batch::kImageParts); next_part_ < end;
         ++next_part_) {
        batch.set_image(*under_way_, next_part_);
        backend.run(batch);
    }
    if (next_part_ < Batch::kImageParts) return;
    kept_.push_back(under_way_);
    state.commit_image(std::exchange(under_way_, nullptr));
    ++images_computed_;
}

}  // namespace quern
