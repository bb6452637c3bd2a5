#include "scheduler/model_pool.h"

#include "backend/cpu/cpu_backend.h"

namespace quern {

LoadableModel::LoadableModel(Model traced, const EngineOptions& engine_options, Digest content)
    : model(std::move(traced)),
      options(engine_options),
      plan(model, options),
      identity(digest_of(content, type_name(options.kv_type.keys), type_name(options.kv_type.values),
                         options.kv_type.rotates, chosen_instruction_set(options.instruction_set))) {}

ModelPool::ModelPool(const LoadableModels& models, size_t budget) : budget_(budget) {
    for (const auto& model : models) {
        QUERN_ASSERT(model->options.memory == budget);
        members_.emplace_back().source = model;
    }
}

size_t ModelPool::bytes_in_use() const {
    size_t bytes = loading_ ? members_[*loading_].source->plan.fixed_bytes() : 0;
    for (const Member& member : members_) {
        if (member.engine) bytes += member.engine->fixed_bytes() + member.engine->state().bytes_in_use();
    }
    return bytes;
}

bool ModelPool::evict() {
    int oldest = -1;
    Clock::time_point oldest_use = Clock::time_point::max();
    for (int model = 0; model < size(); ++model) {
        Member& member = members_[model];
        if (!member.engine) continue;
        if (member.engine->state().drop_unheld_images()) return true;
        const auto& entries = member.cache.entries();
        if (entries.empty() && member.engine->drop_unused_images()) return true;
        if (entries.empty() && member.running > 0) continue;
        if (const Clock::time_point used = entries.empty() ? member.used : entries.front().used; used < oldest_use) {
            oldest = model;
            oldest_use = used;
        }
    }
    if (oldest < 0) return false;
    members_[oldest].cache.entries().empty() ? unload(oldest) : members_[oldest].cache.shrink();
    return true;
}

bool ModelPool::make_room(size_t bytes) {
    while (!has_room(bytes)) {
        if (!evict()) return false;
    }
    discard_free_state();
    return true;
}

void ModelPool::discard_free_state() {
    for (Member& member : members_) {
        if (member.engine) member.engine->discard_free_state();
    }
}

bool ModelPool::start_loading(int model) {
    QUERN_ASSERT(!loading_ && !members_[model].engine);
    const std::shared_ptr<const LoadableModel> source = members_[model].source;
    if (!make_room(source->plan.fixed_bytes())) return false;
    load_ =
        std::async(std::launch::async, [source] { return std::make_unique<Engine>(source->model, source->options); });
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
