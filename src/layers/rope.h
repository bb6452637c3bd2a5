#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

using RopePairing = op::Rotate::Pairing;

/// Rotary position embedding, plain or stretched by linear, Llama 3, YaRN or LongRoPE scaling. Layers share one.
class Rope {
public:
    /// Some families have separate settings for their global layers and for those with a window.
    enum class Layers { All, Global, Sliding };

    struct Options {
        RopePairing pairing = RopePairing::Halves;
        double default_base = 10000;  ///< For settings that give none.
        Layers layers = Layers::All;
        /// Set by a family that can turn just the front of each head: the share to turn if a folder gives none.
        std::optional<double> default_share{};
        double default_factor = 1;     ///< Of linear scaling, for a GGUF file that gives none.
        bool gguf_rounds_yarn = true;  ///< Whether a GGUF file means the ends of YaRN's ramp to be whole pairs.
        /// For the part of a latent-attention head that is turned. YaRN may then sharpen the whole score instead.
        bool is_for_latent = false;
    };

    Rope(Graph& graph, const Config& config, const Weights& root, int head_size, const Options& options);
    /// In `graph`, the same as turns the keys of one of another graph's caches. Empty if nothing does.
    static std::optional<Rope> of_keys(Graph& graph, const Graph& other, Cache cache);

    /// Turns each head of `x` by its token's position.
    Value operator()(Value x) const { return rotate(x, angles_, rotation_); }
    /// The same angles, at the front of heads of another size.
    Value operator()(Value x, int head_size) const {
        return rotate(x, angles_, {head_size, rotation_.pairs, rotation_.pairing});
    }

    /// What latent attention must multiply its scores by.
    static double latent_sharpening(const Config& config);
    /// The positions that the model was trained for before it was stretched.
    static int original_context(const Config& config);

private:
    Rope(Value angles, op::Rotate rotation) : angles_(angles), rotation_(rotation) {}

    Value angles_;
    op::Rotate rotation_;
};

}  // namespace quern
