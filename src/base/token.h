#pragma once

#include <cstdint>

namespace quern {

/// An index into a model's vocabulary.
using Token = int32_t;

}  // namespace quern
