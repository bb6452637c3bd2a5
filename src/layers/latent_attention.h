#pragma once

#include "layers/attention.h"

namespace quern {

struct LatentShape {
    static LatentShape read(const Config& config);

    int width = 0;
    int heads = 0;
    int query_rank = 0;  ///< 0 if the queries come straight from the input.
    int latent = 0;
    // A head of Q or K is plain features, and then turned ones. All heads share the turned part of a key.
    int plain = 0;
    int turned = 0;
    int value = 0;
};

/// Multi-head latent attention. Each head's key and value are projections of one short vector, and only that is cached:
/// a query is taken back through the keys' projection, and the values' is applied after the weighted sum.
class LatentAttention {
public:
    LatentAttention(const Config& config, const Weights& block, const LatentShape& shape);

    /// What the queries are projected from.
    Value query_input(Value x) const;
    /// `positions` limits what a token reads, and `sharpness` multiplies its queries.
    Value operator()(Value x, Value query_input, const Rope& rope, std::optional<Value> positions = {},
                     std::optional<Value> sharpness = {}) const;

private:
    void read_head_matrices(const Weights& block);

    LatentShape shape_;
    Linear::Bias bias_;
    std::optional<Linear> query_down_;
    std::optional<Norm> query_norm_;
    Linear query_;
    Linear key_value_down_;
    Norm latent_norm_;
    op::HeadLinear query_to_latent_;
    op::HeadLinear latent_to_value_;
    Linear output_;
    float scale_;
};

}  // namespace quern
