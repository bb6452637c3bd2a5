// The registry. A family binds its weights, declares its state and traces its forward pass, returning the logits.
#pragma once

#include <array>

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern::models {

using Trace = Value(Graph& graph, const Config& config, const Weights& root);

Trace gpt2, llama, mistral, qwen2, qwen3, seed_oss, smollm3;

struct Family {
    Name name;  ///< GGUF's architecture and config.json's model_type.
    Trace* trace;
};

constexpr auto kFamilies = std::to_array<Family>({
    {{"gpt2", "gpt2"}, gpt2},
    {{"llama", "llama"}, llama},
    {{"", "mistral"}, mistral},
    {{"qwen2", "qwen2"}, qwen2},
    {{"qwen3", "qwen3"}, qwen3},
    {{"seed_oss", "seed_oss"}, seed_oss},
    {{"smollm3", "smollm3"}, smollm3},
});

}  // namespace quern::models
