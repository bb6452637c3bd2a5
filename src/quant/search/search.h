// Chooses the steps, scales, mins and codes of quantized blocks. grid_search.h says how.
#pragma once

#include <array>
#include <cstdint>

#include "quant/tensor_type.h"

namespace quern::format {

/// One search covers this many values: a long block, or eight short ones.
constexpr int kSearchValues = 256;

/// Blocks before they are packed. A value is  step * scale * level(code) - min_step * min,  where a block that is one
/// group has a scale and a min of 1.
struct Fields {
    std::array<uint16_t, 8> steps{};  ///< An F16 for each block.
    std::array<uint16_t, 8> min_steps{};
    std::array<uint8_t, 16> scales{};  ///< One for each group. Negative ones are in two's complement.
    std::array<uint8_t, 16> mins{};
    std::array<uint8_t, kSearchValues> codes{};

    bool operator==(const Fields&) const = default;
};

/// Takes finite values, and a positive weight for each one's squared error.
using Search = Fields (*)(const float* values, const float* weights);

// Null for a type that has none. Both find the same fields.
Search portable_search(TensorType type);
Search avx2_search(TensorType type);

}  // namespace quern::format
