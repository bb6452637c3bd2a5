#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

/// A ranking model's head: one number for each token, of which the pooled token's is the score. That is the logit of a
/// head with one label, or the probability of "yes" against "no".
Value relevance(const Config& config, const Weights& root, Value features);

}  // namespace quern
