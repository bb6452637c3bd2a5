#pragma once

#include "base/digest.h"
#include "engine/fit.h"

namespace quern {

namespace mpi {
class Cluster;
}

/// A model on the ranks of a cluster. The room for its state is settled at load, by the rank that has the least.
struct Spread {
    struct Rank {
        std::string name;
        std::string contents;  ///< Such as "layers 0-17".
        /// A table that is only looked up in stays in its file. It counts for one rank, and not at all if it is tied.
        size_t weight_bytes = 0;
    };

    Capacity capacity;
    StateLimits limits;
    size_t host_bytes = 0;  ///< What rank 0 holds, unless it has a GPU.
    size_t gpu_bytes = 0;   ///< Of all ranks.
    Digest layout{};        ///< Of what ran where, which decides a page's bytes.
    std::vector<Rank> ranks{};
    std::vector<Footprint> footprints{};  ///< By rank.
};

/// Has each rank work out its share, but loads nothing. The state grows up to `contexts` times what is requested. Rank
/// 0 keeps within the request's `host_bytes`, and leaves `reserved` bytes of them for other uses.
Spread spread_over(mpi::Cluster& cluster, const Model& model, const FitRequest& request, int contexts, size_t reserved);

}  // namespace quern
