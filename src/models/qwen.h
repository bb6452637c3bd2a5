// The mixtures that Qwen's families share.
#pragma once

#include "layers/mixture.h"

namespace quern::models {

/// Whether the chosen experts' weights sum to 1 is not stored in GGUF, and what a folder means by silence varies.
struct Renormalises {
    bool in_gguf;
    bool in_folder;
};

Mixture::Shape read_qwen_mixture(const Config& config, Renormalises usually);
/// The same, with an expert that every token uses, behind a gate of its own.
Mixture::Shape with_shared_expert(const Config& config, Mixture::Shape shape);

/// A layer's mixture, or the dense layer that the settings put in its place.
Value qwen_feed_forward(const Config& config, const Mixture::Shape& shape, const Weights& block, int layer, Value x);

}  // namespace quern::models
