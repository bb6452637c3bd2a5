#pragma once

#include <atomic>

#include "capi/boundary.h"

struct quern_canceller {
    std::atomic<bool> is_set = false;
};

namespace quern::capi {

inline bool is_cancelled(const quern_canceller* canceller) { return canceller != nullptr && canceller->is_set; }

}  // namespace quern::capi
