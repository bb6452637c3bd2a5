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

    CacheSpec cache(int window = 0, bool is_chunked = false) const {
        return {.heads = kv_heads, .head_size = head_size, .window = window, .is_chunked = is_chunked && window > 0};
    }
    int projected_width() const { return (heads + 2 * kv_heads) * head_size; }
    /// The usual 1 / sqrt(head_size).
    float scale() const;
};

/// What a folder's `attention_bias` promises. GGUF has no such key, and lets its tensors imply it.
Linear::Bias read_attention_bias(const Config& config, bool usual_in_folder = false);

/// Declares that GGUF reorders a projection's rows, so that features j and j + head_size / 2 of a head are adjacent.
Weights paired_in_gguf(const Weights& projection, int heads, int head_size);

struct QueryKeyValue {
    /// From one projection that gives all the queries, then the keys, then the values.
    static QueryKeyValue split(Value all, const AttentionShape& shape);

    /// From three projections, each with a bias. GGUF may hold them as one.
    static QueryKeyValue project(const Weights& block, const std::array<Name, 3>& names, const AttentionShape& shape,
                                 Value x);

    /// Turns the queries and the keys.
    QueryKeyValue turned(const Rope& rope) const { return {rope(query), rope(key), value}; }
    /// Through a cache of their own.
    Value attend(const CacheSpec& spec, op::Attend scoring) const;

    Value query;
    Value key;
    Value value;
};

/// Grouped-query causal attention with rotary positions.
class SelfAttention {
public:
    struct Options {
        Linear::Bias qkv_bias = Linear::Bias::IfImplied;
        Linear::Bias output_bias = Linear::Bias::IfImplied;
        /// If set, each head of Q and K is RMS-normalised with this epsilon before it is rotated.
        std::optional<float> head_norm_epsilon;
        enum class Norms { EachHead, EachHeadWithoutGain, WholeProjection } norms = Norms::EachHead;
        Norm::Gain gain = Norm::Gain::AsIs;
        bool is_paired_in_gguf = false;  ///< Q and K are.
        bool normalizes_values = false;  ///< Each head of V too, without a gain.
        std::optional<float> scale;      ///< In place of the usual one.
        float cap = 0;                   ///< As in op::Attend.
        Constant sinks;                  ///< Likewise.
        std::optional<Value> sharpness;  ///< One number for each token, which multiplies its queries.
        bool is_chunked = false;         ///< As in CacheSpec.
        bool is_gated = false;           ///< Each head of Q is followed by a gate for its result, before a sigmoid.
        bool keys_are_values = false;    ///< Before the norms.
        /// An earlier layer's keys and values, to use in place of this layer's own.
        std::optional<Cache> shared;
    };

    SelfAttention(Graph& graph, const Weights& block, AttentionShape shape, int window, const Options& options);

    /// With no `rope`, only the causal mask tells positions apart.
    Value operator()(Value x, const Rope* rope) const;

    Cache cache() const { return cache_; }

private:
    QueryKeyValue project(Value x) const;

    bool is_joined_;  // if so, `query_` gives the keys and values too
    Linear query_;
    std::optional<Linear> key_;
    std::optional<Linear> value_;
    std::optional<Norm> query_norm_;
    std::optional<Norm> key_norm_;
    std::optional<Norm> value_norm_;
    Linear output_;
    Cache cache_;
    AttentionShape shape_;
    Options options_;
};

/// Each layer's window (0 for none), from `layer_types`. Without that list, `slides_by_default(layer)` decides.
std::vector<int> read_layer_windows(const Config& config, int window,
                                    const std::function<bool(int)>& slides_by_default);

}  // namespace quern
