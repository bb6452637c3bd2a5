#pragma once

#include <functional>
#include <optional>

#include "layers/linear.h"
#include "layers/norm.h"
#include "layers/rope.h"

namespace quern {

struct AttentionShape {
    /// The head size is the width divided among the heads, unless the settings or `default_head_size` give one.
    static AttentionShape read(const Config& config, std::optional<int> default_head_size = {});

    int width = 0;
    int heads = 0;
    int kv_heads = 0;
    int head_size = 0;

    CacheSpec cache(int window = 0) const { return {kv_heads, head_size, window}; }
    /// The usual 1 / sqrt(head_size).
    float scale() const;
};

/// Declares that GGUF reorders a projection's rows, so that features j and j + head_size / 2 of a head are adjacent.
Weights paired_in_gguf(const Weights& projection, int heads, int head_size);

/// Grouped-query causal attention with rotary positions.
class SelfAttention {
public:
    struct Options {
        Linear::Bias qkv_bias = Linear::Bias::IfImplied;
        Linear::Bias output_bias = Linear::Bias::IfImplied;
        /// If set, each head of Q and K is RMS-normalised with this epsilon before it is rotated.
        std::optional<float> head_norm_epsilon;
        bool is_paired_in_gguf = false;  ///< Q and K are.
        bool normalizes_values = false;  ///< Each head of V too, without a gain.
        std::optional<float> scale;      ///< In place of the usual one.
        /// An earlier layer's keys and values, to use in place of this layer's own.
        std::optional<Cache> shared;
    };

    SelfAttention(Graph& graph, const Weights& block, AttentionShape shape, int window, const Options& options);

    /// With no `rope`, only the causal mask tells positions apart.
    Value operator()(Value x, const Rope* rope) const;

    Cache cache() const { return cache_; }

private:
    /// A projection into heads, each of which may be normalised.
    struct Heads {
        Value operator()(Value x) const { return norm ? (*norm)(projection(x)) : projection(x); }

        Linear projection;
        std::optional<Norm> norm{};
    };

    Heads query_;
    std::optional<Heads> key_;
    std::optional<Heads> value_;
    Linear output_;
    Cache cache_;
    float scale_;
};

/// Each layer's window (0 for none), from `layer_types`. Without that list, `slides_by_default(layer)` decides.
std::vector<int> read_layer_windows(const Config& config, int window,
                                    const std::function<bool(int)>& slides_by_default);

}  // namespace quern
