#pragma once

#include "backend/mpi/network.h"

namespace quern::mpi {

/// Sums terms over ranks. MPI_Allreduce picks its order of additions by the size of the message, which would make a
/// token's result depend on its batch. Here the order is always that of the ranks.
class AllReduce {
public:
    explicit AllReduce(Network& network) : network_(network) {}

    /// Every rank calls it, and gets the same bits in `sum`. Only the holders, who are in rising order, have a `term`.
    void run(int tag, std::span<const int> holders, std::span<const float> term, std::span<float> sum);

private:
    void add_up(int tag, std::span<const int> holders, std::span<const float> term, std::span<float> sum);

    Network& network_;
    std::vector<float> incoming_;
};

}  // namespace quern::mpi
