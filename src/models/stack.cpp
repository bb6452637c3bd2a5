#include "models/stack.h"

#include "layers/embedding.h"
#include "layers/keys.h"
#include "models/next_token_layer.h"

namespace quern::models {

/// GGUF counts the others among its layers, and a folder does not.
int main_layers(const Config& config) {
    return config.layers() - config.count(kPredictionLayers, 0, config.layers() - 1);
}

Value rms_norm(const Config& config, const Weights& weights, Value x, Norm::Gain gain) {
    return Norm::rms(weights, x.width(), read_rms_epsilon(config), gain)(x);
}

Value attention_input(const Config& config, const Weights& block, Value x) {
    return rms_norm(config, block.at(kAttentionNorm), x);
}

Value feed_forward_branch(const Config& config, const Weights& block, Value x) {
    return dense_feed_forward(config, block, rms_norm(config, block.at(kFeedForwardNorm), x));
}

Value dense_feed_forward(const Config& config, const Weights& block, Value x) {
    return GatedFeedForward(block, x.width(), config.size(keys::kHidden), read_hidden_activation(config),
                            bias_if(config.get({"", "mlp_bias"}, false)))(x);
}

Value decoder_stack(Graph& graph, const Config& config, const Weights& root, const TraceBlock& trace_block,
                    const StackOptions& options) {
    const Weights model = root.at(kTextModel);
    const Weights blocks = model.at({"blk", "layers"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "embed_tokens"}),
                                root.at({"output", "lm_head|language_model.lm_head"}), config.size(keys::kWidth),
                                options.extra_inputs);
    const int layers = main_layers(config);
    const int more_in_folder = config.count({"", "num_nextn_predict_layers"}, 0, config.layers());
    for (int layer = layers; layer < config.layers() + more_in_folder; ++layer) blocks.at(layer).ignore_all();

    Value x = vocabulary.embed(graph, options.embedding_scale);
    for (int layer = 0; layer < layers; ++layer) x = end_layer(trace_block(blocks.at(layer), layer, x));
    const Value logits = vocabulary.logits(rms_norm(config, model.at(kFinalNorm), x, options.gain));
    if (options.predictor != PredictorPlace::None)
        trace_next_token_layer(graph, config, root, vocabulary, trace_block, options);
    return logits;
}

}  // namespace quern::models
