// The frame that most decoders have taken from Llama, and the parts that recur in their blocks.
#pragma once

#include <functional>

#include "layers/feed_forward.h"
#include "layers/norm.h"

namespace quern::models {

/// Where the text model lies in a folder, which may also hold towers.
constexpr Name kTextModel{"", "model.language_model|language_model.model|model|"};
constexpr Name kAttentionNorm{"attn_norm", "input_layernorm"};
constexpr Name kFeedForwardNorm{"ffn_norm", "post_attention_layernorm"};
constexpr Name kFinalNorm{"output_norm", "norm"};
constexpr Name kPredictionLayers{"nextn_predict_layers", ""};

/// Without those that only predict further tokens.
int main_layers(const Config& config);

/// With the model's epsilon, over whole rows.
Value rms_norm(const Config& config, const Weights& weights, Value x, Norm::Gain gain = Norm::Gain::AsIs);

/// The two halves of a block: attention reads `attention_input`, and `feed_forward_branch` is added after it.
Value attention_input(const Config& config, const Weights& block, Value x);
Value feed_forward_branch(const Config& config, const Weights& block, Value x);
/// That without its norm.
Value dense_feed_forward(const Config& config, const Weights& block, Value x);

/// Where a family's folders have the layer that predicts a further token. GGUF has it after the others.
enum class PredictorPlace { None, AfterLayers, Apart };

struct StackOptions {
    int extra_inputs = 0;  ///< As in Vocabulary.
    double embedding_scale = 1;
    Norm::Gain gain = Norm::Gain::AsIs;
    PredictorPlace predictor = PredictorPlace::None;
};

using TraceBlock = std::function<Value(const Weights& block, int layer, Value x)>;

/// The embedding, `trace_block` for each layer, an RMS norm and the head.
Value decoder_stack(Graph& graph, const Config& config, const Weights& root, const TraceBlock& trace_block,
                    const StackOptions& options = {});

}  // namespace quern::models
