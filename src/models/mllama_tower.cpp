// The vision tower of Llama 3.2 Vision: a ViT over all of an image's tiles at once. Local layers come first, and then
// global ones whose branches are gated. The result also holds the inputs of some local layers, for their finer detail.
#include "models/mllama_tower.h"

#include <cmath>

#include "base/error.h"
#include "layers/attention.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/mllama_patches.h"

namespace quern::models {

namespace {

constexpr Name kTower{"v", "vision_model|model.vision_model"};
constexpr Name kProjector{"mm.0", "multi_modal_projector|model.multi_modal_projector"};

AttentionShape read_shape(const Config& config) {
    constexpr Name kHeads{keys::kHeads.gguf, "attention_heads|num_attention_heads"};
    const int width = config.size(keys::kWidth);
    const int heads = config.size(kHeads);
    if (width % heads != 0) config.refuse(kHeads, "does not divide the width; correct the file or fetch it again");
    return {width, heads, heads, width / heads};
}

class Tower {
public:
    Tower(Graph& graph, const Config& config, const Weights& root)
        : graph_(graph),
          config_(config),
          weights_(root.at(kTower)),
          geometry_(config),
          shape_(read_shape(config)),
          cache_(declare_cache(graph, {shape_.heads, shape_.head_size, 0, CacheSpec::Of::Tower})) {}

    /// The last layer's features, then those that entered some of the first layers.
    Value features() const {
        std::vector<Value> layer_inputs{embed()};
        const Weights local = weights_.at({"blk", "transformer.layers"});
        for (int layer = 0; layer < config_.layers(); ++layer)
            layer_inputs.push_back(block(local.at(layer), layer_inputs.back(), /*gated=*/false));

        Value x = outer_norm({"post_ln", "layernorm_post"}, layer_inputs.back());
        x = x + tile_embedding({"post_tile_position_embd", "post_tile_positional_embedding"}, Tile);
        const Weights global = weights_.at({"global.blk", "global_transformer.layers"});
        const int global_layers = config_.size({"global.block_count", "num_global_layers"}, {}, Config::kMostLayers);
        for (int layer = 0; layer < global_layers; ++layer) x = block(global.at(layer), x, /*gated=*/true);

        constexpr Name kTaps = "intermediate_layers_indices";
        std::vector<Value> taps;
        for (const int64_t layer : config_.get<std::vector<int64_t>>(kTaps)) {
            if (layer < 0 || layer >= config_.layers())
                config_.refuse(kTaps, fmt::format("names a layer {}, which is not there; correct the file", layer));
            taps.push_back(real_patches(layer_inputs[layer]));
        }
        config_.product(kTaps, static_cast<int>(taps.size()) + 1, shape_.width);
        return taps.empty() ? real_patches(x) : join({real_patches(x), interleave(taps, 1)});
    }

private:
    using enum PatchLabel;

    /// A folder's gate g stands for tanh(g), or for 1 - tanh(g). GGUF stores that result.
    double gate(const Weights& weights, Name leaf, bool is_complement = false) const {
        const float stored = weights.vector(leaf, 1)[0];
        const float opening = is_complement ? 1 - std::tanh(stored) : std::tanh(stored);
        weights.in_gguf(leaf.gguf, Tensor::of_floats({1}, {&opening, 1}));
        return config_.by_format(stored, opening);
    }

    Value rows_for(PatchLabel label, Tensor table) const {
        return lookup(graph_, {make_matrix(std::move(table)), op::Lookup::By::Label, static_cast<int>(label)});
    }

    Value tile_embedding(Name name, PatchLabel label) const {
        const Weights weights = weights_.at(name);
        const Shape shape{geometry_.grids(), int64_t{geometry_.tiles} * shape_.width};
        return rows_for(label, weights.as_matrix({"weight", "embedding.weight"}, shape, shape_.width)) *
               gate(weights, "gate");
    }

    Value position_embedding() const {
        const Weights own = weights_.at({"position_embd", "gated_positional_embedding"});
        const Weights in_grid = weights_.at({"tile_position_embd", "gated_positional_embedding"});
        const Shape grid_shape{geometry_.grids(), int64_t{geometry_.tiles} * geometry_.places * shape_.width};
        const Value place = rows_for(Place, own.matrix({"weight", "embedding"}, geometry_.places, shape_.width));
        const Value place_in_grid =
            rows_for(PlaceInGrid, in_grid.as_matrix({"weight", "tile_embedding.weight"}, grid_shape, shape_.width));
        return place * gate(own, "gate", /*is_complement=*/true) + place_in_grid * gate(in_grid, "gate");
    }

    Value embed() const {
        const Shape filters{shape_.width, TileGeometry::kChannels, geometry_.patch_size, geometry_.patch_size};
        const Linear convolution(
            weights_.as_matrix({"patch_embd.weight", "patch_embedding.weight"}, filters, geometry_.pixels()));
        Value x = convolution(patch_pixels(graph_, geometry_.pixels()));
        x = x + tile_embedding({"pre_tile_position_embd", "pre_tile_positional_embedding"}, TileIfPatch);
        x = x + rows_for(Class, weights_.matrix({"class_embd|class_embd.weight", "class_embedding"}, 1, shape_.width));
        x = outer_norm({"pre_ln", "layernorm_pre"}, x + position_embedding());
        return x * rows_for(UnlessPadding, Tensor::of_floats({1, shape_.width}, std::vector(shape_.width, 1.0F)));
    }

    /// These two take no epsilon from the settings.
    Value outer_norm(Name name, Value x) const { return Norm::layer(weights_.at(name), shape_.width, 1e-5F)(x); }

    Value block(const Weights& weights, Value x, bool gated) const {
        const auto norm = [&](Name name, Value input) {
            const float epsilon = read_layer_epsilon(config_);
            return Norm::layer(weights.at(name), shape_.width, epsilon)(input);
        };
        const auto scaled = [&](Name name, Value branch) { return gated ? branch * gate(weights, name) : branch; };
        x = x + scaled({"attn_gate", "gate_attn"}, attention(weights, norm({"attn_norm|ln1", "input_layernorm"}, x)));
        return x + scaled({"ffn_gate", "gate_ffn"},
                          feed_forward(weights, norm({"ffn_norm|ln2", "post_attention_layernorm"}, x)));
    }

    Value attention(const Weights& block, Value x) const {
        const auto linear = [&](const Weights& weights) { return Linear(weights, shape_.width, shape_.width); };
        // Ollama's converter treats these as if they were rotated.
        const auto paired = [&](Name name) { return paired_in_gguf(block.at(name), shape_.heads, shape_.head_size); };
        const Value q = linear(paired({"attn_q", "self_attn.q_proj"}))(x);
        const Value k = linear(paired({"attn_k", "self_attn.k_proj"}))(x);
        store(cache_, k, linear(block.at({"attn_v", "self_attn.v_proj"}))(x));
        return linear(block.at({"attn_output|attn_out", "self_attn.o_proj"}))(attend(q, cache_, shape_.scale()));
    }

    Value feed_forward(const Weights& block, Value x) const {
        // The older GGUF layout has the two names the wrong way round.
        const bool is_old = block.has("ln1.weight");
        const int hidden = config_.size(keys::kHidden);
        const Linear up(block.at({is_old ? "ffn_down" : "ffn_up", "mlp.fc1"}), shape_.width, hidden,
                        Linear::Bias::Required);
        const Linear down(block.at({is_old ? "ffn_up" : "ffn_down", "mlp.fc2"}), hidden, shape_.width,
                          Linear::Bias::Required);
        return down(activate(read_hidden_activation(config_, Function::GeluErf), up(x)));
    }

    Graph& graph_;
    Config config_;
    Weights weights_;
    TileGeometry geometry_;
    AttentionShape shape_;
    Cache cache_;  // each layer overwrites the one before
};

}  // namespace

bool has_mllama_tower(const Config& config, const Weights& root) {
    return config.section(kVisionSection).has(keys::kWidth) && !root.at(kTower).is_empty();
}

void ignore_absent_mllama_tower(const Weights& root) {
    for (const Name part : {kTower, kProjector}) {
        if (root.at(part).is_empty()) root.at(part).ignore_all();
    }
}

Value mllama_tower(Graph& graph, const Config& config, const Weights& root, int text_width) {
    const Value features = Tower(graph, config.section(kVisionSection), root).features();
    return Linear(root.at(kProjector), features.width(), text_width, Linear::Bias::Required)(features);
}

}  // namespace quern::models
