#include "models/next_token_layer.h"

#include <fmt/core.h>

#include "graph/predictor.h"

namespace quern::models {

void trace_next_token_layer(Graph& graph, const Config& config, const Weights& root, const Vocabulary& vocabulary,
                            const TraceBlock& trace_block, const StackOptions& options) {
    const int layer = main_layers(config);
    const std::string in_gguf = fmt::format("blk.{}", layer);
    const bool is_apart = options.predictor == PredictorPlace::Apart;
    const Weights block = is_apart ? root.at({in_gguf, "mtp.layers.0"})
                                   : root.at(kTextModel).at({in_gguf, fmt::format("layers.{}", layer)});
    const Weights own = is_apart ? root.at({in_gguf + ".nextn", "mtp"}) : block.at({"nextn", ""});
    const Weights projection = own.at({"eh_proj", "eh_proj|fc"});
    // Many files were made without the layer, or with only a part of it, and still count it.
    const bool is_whole = projection.has("weight") &&
                          !block.at({"post_attention_norm|ffn_norm", kFeedForwardNorm.hf}).is_empty() &&
                          !block.at({"attn_q|attn_q_b|attn_qkv", "self_attn"}).is_empty();
    if (!is_whole || !vocabulary.head() || layer == config.by_format(config.layers(), 0)) return;
    config.in_gguf("block_count", layer + 1);
    config.in_gguf(kPredictionLayers.gguf, 1);

    const NodeId first = graph.size();
    const int width = columns_of(vocabulary.table());
    const auto norm = [&](Name name, Value x) { return rms_norm(config, own.at(name), x, options.gain); };
    const Value token = norm({"enorm", "enorm|pre_fc_norm_embedding"}, lookup(graph, {vocabulary.table()}));
    const Value earlier = norm({"hnorm", "hnorm|pre_fc_norm_hidden"}, earlier_features(graph, width));
    Value x = trace_block(block, layer, Linear(projection, 2 * width, width)(join({token, earlier})));
    constexpr Name kLastNorm{"shared_head_norm", "shared_head.norm|norm"};
    x = own.at(kLastNorm).is_empty() ? rms_norm(config, root.at(kTextModel).at(kFinalNorm), x, options.gain)
                                     : norm(kLastNorm, x);
    // The layer's own embedding and head are copies of the model's. ik_llama.cpp can add a head that is cheaper.
    const Weights cheap_head = root.at("output_extra");
    const Linear head =
        cheap_head.implies("weight") ? Linear(cheap_head, width, vocabulary.inputs()) : *vocabulary.head();
    join({head(x), x});
    graph.predictor = std::make_shared<const Graph>(cut_off(graph, first));
}

}  // namespace quern::models
