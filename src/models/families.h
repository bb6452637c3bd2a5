// The registry. A family binds its weights, declares its state and traces its forward pass, returning the logits,
// or an encoder's features.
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
/// JSON for the settings that published folders leave to transformers, where the family's code cannot supply them.
using FolderDefaults = const char*();

Trace arctic, arwkv7, bert, bitnet, bitnet_2b, deepseek_v2, deepseek_v3, ernie4_5_moe, falcon, gemma2, gemma3, gemma3n,
    gemma4, glm4_moe, glm_dsa, gpt2, gpt_oss, llama, llama4, mamba, minimax_m2, mistral, mistral4, mixtral, mllama, mpt,
    phi2, phi3, qwen2, qwen2_moe, qwen3, qwen3_5, qwen3_5_moe, qwen3_moe, qwen3_next, roberta, rwkv6, rwkv6qwen2, rwkv7,
    seed_oss, smallthinker, smollm3, t5, t5_encoder;
ReadSenses gemma3n_senses, mllama_senses, t5_senses;
FolderDefaults falcon_defaults, gemma2_defaults, gemma3_defaults, t5_defaults;

struct Family {
    Name name;  ///< GGUF's architecture and config.json's model_type. Of families that share one, the first reads it.
    Trace* trace;
    ReadSenses* senses = nullptr;  ///< Null for text alone. Any towers in the checkpoint are then passed over.
    FolderDefaults* defaults = nullptr;
    /// If set, a folder must also list this among its `architectures`.
    std::string_view folder_class{};
};

constexpr auto kFamilies = std::to_array<Family>({
    {"arctic", arctic},
    {{"arwkv7", "rwkv_hybrid"}, arwkv7},
    {"bert", bert},
    {{"bert", "roberta|xlm-roberta"}, roberta},
    {.name = {"bitnet", "llama"}, .trace = bitnet, .folder_class = "BitnetForCausalLM"},
    {{"bitnet-b1.58|bitnet-25", "bitnet"}, bitnet_2b},
    {{"deepseek2", "deepseek_v2"}, deepseek_v2},
    {{"deepseek2", "deepseek_v3"}, deepseek_v3},
    {{"ernie4_5-moe", "ernie4_5_moe"}, ernie4_5_moe},
    {.name = "falcon", .trace = falcon, .defaults = falcon_defaults},
    {.name = "gemma2", .trace = gemma2, .defaults = gemma2_defaults},
    {.name = {"gemma3", "gemma3_text"}, .trace = gemma3, .defaults = gemma3_defaults},
    {{"gemma3n", "gemma3n_text|gemma3n"}, gemma3n, gemma3n_senses},
    {{"gemma4", "gemma4_text"}, gemma4},
    {{"glm-dsa", "glm_moe_dsa"}, glm_dsa},
    {{"glm4moe", "glm4_moe"}, glm4_moe},
    {{"gpt-oss", "gpt_oss"}, gpt_oss},
    {"gpt2", gpt2},
    {"llama", llama},
    {{"llama", "mistral"}, mistral},
    {{"llama", "mixtral"}, mixtral},
    {{"llama4", "llama4_text"}, llama4},
    {"mamba", mamba},
    {{"minimax-m2", "minimax_m2"}, minimax_m2},
    {"mistral4", mistral4},
    {"mllama", mllama, mllama_senses},
    {"mpt", mpt},
    {{"phi2", "phi"}, phi2},
    {"phi3", phi3},
    {"qwen2", qwen2},
    {{"qwen2moe", "qwen2_moe"}, qwen2_moe},
    {"qwen3", qwen3},
    {{"qwen35", "qwen3_5_text"}, qwen3_5},
    {{"qwen35moe", "qwen3_5_moe_text"}, qwen3_5_moe},
    {{"qwen3moe", "qwen3_moe"}, qwen3_moe},
    {{"qwen3next", "qwen3_next"}, qwen3_next},
    {"rwkv6", rwkv6},
    {"rwkv6qwen2", rwkv6qwen2},
    {"rwkv7", rwkv7},
    {"seed_oss", seed_oss},
    {"smallthinker", smallthinker},
    {"smollm3", smollm3},
    {.name = {"t5encoder", "t5"}, .trace = t5_encoder, .defaults = t5_defaults, .folder_class = "T5EncoderModel"},
    {"t5", t5, t5_senses, t5_defaults},
});

/// An assistant is a predictor (graph/predictor.h) for `model` that has a checkpoint to itself.
using TraceAssistant = Value(Graph& graph, const Config& config, const Weights& root, const Graph& model);

TraceAssistant gemma4_assistant;

struct AssistantFamily {
    Name name;
    TraceAssistant* trace;
};

constexpr auto kAssistants = std::to_array<AssistantFamily>({
    {{"gemma4-assistant|gemma4_mtp", "gemma4_assistant|gemma4_unified_assistant"}, gemma4_assistant},
});

}  // namespace quern::models
