#pragma once

#include "base/digest.h"
#include "cli/arguments.h"

namespace quern::cli {

/// Of a model's digest as it is stored, and of all that the command line changes in it.
Digest content_of(Digest stored, const Arguments& arguments);

}  // namespace quern::cli
