// What RWKV-6 and RWKV-7 share. A block is a time mix, which stands in for attention, and then a channel mix.
#pragma once

#include <functional>

#include "checkpoint/config.h"
#include "layers/linear.h"

namespace quern::models {

/// The size of a head, which the width must divide into.
int read_rwkv_head_size(const Config& config, std::optional<int> fallback = {});

/// The tensor in which GGUF keeps how far each of the time mix's inputs moves towards the previous token.
constexpr const char* kStackedShares = "time_mix_lerp_fused.weight";
void stack_shares_in_gguf(const Weights& weights, const std::vector<float>& shares, int width);

/// A LayerNorm of each head, then a gain and a bias as wide as the row.
Value group_norm(const Config& config, const Weights& weights, Value x, int head_size);

/// value(relu(key(x'))^2), where x' is x moved some way along `towards_previous`. Configs may leave the
/// hidden size to the family's usual one.
Value channel_mix(const Config& config, const Weights& block, Value x, Value towards_previous, int usual_hidden);

/// The folder's part of a block that holds the channel mix.
inline Weights channel_weights(const Weights& block) { return block.at({"", "ffn|feed_forward"}); }

/// Both receive their input normalised, and their result is added to the stream.
using TraceMix = std::function<Value(const Weights& block, int layer, Value x)>;

/// The whole forward pass. After every `halving_period` layers, unless that is 0, the stream is halved.
Value rwkv_stack(Graph& graph, const Config& config, const Weights& root, const TraceMix& time, const TraceMix& channel,
                 int halving_period = 0);

/// Qwen2's forward pass, with a time mix in the place of attention.
Value qwen2_stack(Graph& graph, const Config& config, const Weights& root, const TraceMix& time);

}  // namespace quern::models
