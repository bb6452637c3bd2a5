#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

/// The tokens that the settings' convolution spans.
int read_taps(const Config& config, std::string_view folder_key);

/// Each feature of `x` on its own, over the latest `taps` tokens.
Value causal_convolution(const Weights& weights, int taps, Value x);

/// [rows, columns] becomes [columns, rows].
Constant turned_over(const std::vector<float>& values, int columns);

}  // namespace quern
