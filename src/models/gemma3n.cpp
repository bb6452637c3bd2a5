// The text model of Gemma 3n. A token is several streams side by side, of which each layer computes one and estimates
// the others (AltUp). Each layer also has an input of its own, and the last layers have no keys or values of their own.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "layers/embedding.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/gemma.h"

namespace quern::models {

namespace {

/// How many standard deviations above its mean a normal distribution has this quantile.
double normal_quantile(double share) {
    double low = -10;
    double high = 10;
    while (high - low > 1e-12) {
        const double middle = (low + high) / 2;
        (std::erfc(-middle / std::numbers::sqrt2) / 2 < share ? low : high) = middle;
    }
    return low;
}

/// For each layer, the standard deviations by which a gate must exceed the mean. Minus infinity where any will do.
std::vector<double> read_cutoffs(const Config& config) {
    constexpr Name kCutoffs{"activation_sparsity_scale", ""};
    if (auto cutoffs = config.per_layer<double>(kCutoffs)) return *cutoffs;
    constexpr int kUsualLayers = 10;
    std::vector<double> usual(config.layers());
    if (config.layers() > kUsualLayers) std::fill_n(usual.begin(), kUsualLayers, 0.95);
    constexpr Name kShares{"", "activation_sparsity_pattern"};
    std::vector<double> cutoffs = config.per_layer<double>(kShares).value_or(usual);
    for (double& share : cutoffs) {
        if (share < 0 || share >= 1)
            config.refuse(kShares, fmt::format("has {}, which is not from 0 to below 1; correct the file", share));
        share = share > 0 ? normal_quantile(share) : -HUGE_VAL;
    }
    config.in_gguf(kCutoffs.gguf, cutoffs);
    return cutoffs;
}

struct Settings {
    explicit Settings(const Config& config)
        : shape(AttentionShape::read(config, config.size({"head_dim", ""}, 256))),
          epsilon(read_rms_epsilon(config)),
          activation(read_gemma_activation(config)),
          streams(config.size({"altup.num_inputs", "altup_num_inputs"}, 4, 64)),
          active(config.count({"altup.active_idx", "altup_active_idx"}, 0, streams - 1)),
          input_width(config.size(kInputWidth, 256)),
          first_shared(config.layers() -
                       config.count(kSharedLayers, config.by_format(std::max(config.layers() - 20, 0), 15))),
          hidden(config.layer_sizes(keys::kHidden)),
          windows(read_listed_windows(config, 5)),
          cutoffs(read_cutoffs(config)) {
        config.product(keys::kWidth, shape.width, streams);
        if (first_shared <= 0) first_shared = config.layers();  // as transformers reads it
    }

    AttentionShape shape;
    float epsilon;
    Function activation;
    int streams;
    int active;
    int input_width;
    int first_shared;
    std::vector<int> hidden;
    std::vector<int> windows;
    std::vector<double> cutoffs;
};

/// One layer's weights, and its parts in the order they run.
class Block {
public:
    Block(const Config& config, const Settings& settings, Weights weights, int layer)
        : config_(config),
          settings_(settings),
          weights_(std::move(weights)),
          layer_(layer),
          width_(settings.shape.width),
          router_norm_(Norm::rms(weights_.at({"altup_router_norm", "altup.router_norm"}), width_, settings_.epsilon)),
          router_(weights_.at({"altup_router", "altup.modality_router"}), width_, settings_.streams) {}

    Value operator()(Value streams, Value own_input, const SelfAttention& attention, const Rope& rope) const {
        const Value predicted = predict(streams);
        const Value x = active(predicted);
        const Value input = norm(kAttentionNorm, x);
        const Value attended = x + norm(kAfterAttention, attention(input, &rope));
        const Value both = (attended + laurel(input)) * (1 / std::numbers::sqrt2);
        const Value computed = both + feed_forward(both);
        return add_own_input(correct(predicted, computed), own_input);
    }

private:
    Value linear(Name name, Value x, int outputs) const { return Linear(weights_.at(name), x.width(), outputs)(x); }
    Value norm(Name name, Value x) const { return Norm::rms(weights_.at(name), width_, settings_.epsilon)(x); }
    Value active(Value streams) const { return slice(streams, settings_.active * width_, width_); }
    Value modalities(Value x) const { return tanh(router_(router_norm_(x)) * (1.0 / width_)); }

    /// Estimates each stream after the layer as a mix of them all.
    Value predict(Value streams) const {
        const Value matrix = linear({"altup_predict_coef", "altup.prediction_coefs"}, modalities(active(streams)),
                                    settings_.streams * settings_.streams);
        return streams + mix(matrix, streams, width_);
    }

    /// A second, low-rank path around attention (LAuReL).
    Value laurel(Value x) const {
        constexpr Name kLeft{"laurel_l", "laurel.linear_left"};
        const int rank = config_.size({"", "laurel_rank"}, weights_.at(kLeft).rows("weight").value_or(64));
        return x + norm({"laurel_post_norm", "laurel.post_laurel_norm"},
                        linear({"laurel_r", "laurel.linear_right"}, linear(kLeft, x, rank), width_));
    }

    Value feed_forward(Value x) const {
        x = norm(kBeforeFeedForward, x);
        const Value gate = linear({"ffn_gate", "mlp.gate_proj"}, x, settings_.hidden[layer_]);
        const Value up = linear({"ffn_up", "mlp.up_proj"}, x, settings_.hidden[layer_]);
        return norm(kAfterFeedForward, linear({"ffn_down", "mlp.down_proj"}, gated(gate, up), width_));
    }

    /// A sparse layer keeps only the gates that are `cutoff` standard deviations above their mean.
    Value gated(Value gate, Value up) const {
        const double cutoff = settings_.cutoffs[layer_];
        if (!std::isfinite(cutoff)) return activate(settings_.activation, gate) * up;
        const Value centred = gate - mean(gate);
        return times_sparse(up, activate(settings_.activation, relu(centred + sqrt(mean(square(centred))) * -cutoff)));
    }

    /// Moves every stream by some multiple of what the layer did to the active one.
    Value correct(Value predicted, Value computed) const {
        const Value multiples =
            linear({"altup_correct_coef", "altup.correction_coefs"}, modalities(computed), settings_.streams) + 1.0;
        return predicted + mix(multiples, computed - active(predicted), width_);
    }

    /// Adds the layer's own input, gated by the active stream, to every stream but the first.
    Value add_own_input(Value streams, Value own_input) const {
        const Constant scale = make_constant(
            weights_.vector({"altup_correct_scale.weight|altup_correct_scale", "altup.correct_output_scale"}, width_));
        const Value x = config_.get({"altup.correct_scale", "altup_correct_scale"}, true) ? active(streams) * scale
                                                                                          : active(streams);
        const Value gate =
            activate(settings_.activation, linear({"inp_gate", "per_layer_input_gate"}, x, settings_.input_width));
        const Value added = norm({"post_norm", "post_per_layer_input_norm"},
                                 linear({"proj", "per_layer_projection"}, gate * own_input, width_));
        std::vector<Value> parts{slice(streams, 0, width_)};
        for (int stream = 1; stream < settings_.streams; ++stream)
            parts.push_back(slice(streams, stream * width_, width_) + added);
        return join(parts);
    }

    const Config& config_;
    const Settings& settings_;
    Weights weights_;
    int layer_;
    int width_;
    Norm router_norm_;
    Linear router_;
};

/// The first stream as it is, and each other one projected and brought to the first one's size.
std::vector<Value> project_streams(const Weights& model, Name name, std::vector<Value> streams) {
    const int width = streams[0].width();
    const int others = static_cast<int>(streams.size()) - 1;
    const Value size = sqrt(mean(square(streams[0])));
    for (int stream = 1; const Tensor& matrix : model.matrices(name, others, width, width)) {
        const Value projected = Linear(matrix)(streams[stream]);
        streams[stream++] = projected * size / sqrt(max(mean(square(projected)), 1e-5));
    }
    return streams;
}

Value trace_layers(Graph& graph, const Config& config, const Settings& s, const Weights& model, Value streams,
                   Value inputs) {
    const Rope global_rope(graph, config, model, s.shape.head_size,
                           {.default_base = 1e6, .layers = Rope::Layers::Global});
    const Rope sliding_rope(graph, config, model, s.shape.head_size, {.layers = Rope::Layers::Sliding});
    const SelfAttention::Options options = read_normed_attention(config);

    SharedCaches caches(config, s.first_shared);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Weights weights = model.at({"blk", "layers"}).at(layer);
        const int window = s.windows[layer];
        const SelfAttention attention = caches.attention(graph, weights, layer, s.shape, window, options);
        streams = Block(config, s, weights, layer)(streams, slice(inputs, layer * s.input_width, s.input_width),
                                                   attention, window > 0 ? sliding_rope : global_rope);
        end_layer(streams);
    }
    return streams;
}

}  // namespace

Value gemma3n(Graph& graph, const Config& config, const Weights& root) {
    for (const Name part : {Name{"v", "model.vision_tower"}, Name{"a", "model.audio_tower"},
                            Name{"mm", "model.embed_vision"}, Name{"mm", "model.embed_audio"}})
        root.at(part).ignore_all();
    const Settings s(config);
    const int width = s.shape.width;
    const Weights model = root.at({"", "model.language_model|model"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "embed_tokens"}), root.at({"output", "lm_head"}),
                                width);

    const Value embedded = vocabulary.embed(graph, std::sqrt(width));
    const Value inputs = layer_inputs(config, model, embedded, s.input_width, vocabulary.inputs());
    std::vector<Value> streams =
        project_streams(model, {"altup_proj.weight", "altup_projections.#.weight"}, std::vector(s.streams, embedded));
    const Value last = trace_layers(graph, config, s, model, join(streams), inputs);
    for (int stream = 0; stream < s.streams; ++stream) streams[stream] = slice(last, stream * width, width);
    streams = project_streams(model, {"altup_unembd_proj.weight", "altup_unembed_projections.#.weight"}, streams);

    Value total = streams[0];
    for (int stream = 1; stream < s.streams; ++stream) total = total + streams[stream];
    const Norm output_norm = Norm::rms(model.at({"output_norm", "norm"}), width, s.epsilon);
    const Value logits = vocabulary.logits(output_norm(total / s.streams));

    return capped(logits, read_cap(config, kFinalCap, 30));
}

Senses gemma3n_senses(const Config& /*config*/, const Weights& /*root*/) {
    return {.why_no_images = "quern lacks Gemma 3n's vision tower (MobileNet-V5); use Llama 3.2 Vision for images",
            .why_no_audio = "quern lacks Gemma 3n's audio encoder (a conformer); give it a transcript"};
}

}  // namespace quern::models
