#pragma once

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>

namespace quern::test {

/// FNV-1a over the values' bits, with every NaN alike, as in conformance/make_block_fixtures.py.
inline std::string digest_of(std::span<const float> values) {
    uint64_t digest = 0xCBF29CE484222325;
    for (const float value : values)
        digest = (digest ^ (std::isnan(value) ? 0x7FC00000 : std::bit_cast<uint32_t>(value))) * 0x100000001B3;
    return fmt::format("{:016x}", digest);
}

}  // namespace quern::test
