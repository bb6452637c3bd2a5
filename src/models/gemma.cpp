#include "models/gemma.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"

namespace quern::models {

namespace {

/// A folder's may have rows for only the first tokens. The others take row 0, which GGUF stores for each of them.
Tensor layer_input_table(const Config& config, const Weights& model, int width, int vocabulary) {
    const Weights weights = model.at({"per_layer_token_embd", "embed_tokens_per_layer"});
    const int stored = weights.rows("weight").value_or(262144);
    const int tokens = config.by_format(stored, config.size({"", "vocab_size_per_layer_input"}, stored));
    Tensor table = weights.matrix("weight", tokens, width);
    if (tokens < vocabulary) {
        std::vector<int> rows(vocabulary);
        std::iota(rows.begin(), rows.begin() + tokens, 0);
        weights.in_gguf("weight", reordered(table, std::move(rows)));
    }
    return table;
}

}  // namespace

Function read_gemma_activation(const Config& config) {
    return read_activation(config, {"", "hidden_activation"}, Function::GeluTanh);
}

double read_cap(const Config& config, Name name, double fallback) {
    if (config.is_null(name) || config.find<double>(name).value_or(fallback) == 0) return 0;
    return config.positive(name, fallback);
}

Value capped(Value x, double cap) { return cap > 0 ? tanh(x / cap) * cap : x; }

Value with_layer_scale(const Config& config, const Weights& block, Value x) {
    constexpr Name kScale{"layer_output_scale.weight", "layer_scalar"};
    return config.is_folder() || block.has(kScale) ? x * block.vector(kScale, 1).front() : x;
}

SelfAttention::Options read_normed_attention(const Config& config) {
    SelfAttention::Options options;
    options.qkv_bias = options.output_bias = read_attention_bias(config);
    options.head_norm_epsilon = read_rms_epsilon(config);
    options.normalizes_values = true;
    options.scale = 1;
    return options;
}

std::vector<int> read_listed_windows(const Config& config, int default_period) {
    constexpr Name kPattern{"attention.sliding_window_pattern", ""};
    const bool is_list = config.get(kPattern, std::vector<int64_t>{}).size() > 1;
    const auto slides = is_list ? config.per_layer<int64_t>(kPattern) : std::nullopt;
    const int period = is_list ? 1 : config.size(kPattern, default_period);
    std::vector<int> windows = read_layer_windows(config, config.size(keys::kWindow, 512), [&](int layer) {
        return slides ? (*slides)[layer] != 0 : (layer + 1) % period != 0;
    });
    std::vector<int64_t> pattern(windows.size());
    std::ranges::transform(windows, pattern.begin(), [](int window) { return window > 0; });
    config.in_gguf(kPattern.gguf, pattern);
    return windows;
}

Value layer_inputs(const Config& config, const Weights& model, Value embedded, int input_width, int vocabulary) {
    const int width = config.product(kInputWidth, input_width, config.layers());
    const Matrix table = make_matrix(layer_input_table(config, model, width, vocabulary));
    const Linear projection(model.at({"per_layer_model_proj", "per_layer_model_projection"}), embedded.width(), width);
    const Norm norm = Norm::rms(model.at({"per_layer_proj_norm", "per_layer_projection_norm"}), input_width,
                                read_rms_epsilon(config));

    const Value projected = norm(projection(embedded) * (1 / std::sqrt(embedded.width())));
    const Value rows = lookup(*embedded.graph, {.table = table, .first_row_for_rest = true});
    return (rows * std::sqrt(input_width) + projected) * (1 / std::numbers::sqrt2);
}

SelfAttention SharedCaches::attention(Graph& graph, const Weights& block, int layer, const AttentionShape& shape,
                                      int window, SelfAttention::Options options) {
    if (layer >= first_shared_) {
        if (!latest_.contains(window)) {
            config_.refuse(kSharedLayers, fmt::format("leaves layer {} no earlier layer of its kind to share with; "
                                                      "correct the file or fetch it again",
                                                      layer));
        }
        options.shared = latest_[window];
    }
    SelfAttention attention(graph, block, shape, window, options);
    latest_[window] = attention.cache();
    return attention;
}

}  // namespace quern::models
