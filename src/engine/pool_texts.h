// Embedding or ranking on an engine of one's own.
#pragma once

#include <list>

#include "engine/generation.h"
#include "engine/pooling_format.h"

namespace quern {

/// Refuses an input that is empty or too long, by its number. Any after the first `texts` is the query.
void check_lengths(std::span<const PoolingInput> inputs, size_t texts, int context, std::string_view remedy);

/// Pools texts in groups, each as large as the engine's state has room for.
class PoolingQueue {
public:
    using Take = std::function<void(const std::vector<float>& pooled)>;

    /// The inputs must outlast it.
    PoolingQueue(Engine& engine, std::span<const PoolingInput> inputs, size_t most_at_once)
        : engine_(engine), waiting_(inputs), most_at_once_(most_at_once) {}

    bool is_done() const { return waiting_.empty() && group_.empty(); }
    /// `take` gets the results in order.
    void step(const Take& take);

private:
    void start_group();

    Engine& engine_;
    std::span<const PoolingInput> waiting_;
    size_t most_at_once_;
    std::list<Sequence> sequences_;
    std::vector<Generation> group_;
};

}  // namespace quern
