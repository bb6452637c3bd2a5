#pragma once

#include "base/digest.h"
#include "checkpoint/checkpoint.h"

namespace quern {

/// Of the settings and of every weight, wherever the files lie. It reads them all.
Digest content_digest(const Checkpoint& checkpoint);

}  // namespace quern
