// GLM-5: DeepSeek V3 with DeepSeek Sparse Attention. A token attends only to the positions that a small, cheap indexer
// picks for it, and a layer that has no indexer takes the picks of the last one that had.
#include "layers/keys.h"
#include "models/deepseek2.h"
#include "models/families.h"

namespace quern::models {

namespace {

constexpr Name kIndexer{"indexer", "self_attn.indexer"};
constexpr Name kGgufKinds{"attention.indexer.types", ""};

/// Whether a layer picks its own positions, or else takes the last that were picked.
bool has_indexer(const Config& config, const Weights& block, int layer) {
    constexpr Name kKinds{"", "indexer_types"};
    if (config.has(kKinds) && layer < std::ssize(config.strings(kKinds)))
        return config.strings(kKinds)[layer] != "shared";
    if (const auto listed = config.find<std::vector<int64_t>>(kGgufKinds); listed && layer < std::ssize(*listed))
        return (*listed)[layer] != 0;
    if (const auto pattern = config.get<std::string>({"", "index_topk_pattern"}, ""); layer < std::ssize(pattern))
        return pattern[layer] != 'S';
    if (block.at(kIndexer).is_empty() && config.is_gguf()) return false;
    // GLM-5.2's early GGUF files have indexers that it does not use, and are known only by their context.
    const bool is_5_2 = config.is_gguf() && config.size(keys::kContext) >= 1 << 20;
    const int period = config.size({"", "index_topk_freq"}, is_5_2 ? 4 : 1);
    const int leading = config.count({"", "index_skip_topk_offset"}, is_5_2 ? 3 : 2);
    return std::max(layer + 1 - leading, 0) % period == 0;
}

/// The reference also scales the scores, which changes no choice.
Value pick_positions(const Config& config, const Weights& indexer, const LatentShape& shape, const Rope& rope, Value x,
                     Value query_input) {
    constexpr Name kHeads{"attention.indexer.head_count", "index_n_heads"};
    constexpr Name kSize{"attention.indexer.key_length", "index_head_dim"};
    const int heads = config.size(kHeads, 32);
    const int size = config.size(kSize, 128);
    if (size < shape.turned)
        config.refuse(kSize, "is less than the part that is turned; correct the file or fetch it again");
    const Linear query(indexer.at({"attn_q_b", "wq_b"}), query_input.width(), config.product(kHeads, heads, size));
    const Linear key(indexer.at({"attn_k", "wk"}), shape.width, size);
    const Norm key_norm = Norm::layer(indexer.at("k_norm"), size, 1e-6F);
    const Linear head_weights(indexer.at({"proj", "weights_proj"}), shape.width, heads);

    const Cache cache = declare_cache(*x.graph, {.heads = 1, .head_size = size, .latent = size});
    store_latent(cache, rope(key_norm(key(x)), size));
    const Value queries = rope(query(query_input), size);
    return select_positions(queries, head_weights(x), cache,
                            config.size({"attention.indexer.top_k", "index_topk"}, 2048));
}

}  // namespace

Value glm_dsa(Graph& graph, const Config& config, const Weights& root) {
    const LatentShape shape = LatentShape::read(config);
    std::optional<Value> positions;
    std::vector<int64_t> is_indexed;
    const auto trace_attention = [&](const Weights& block, int layer, const Rope& rope, Value x) {
        const LatentAttention attention(config, block, shape);
        const Value query_input = attention.query_input(x);
        is_indexed.push_back(layer == 0 || has_indexer(config, block, layer) ? 1 : 0);
        if (is_indexed.back() != 0) {
            positions = pick_positions(config, block.at(kIndexer), shape, rope, x, query_input);
        } else {
            block.at(kIndexer).ignore_all();
        }
        return attention(x, query_input, rope, positions);
    };
    const Value logits = deepseek_decoder(graph, config, root, read_v3_mixture(config), trace_attention);
    config.in_gguf(kGgufKinds.gguf, is_indexed);
    return logits;
}

}  // namespace quern::models
