#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "base/digest.h"
#include "models/model.h"

namespace quern {

/// One use of a matrix. A tied embedding has two, and an adapter for one leaves the other alone.
struct MatrixUse {
    static MatrixUse of(const Tensor& matrix, bool is_lookup) { return {matrix.name, matrix.part, is_lookup}; }
    bool operator<(const MatrixUse& other) const {
        return std::tie(name, part, is_lookup) < std::tie(other.name, other.part, other.is_lookup);
    }

    std::string name;
    int part = 0;
    bool is_lookup = false;
};

/// Adds scale * up(down(x)) to a product. For a lookup, `down` is a table too.
struct LowRankUpdate {
    Tensor down;
    Tensor up;
    float scale = 1;
};

/// A change to a model, which each sequence can have at a strength of its own.
struct Adapter {
    Digest digest() const;

    std::map<MatrixUse, LowRankUpdate> updates;
    std::map<int, std::vector<float>> directions;  ///< Added to the stream after a layer.
};

/// The shape of every matrix that an update could apply to.
std::map<MatrixUse, Shape> matrix_uses(const Graph& graph);

/// Traces the adapter into the model's graph. A sequence that names no strengths gets this one.
void add_adapter(Model& model, const Adapter& adapter, float strength);

}  // namespace quern
