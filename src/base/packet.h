// Values as bytes, between processes of one build of quern. They are not checked as a file's would be.
#pragma once

#include <cstring>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

#include "base/error.h"

namespace quern {

using Packet = std::vector<std::byte>;

/// Appends plain values, and contiguous ranges of them.
template <class T>
void put(Packet& packet, const T& value) {
    const auto append = [&](auto items) {
        static_assert(std::is_trivially_copyable_v<typename decltype(items)::value_type>);
        const std::span<const std::byte> bytes = std::as_bytes(items);
        packet.insert(packet.end(), bytes.begin(), bytes.end());
    };
    if constexpr (std::ranges::range<T>) {
        put(packet, static_cast<uint32_t>(std::size(value)));
        append(std::span(value));
    } else {
        append(std::span(&value, 1));
    }
}

template <class... T>
void put_all(Packet& packet, const T&... values) {
    (put(packet, values), ...);
}

template <class... T>
Packet packet_of(const T&... values) {
    Packet packet;
    put_all(packet, values...);
    return packet;
}

/// Takes values in the order in which they were put.
class PacketReader {
public:
    explicit PacketReader(std::span<const std::byte> packet) : rest_(packet) {}

    /// A range comes as a vector or a string.
    template <class T>
    T take() {
        T value{};
        if constexpr (std::ranges::range<T>) {
            value.resize(take<uint32_t>());
            fill(std::as_writable_bytes(std::span(value)));
        } else {
            fill(std::as_writable_bytes(std::span(&value, 1)));
        }
        return value;
    }
    template <class... T>
    void take_into(T&... values) {
        ((values = take<T>()), ...);
    }

private:
    void fill(std::span<std::byte> bytes) {
        QUERN_ASSERT(bytes.size() <= rest_.size());
        if (!bytes.empty()) std::memcpy(bytes.data(), rest_.data(), bytes.size());
        rest_ = rest_.subspan(bytes.size());
    }

    std::span<const std::byte> rest_;
};

}  // namespace quern
