#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"
#include "state/state_manager.h"

namespace quern {

/// Takes images through the vision tower, or prompts through an encoder, one at a time and a part in each step, so that
/// a step stays short and other sequences go on meanwhile. An image that nobody asks for any more keeps its progress
/// until another needs the tower.
class TowerQueue {
public:
    int images_computed() const { return images_computed_; }

    /// Begins a step.
    void forget_requests();
    /// Protects an image that a later step will need, if it is already computed.
    void keep(const StateManager& state, const ImageKey& image) { kept_.push_back(state.find_image(image)); }
    /// Of a step's requests, the image that is under way goes first, and otherwise the first one.
    void ask_for(const ImageKey& image);
    /// The state that `advance` would add.
    StateAmount needed(const StateManager& state) const;
    /// Gives up the image that is under way, unless it was asked for. False if that frees nothing.
    bool drop_unasked();
    /// Computes the next part of the image that was asked for, if any was.
    void advance(StateManager& state, Batch& batch, Backend& backend, int step_rows);

private:
    bool is_under_way(const ImageKey& image) const { return under_way_ && under_way_->key == image; }

    std::vector<std::shared_ptr<const ImageState>> kept_;
    std::optional<ImageKey> asked_;
    std::shared_ptr<const ImageState> under_way_;
    int next_part_ = 0;
    int images_computed_ = 0;
};

}  // namespace quern
