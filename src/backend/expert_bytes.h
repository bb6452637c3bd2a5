#pragma once

#include <cstddef>

namespace quern {

/// What the experts that run on the CPU take.
struct ExpertBytes {
    size_t resident = 0;     ///< If all are in memory.
    size_t least_cache = 0;  ///< If they stay on disk.
};

}  // namespace quern
