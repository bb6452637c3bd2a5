#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>

struct XXH3_state_s;  // NOLINT(readability-identifier-naming)

namespace quern {

/// 128 bits of XXH3. It tells contents apart and finds damage, but is no defence against forgery.
struct Digest {
    auto operator<=>(const Digest&) const = default;  // NOLINT(modernize-use-nullptr)
    std::string hex() const;

    uint64_t low = 0;
    uint64_t high = 0;
};

class Hasher {
public:
    Hasher();

    Hasher& add_bytes(std::span<const std::byte> bytes);
    /// A number, an enum, a digest, or a range of such. A range's length counts too, so neighbours cannot run together.
    template <class T>
    Hasher& add(const T& value) {
        if constexpr (!std::ranges::range<T>) {
            static_assert(std::is_floating_point_v<T> || std::has_unique_object_representations_v<T>);
            return add_bytes(std::as_bytes(std::span(&value, 1)));
        } else if constexpr (std::ranges::range<std::ranges::range_value_t<T>>) {
            add(uint64_t{std::size(value)});
            for (const auto& item : value) add(item);
            return *this;
        } else {
            return add(uint64_t{std::size(value)}).add_bytes(std::as_bytes(std::span(value)));
        }
    }

    Digest digest() const;

private:
    struct Free {
        void operator()(XXH3_state_s* state) const;
    };
    std::unique_ptr<XXH3_state_s, Free> state_;
};

Digest digest_of(const auto&... values) {
    Hasher hasher;
    (hasher.add(values), ...);
    return hasher.digest();
}

}  // namespace quern
