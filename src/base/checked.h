// Arithmetic for sizes that come from files. `what` names the size in the error.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace quern {

[[noreturn]] inline void fail_overflow(std::string_view what) {
    fail("{} is out of range; the file is probably corrupt, so fetch it again", what);
}

inline uint64_t checked_add(uint64_t a, uint64_t b, std::string_view what) {
    uint64_t sum = 0;
    if (__builtin_add_overflow(a, b, &sum)) fail_overflow(what);
    return sum;
}

inline uint64_t checked_mul(uint64_t a, uint64_t b, std::string_view what) {
    uint64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) fail_overflow(what);
    return product;
}

template <class To, class From>
To checked_cast(From value, std::string_view what) {
    if (!std::in_range<To>(value)) fail_overflow(what);
    return static_cast<To>(value);
}

}  // namespace quern
