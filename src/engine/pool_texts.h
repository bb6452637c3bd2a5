// Embedding or ranking on an engine of one's own.
#pragma once

#include "engine/engine.h"
#include "engine/pooling_format.h"

namespace quern {

/// Refuses an input that is empty or too long, by its number. Any after the first `texts` is the query.
void check_lengths(std::span<const PoolingInput> inputs, size_t texts, int context, std::string_view remedy);

/// Each needs a sequence. `take` gets the results in order.
void pool_together(Engine& engine, std::span<const PoolingInput> inputs,
                   const std::function<void(const std::vector<float>&)>& take);

}  // namespace quern
