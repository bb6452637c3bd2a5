// Seed-OSS is Llama with biases on Q, K and V, a switch of its own for the output's, and heads wider than their share.
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

Value seed_oss(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config, config.by_format<std::optional<int>>({}, 128));
    variant.attention.qkv_bias = read_attention_bias(config, /*usual_in_folder=*/true);
    variant.attention.output_bias = bias_if(config.get({"", "attention_out_bias"}, false));
    variant.feed_forward_norm.gguf = "post_attention_norm";
    return llama_decoder(graph, config, root, variant);
}

}  // namespace quern::models
