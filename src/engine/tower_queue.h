#pragma once

#include <memory>

#include "backend/backend.h"
#include "state/state_manager.h"

namespace quern {

/// Takes images through the vision tower, one at a time and a part in each step, so that a step stays short and other
/// sequences go on meanwhile. An image that nobody asks for any more keeps its progress until another needs the tower.
class TowerQueue {
public:
    int images_computed() const { return images_computed_; }

    /// Begins a step.
    void forget_requests();
    /// Protects those of the images that are already computed, which a later step will need.
    void keep(const StateManager& state, std::span<const SharedPatches> images);
    /// Of a step's requests, the image that is under way goes first, and otherwise the first one.
    void ask_for(const SharedPatches& image);
    /// Computes the next part of the image that was asked for, if any was.
    void advance(StateManager& state, Batch& batch, Backend& backend);

private:
    bool is_under_way(const SharedPatches& image) const;

    std::vector<std::shared_ptr<const ImageState>> kept_;
    SharedPatches asked_;
    std::shared_ptr<const ImageState> under_way_;
    int next_part_ = 0;
    int images_computed_ = 0;
};

}  // namespace quern
