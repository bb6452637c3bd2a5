#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "quant/tensor_type.h"

namespace quern {

bool can_encode(TensorType type);
/// The types that quern can encode, as a list for messages.
std::string encodable_type_names();

/// Stores `values`, a whole number of blocks, in the `row_bytes(type, values.size())` bytes at `blocks`, aiming at the
/// least sum of weight * error^2. `weights` has one for each value, from 1e-6 to 1e6, or is empty if all are equal.
///
/// A block's bytes depend on its own values and weights alone, so threads may share out a tensor in any way. Values
/// beyond the type's range are clipped, never made infinite; NaN or infinity is an error.
void encode(TensorType type, std::span<const float> values, std::byte* blocks, std::span<const float> weights = {});

}  // namespace quern
