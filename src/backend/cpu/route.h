#pragma once

#include <span>

#include "graph/ops.h"

namespace quern::cpu {

/// For one row. Whatever the logits are, no more than `op.chosen` of the weights differ from zero.
void route(const op::Route& op, std::span<const float> logits, float* weights);

}  // namespace quern::cpu
