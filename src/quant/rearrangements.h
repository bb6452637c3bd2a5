// The GGUF types that hold another type's bits in another order, most of them by interleaving rows.
#pragma once

#include <string_view>

#include "quant/bit_map.h"
#include "quant/tensor_type.h"

namespace quern {

/// A group of rows is stored as each row's header, and then blocks that hold the same columns of all its rows.
struct Rearrangement {
    std::string_view name;
    TensorType base;
    int rows;         ///< In a group.
    BlockSize share;  ///< One row's part of the group.
    /// How one row's share of a block becomes blocks of `base`.
    void (*describe)(BitMap& map);
    /// The tensor ends with this many bytes, which start with the header of all its rows.
    int trailer_bytes = 0;
};

/// Null for any other type.
const Rearrangement* find_rearrangement(TensorType type);

}  // namespace quern
