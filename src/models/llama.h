// Llama, and the parts of it that other families are built from.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "layers/attention.h"

namespace quern::models {

constexpr Name kAttentionNorm{"attn_norm", "input_layernorm"};
constexpr Name kFeedForwardNorm{"ffn_norm", "post_attention_layernorm"};
constexpr Name kFinalNorm{"output_norm", "norm"};
constexpr Name kPredictionLayers{"nextn_predict_layers", ""};

/// Where a family's folders have the layer that predicts a further token. GGUF has it after the others.
enum class PredictorPlace { None, AfterLayers, Apart };

/// Where Llama's near relatives depart from it.
struct LlamaVariant {
    AttentionShape shape;
    SelfAttention::Options attention;
    Rope::Options rope;
    std::vector<int> windows;  ///< One for each layer; 0 for none.
    std::set<int> layers_without_rope;
    Name feed_forward_norm = kFeedForwardNorm;
    PredictorPlace predictor = PredictorPlace::None;
    /// If set, it takes the place of the dense layer after that norm.
    std::function<Value(const Weights& block, int layer, Value x)> feed_forward;
};

/// Llama itself, with one window for all layers.
LlamaVariant read_llama(const Config& config, int window = 0);

/// Without those that only predict further tokens.
int main_layers(const Config& config);

/// With the model's epsilon, over whole rows.
Value rms_norm(const Config& config, const Weights& weights, Value x, Norm::Gain gain = Norm::Gain::AsIs);

/// The two halves of a block: attention reads `attention_input`, and `feed_forward_branch` is added after it.
Value attention_input(const Config& config, const Weights& block, Value x);
Value feed_forward_branch(const Config& config, const Weights& block, Value x);
/// That without its norm.
Value dense_feed_forward(const Config& config, const Weights& block, Value x);

Value llama_block(const Config& config, const Weights& block, const LlamaVariant& variant, int layer, const Rope& rope,
                  Value x);

using TraceBlock = std::function<Value(const Weights& block, int layer, Value x)>;

/// Where the text model lies in a folder, which may also hold towers.
constexpr Name kTextModel{"", "model.language_model|language_model.model|model|"};

struct StackOptions {
    int extra_inputs = 0;  ///< As in Vocabulary.
    double embedding_scale = 1;
    Norm::Gain gain = Norm::Gain::AsIs;
    PredictorPlace predictor = PredictorPlace::None;
};

/// The embedding, `trace_block` for each layer, a norm and the head.
Value llama_stack(Graph& graph, const Config& config, const Weights& root, const TraceBlock& trace_block,
                  const StackOptions& options = {});

/// Llama's whole forward pass.
Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant);

}  // namespace quern::models
