// Integer rounding, for non-negative values already known to be in range.
#pragma once

#include <type_traits>

namespace quern {

template <class T>
constexpr T divide_up(T value, std::type_identity_t<T> step) {
    return value / step + (value % step != 0 ? 1 : 0);
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> step) {
    return divide_up(value, step) * step;
}

}  // namespace quern
