#pragma once

#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

/// A mixture of gated feed-forward experts, of which each token uses a few.
class Mixture {
public:
    struct Shape {
        int width = 0;
        int hidden = 0;
        int experts = 0;
        op::Route routing;
    };
    /// Leaves of the block. Those of the experts are as `Weights::matrices` takes them.
    struct Names {
        Name router;
        Name gate;
        Name up;
        Name down;
        std::string_view joined_gate_up{};  ///< A folder's other way to store those two, if the family has one.
    };
    static constexpr int kMostExperts = 4096;

    Mixture(const Weights& block, const Names& names, const Shape& shape, Function activation);

    /// Each expert's weight. Most families route on the experts' own input, but not all.
    Value choose(Value x) const;
    Value operator()(Value x, Value weights) const { return experts(x, weights, experts_); }

private:
    Matrix router_;
    op::Route routing_;
    op::Experts experts_;
};

}  // namespace quern
