// Gemma 2 has a norm on each side of each branch, a window in every other layer, and caps on its scores and logits.
// Gemma 3 normalises Q and K instead of capping, and gives five layers in six a window, with a RoPE of their own.
#include <cmath>

#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/gemma.h"
#include "models/llama.h"

namespace quern::models {

namespace {

constexpr Norm::Gain kGain = Norm::Gain::LessOne;

/// The last layer of each `period` is global.
/// GGUF does not store the scale. Each generation's largest model, known by its layers, has one of its own.
LlamaVariant read_variant(const Config& config, int period, int layers_of_largest) {
    LlamaVariant variant;
    const AttentionShape shape = variant.shape = AttentionShape::read(config, 256);
    const int implied = config.layers() == layers_of_largest ? shape.width / shape.heads : shape.head_size;
    variant.attention.scale = 1 / std::sqrt(config.positive({"", "query_pre_attn_scalar"}, implied));
    variant.attention.qkv_bias = variant.attention.output_bias = read_attention_bias(config);
    variant.attention.gain = kGain;
    period =
        config.size({"attention.sliding_window_pattern", "sliding_window_pattern|_sliding_window_pattern"}, period);
    variant.windows = read_layer_windows(config, config.count(keys::kWindow, 0),
                                         [=](int layer) { return (layer + 1) % period != 0; });
    return variant;
}

Value gemma_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant,
                    const Rope& global_rope, const Rope& sliding_rope) {
    const int width = variant.shape.width;
    const auto trace_block = [&](const Weights& block, int layer, Value x) {
        const auto norm = [&](Name name, Value input) { return rms_norm(config, block.at(name), input, kGain); };
        const int window = variant.windows[layer];
        const SelfAttention attention(graph, block, variant.shape, window, variant.attention);
        const GatedFeedForward feed_forward(block, width, config.size(keys::kHidden), read_gemma_activation(config));

        x = x + norm(kAfterAttention, attention(norm(kAttentionNorm, x), window > 0 ? &sliding_rope : &global_rope));
        return x + norm(kAfterFeedForward, feed_forward(norm(kBeforeFeedForward, x)));
    };
    return decoder_stack(graph, config, root, trace_block, {.embedding_scale = std::sqrt(width), .gain = kGain});
}

}  // namespace

const char* gemma2_defaults() { return R"({"query_pre_attn_scalar": 256, "sliding_window": 4096})"; }

const char* gemma3_defaults() {
    return R"({"query_pre_attn_scalar": 256, "sliding_window": 4096, "num_attention_heads": 8, "num_key_value_heads": 4,
               "max_position_embeddings": 131072})";
}

Value gemma2(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant = read_variant(config, /*period=*/2, /*layers_of_largest=*/46);
    variant.attention.cap = static_cast<float>(read_cap(config, "attn_logit_softcapping", 50));
    const Rope rope(graph, config, root, variant.shape.head_size, {});
    return capped(gemma_decoder(graph, config, root, variant, rope, rope), read_cap(config, kFinalCap, 30));
}

Value gemma3(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "use_bidirectional_attention"}, false);
    LlamaVariant variant = read_variant(config, /*period=*/6, /*layers_of_largest=*/62);
    variant.attention.head_norm_epsilon = read_rms_epsilon(config);
    // Ollama's first files, known by this key, leave out the scaling that the models with towers have.
    const bool implies_scaling = config.has({"rope.global.freq_base", ""}) && !root.at("v").is_empty();
    const int size = variant.shape.head_size;
    const Rope global_rope(
        graph, config, root, size,
        {.default_base = 1e6, .layers = Rope::Layers::Global, .default_factor = implies_scaling ? 8.0 : 1.0});
    const Rope sliding_rope(graph, config, root, size, {.layers = Rope::Layers::Sliding});
    return capped(gemma_decoder(graph, config, root, variant, global_rope, sliding_rope),
                  read_cap(config, kFinalCap, 0));
}

}  // namespace quern::models
