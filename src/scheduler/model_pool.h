#pragma once

#include <chrono>
#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <set>

#include "engine/engine.h"
#include "scheduler/loadable_model.h"
#include "state/prefix_cache.h"

namespace quern {

/// Keeps the weights, state and caches of several models within one budget. Whatever was used least recently goes
/// first, whether that is a cached sequence or an idle model.
class ModelPool {
public:
    using Clock = std::chrono::steady_clock;

    struct Member {
        std::shared_ptr<const LoadableModel> source;
        std::unique_ptr<Engine> engine{};  ///< Null unless it is loaded.
        PrefixCache cache{};
        int running = 0;  ///< Sequences outside the cache. While there are any, it stays loaded.
        Clock::time_point used{};
    };

    ModelPool(const LoadableModels& models, size_t budget);

    int size() const { return static_cast<int>(members_.size()); }
    Member& operator[](int model) { return members_[model]; }
    const Member& operator[](int model) const { return members_[model]; }

    size_t budget() const { return budget_; }
    size_t bytes_in_use() const;
    /// Whether these models' GPUs hold them all at once.
    bool gpus_hold(const std::set<int>& models) const;
    /// For more state in a loaded model.
    bool has_room(int model, const StateAmount& amount) const;
    /// Frees a little of what stands in the way of that. False if nothing is left that no running sequence needs.
    bool evict_for(int model, const StateAmount& amount, bool may_unload = true);
    /// Evicts until there is room, and gives false if there cannot be.
    bool make_room(int model, const StateAmount& amount);
    /// Gives what has been freed back to the system. An engine does that for itself when it steps.
    void discard_free_state(std::optional<int> but = std::nullopt);

    /// The model that is being loaded, on a thread of its own, so that the others go on.
    std::optional<int> loading() const { return loading_; }
    /// No other may be loading. False if there is no room for it.
    bool start_loading(int model);
    /// Takes in the model if it is ready within `patience`. Throws if its load failed.
    bool finish_loading(Clock::duration patience);
    void unload(int model);

private:
    bool pools_hold(int model, const StateAmount& amount) const;
    bool make_room_on_gpus(int model);
    /// From one model, or from any.
    bool evict(std::optional<int> only = std::nullopt, bool may_unload = true);

    std::deque<Member> members_;
    size_t budget_;
    std::optional<int> loading_;
    std::future<std::unique_ptr<Engine>> load_;
};

}  // namespace quern
