#include "capi/canceller.h"

namespace quern::capi {

static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler may set it");

extern "C" {

QUERN_API quern_error* quern_canceller_new(quern_canceller** canceller) {
    return guarded([&] {
        quern_canceller*& result = required(canceller, "canceller");
        result = new quern_canceller;
    });
}

QUERN_API void quern_cancel(quern_canceller* canceller) {
    if (canceller != nullptr) canceller->is_set = true;
}

QUERN_API void quern_canceller_free(quern_canceller* canceller) { delete canceller; }

}  // extern "C"

}  // namespace quern::capi
