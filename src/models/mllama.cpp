// Llama 3.2 Vision: Llama 3 with some more layers, which attend to images instead of to text.
#include <algorithm>
#include <cmath>

#include "models/families.h"
#include "models/llama.h"
#include "models/mllama_patches.h"
#include "models/mllama_tower.h"

namespace quern::models {

namespace {

/// The image token is the first of these, which the embedding has and the head does not.
constexpr int kExtraInputs = 8;
/// Folders use the first spelling. The others are those of transformers' modules, which adapters are named after.
constexpr Name kLanguageModel{"", "language_model|model.language_model|"};

/// The GGUF converter reorders the rows of the cross layers' Q and K as if they were rotated, but not these gains.
Norm head_norm(const Config& config, const Weights& weights, int size) {
    const std::vector<float> stored = weights.vector("weight", size);
    std::vector<float> gain(size);
    for (int i = 0; i < size; ++i) gain[i] = stored[config.by_format(i / 2 + i % 2 * (size / 2), i)];
    return Norm::rms(std::move(gain), read_rms_epsilon(config));
}

/// Only tokens that see an image pass through it. The image's keys and values are computed with the tower, once.
Value cross_block(const Config& config, const Weights& block, AttentionShape shape, Value image, Value all_tokens) {
    const int query_width = shape.heads * shape.head_size;
    const int key_width = shape.kv_heads * shape.head_size;
    const Linear query(
        paired_in_gguf(block.at({"cross_attn_q_proj", "cross_attn.q_proj"}), shape.heads, shape.head_size), shape.width,
        query_width);
    const Linear key(
        paired_in_gguf(block.at({"cross_attn_k_proj", "cross_attn.k_proj"}), shape.kv_heads, shape.head_size),
        shape.width, key_width);
    const Linear value(block.at({"cross_attn_v_proj", "cross_attn.v_proj"}), shape.width, key_width);
    const Linear output(block.at({"cross_attn_o_proj", "cross_attn.o_proj"}), query_width, shape.width);
    const Norm query_norm = head_norm(config, block.at({"cross_attn_q_norm", "cross_attn.q_norm"}), shape.head_size);
    const Norm key_norm = head_norm(config, block.at({"cross_attn_k_norm", "cross_attn.k_norm"}), shape.head_size);
    const auto gate = [&](Name name) { return std::tanh(double{block.vector(name, 1)[0]}); };
    const Cache cache = declare_cache(*image.graph, {shape.kv_heads, shape.head_size, 0, CacheSpec::Of::Image});

    const Value k = key_norm(key(image));
    store(cache, k, value(image));

    Value x = sighted_tokens(all_tokens);
    const Value q = query_norm(query(attention_input(config, block, x)));
    x = x + output(attend(q, cache, shape.scale())) * gate("cross_attn_attn_gate");
    x = x + feed_forward_branch(config, block, x) * gate("cross_attn_mlp_gate");
    return merge_sighted(all_tokens, x);
}

std::vector<int64_t> read_cross_layers(const Config& config) {
    constexpr Name kLayers{"attention.cross_attention_layers", "cross_attention_layers"};
    auto layers = config.get<std::vector<int64_t>>(kLayers);
    if (layers.empty() || std::ranges::min(layers) < 0 || std::ranges::max(layers) >= config.layers())
        config.refuse(kLayers, "should name some of the layers; correct the file or fetch it again");
    return layers;
}

}  // namespace

Value mllama(Graph& graph, const Config& config, const Weights& root) {
    const Weights text_model = root.at(kLanguageModel);
    const std::vector<int64_t> cross_layers = read_cross_layers(config);
    LlamaVariant variant = read_llama(config);
    variant.rope.default_base = config.by_format(1e4, 5e5);
    const Rope rope(graph, config, text_model, variant.shape.head_size, variant.rope);
    std::optional<Value> image;
    if (has_mllama_tower(config, root)) {
        image = mllama_tower(graph, config, root, variant.shape.width);
    } else {
        ignore_absent_mllama_tower(root);
    }

    const auto trace_block = [&](const Weights& block, int layer, Value x) {
        if (std::ranges::count(cross_layers, layer) == 0) return llama_block(config, block, variant, layer, rope, x);
        if (image) return cross_block(config, block, variant.shape, *image, x);
        block.ignore_all();
        return x;
    };
    return decoder_stack(graph, config, text_model, trace_block, {.extra_inputs = kExtraInputs});
}

Senses mllama_senses(const Config& config, const Weights& root) {
    if (!has_mllama_tower(config, root))
        return {.why_no_images = "its vision tower is in a second file; name that with --mmproj"};
    const int inputs = root.at(kLanguageModel).at({"token_embd", "model.embed_tokens"}).rows("weight").value_or(0);
    const int first_extra = config.size("vocab_size", inputs - kExtraInputs);
    const Token token = config.section("").size({"", "image_token_index"}, first_extra, first_extra + kExtraInputs - 1);
    return {.vision = mllama_vision(config, token)};
}

}  // namespace quern::models
