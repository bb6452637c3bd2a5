#pragma once

#include <cstddef>
#include <span>

#include "quant/tensor_type.h"

namespace quern {

/// Fills `values`, a whole number of blocks, from the start of the row at `bytes`. If the type's rows have no header,
/// any run of blocks will do as a row.
void decode(TensorType type, const std::byte* bytes, std::span<float> values);

}  // namespace quern
