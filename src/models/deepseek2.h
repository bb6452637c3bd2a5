// The frame of DeepSeek's models, which other families share.
#pragma once

#include "layers/latent_attention.h"
#include "layers/mixture.h"
#include "models/stack.h"

namespace quern::models {

using TraceLatentAttention = std::function<Value(const Weights& block, int layer, const Rope& rope, Value x)>;

/// V3's router judges experts by their gates plus a bias.
Mixture::Shape read_v3_mixture(const Config& config);

/// Llama's frame, with `attention` in each block, and mixtures after the first few.
Value deepseek_decoder(Graph& graph, const Config& config, const Weights& root, const Mixture::Shape& mixture,
                       const TraceLatentAttention& attention, PredictorPlace predictor = PredictorPlace::None);

}  // namespace quern::models
