#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

using RopePairing = op::Rotate::Pairing;

/// Rotary position embedding, plain or stretched by linear, Llama 3 or YaRN scaling. Layers share one.
class Rope {
public:
    /// Some families have separate settings for their global layers and for those with a window.
    enum class Layers { All, Global, Sliding };

    struct Options {
        RopePairing pairing = RopePairing::Halves;
        double default_base = 10000;  ///< For settings that give none.
        Layers layers = Layers::All;
    };

    Rope(Graph& graph, const Config& config, const Weights& root, int head_size, const Options& options);

    /// Turns each head of `x` by its token's position.
    Value operator()(Value x) const { return rotate(x, angles_, rotation_); }

private:
    Value angles_;
    op::Rotate rotation_;
};

}  // namespace quern
