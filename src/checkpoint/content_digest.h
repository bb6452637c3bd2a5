#pragma once

#include "base/digest.h"
#include "checkpoint/checkpoint.h"

namespace quern {

/// Of the settings and of every weight, wherever the files lie. It reads them all.
Digest content_digest(const Checkpoint& checkpoint);
/// The same, but of weights beyond about `most_bytes` it reads only evenly spread pieces, and some of every tensor.
Digest sampled_digest(const Checkpoint& checkpoint, size_t most_bytes);

}  // namespace quern
