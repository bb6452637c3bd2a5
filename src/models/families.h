// The registry. A family binds its weights, declares its state and traces its forward pass, returning the logits.
#pragma once

#include <array>

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"
#include "models/senses.h"

namespace quern::models {

/// Where a config.json has a text_config, that is the `config` of both.
using Trace = Value(Graph& graph, const Config& config, const Weights& root);
using ReadSenses = Senses(const Config& config, const Weights& root);

Trace arwkv7, gemma3n, gpt2, llama, mistral, mllama, qwen2, qwen3, qwen3_moe, rwkv6, rwkv6qwen2, rwkv7, seed_oss,
    smallthinker, smollm3;
ReadSenses gemma3n_senses, mllama_senses;

struct Family {
    Name name;  ///< GGUF's architecture and config.json's model_type. Of families that share one, the first reads it.
    Trace* trace;
    ReadSenses* senses = nullptr;  ///< Null for text alone.
};

constexpr auto kFamilies = std::to_array<Family>({
    {{"arwkv7", "rwkv_hybrid"}, arwkv7},
    {{"gemma3n", "gemma3n_text|gemma3n"}, gemma3n, gemma3n_senses},
    {"gpt2", gpt2},
    {"llama", llama},
    {{"llama", "mistral"}, mistral},
    {"mllama", mllama, mllama_senses},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
    {{"qwen3moe", "qwen3_moe"}, qwen3_moe},
    {"rwkv6", rwkv6},
    {"rwkv6qwen2", rwkv6qwen2},
    {"rwkv7", rwkv7},
    {"seed_oss", seed_oss},
    {"smallthinker", smallthinker},
    {"smollm3", smollm3},
});

}  // namespace quern::models
