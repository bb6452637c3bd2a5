#include "scheduler/model_pool.h"

#include <map>

namespace quern {

ModelPool::ModelPool(const LoadableModels& models, size_t budget) : budget_(budget) {
    for (const auto& model : models) {
        QUERN_ASSERT(model->options.memory == budget && (models.size() == 1 || model->plan.lent_bytes() == 0));
        members_.emplace_back().source = model;
    }
}

size_t ModelPool::bytes_in_use() const {
    size_t bytes = loading_ ? members_[*loading_].source->plan.fixed_bytes() : 0;
    for (const Member& member : members_) {
        if (member.engine)
            bytes += member.engine->fixed_bytes() + member.engine->added_bytes(member.engine->state().in_use());
    }
    return bytes;
}

bool ModelPool::gpus_hold(const std::set<int>& models) const {
    std::map<const cuda::Gpu*, size_t> taken;
    for (const int model : models) {
        const std::optional<Fit>& fit = members_[model].source->plan.fit();
        for (int device = 1; fit && device < fit->placement.device_count(); ++device) {
            if (!fit->placement.uses(device)) continue;
            size_t& bytes = taken[&fit->placement.gpu(device)];
            bytes += fit->footprints[device].total();
            if (bytes > fit->rooms[device]) return false;
        }
    }
    return true;
}

bool ModelPool::pools_hold(int model, const StateAmount& amount) const {
    const StateManager& state = members_[model].engine->state();
    return state.layout().holds(state.in_use() += amount);
}

bool ModelPool::has_room(int model, const StateAmount& amount) const {
    return pools_hold(model, amount) && bytes_in_use() + members_[model].engine->added_bytes(amount) <= budget_;
}

bool ModelPool::evict_for(int model, const StateAmount& amount, bool may_unload) {
    // On the CPU, a model's pools are as large as the budget lets them be.
    return members_[model].engine->has_fixed_state() && !pools_hold(model, amount) ? evict(model)
                                                                                   : evict({}, may_unload);
}

bool ModelPool::evict(std::optional<int> only, bool may_unload) {
    int oldest = -1;
    Clock::time_point oldest_use = Clock::time_point::max();
    for (int model = 0; model < size(); ++model) {
        Member& member = members_[model];
        if (!member.engine || only.value_or(model) != model) continue;
        if (member.engine->state().drop_unheld_images()) return true;
        const auto& entries = member.cache.entries();
        if (entries.empty() && member.engine->drop_unused_images()) return true;
        if (entries.empty() && (member.running > 0 || !may_unload)) continue;
        if (const Clock::time_point used = entries.empty() ? member.used : entries.front().used; used < oldest_use) {
            oldest = model;
            oldest_use = used;
        }
    }
    if (oldest < 0) return false;
    members_[oldest].cache.entries().empty() ? unload(oldest) : members_[oldest].cache.shrink();
    return true;
}

bool ModelPool::make_room(int model, const StateAmount& amount) {
    while (!has_room(model, amount)) {
        if (!evict_for(model, amount)) return false;
    }
    discard_free_state();
    members_[model].engine->take_back_lent_memory(amount);
    return true;
}

/// Only unloading frees a GPU's memory.
bool ModelPool::make_room_on_gpus(int model) {
    while (true) {
        std::set<int> together{model};
        std::optional<int> oldest;
        for (int other = 0; other < size(); ++other) {
            const Member& member = members_[other];
            if (!member.engine || !member.engine->fit()) continue;
            together.insert(other);
            if (member.running == 0 && (!oldest || member.used < members_[*oldest].used)) oldest = other;
        }
        if (!members_[model].source->plan.fit() || gpus_hold(together)) return true;
        if (!oldest) return false;
        unload(*oldest);
    }
}

void ModelPool::discard_free_state(std::optional<int> but) {
    for (int model = 0; model < size(); ++model) {
        if (members_[model].engine && model != but) members_[model].engine->discard_free_state();
    }
}

bool ModelPool::start_loading(int model) {
    QUERN_ASSERT(!loading_ && !members_[model].engine);
    const std::shared_ptr<const LoadableModel> source = members_[model].source;
    if (!make_room_on_gpus(model)) return false;
    while (bytes_in_use() + source->plan.fixed_bytes() > budget_) {
        if (!evict()) return false;
    }
    discard_free_state();
    load_ = std::async(std::launch::async,
                       [source] { return std::make_unique<Engine>(source->model, source->options, source->plan); });
    loading_ = model;
    return true;
}

bool ModelPool::finish_loading(Clock::duration patience) {
    if (load_.wait_for(patience) != std::future_status::ready) return false;
    Member& member = members_[*std::exchange(loading_, std::nullopt)];
    member.engine = load_.get();
    member.used = Clock::now();
    return true;
}

void ModelPool::unload(int model) {
    QUERN_ASSERT(members_[model].running == 0);
    members_[model].cache.clear();
    members_[model].engine.reset();
}

}  // namespace quern
