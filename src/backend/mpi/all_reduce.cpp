#include "backend/mpi/all_reduce.h"

#include <algorithm>

namespace quern::mpi {

namespace {

/// Sending each rank the whole term takes one round where slices take two. That is worth about this many more bytes.
constexpr size_t kBytesForARound = 32 << 10;

}  // namespace

void AllReduce::run(int tag, std::span<const int> holders, std::span<const float> term, std::span<float> sum) {
    const int own = network_.place().rank;
    const int ranks = network_.place().ranks;
    const bool is_sliced = (ranks - 2) * sum.size_bytes() > kBytesForARound;
    const auto part_for = [&](int rank, auto values) {
        const size_t first = values.size() * rank / ranks;
        return is_sliced ? values.subspan(first, values.size() * (rank + 1) / ranks - first) : values;
    };
    // Each rank starts with its neighbour, so that they do not all crowd one link.
    const auto for_each_other = [&](auto visit) {
        for (int step = 1; step < ranks; ++step) visit((own + step) % ranks);
    };
    if (std::ranges::binary_search(holders, own))
        for_each_other([&](int rank) { network_.send(rank, tag, std::as_bytes(part_for(rank, term))); });
    add_up(tag, holders, part_for(own, term), part_for(own, sum));
    if (!is_sliced) return;
    for_each_other([&](int rank) { network_.send(rank, tag, std::as_bytes(part_for(own, sum))); });
    for_each_other([&](int rank) { network_.receive(rank, tag, std::as_writable_bytes(part_for(rank, sum))); });
}

void AllReduce::add_up(int tag, std::span<const int> holders, std::span<const float> term, std::span<float> sum) {
    incoming_.resize(std::max(incoming_.size(), sum.size()));
    for (const int holder : holders) {
        std::span<const float> next = term;
        if (holder != network_.place().rank) {
            network_.receive(holder, tag, std::as_writable_bytes(std::span(incoming_).first(sum.size())));
            next = incoming_;
        }
        if (holder == holders.front()) {
            std::copy_n(next.begin(), sum.size(), sum.begin());
        } else {
            std::transform(sum.begin(), sum.end(), next.begin(), sum.begin(), std::plus());
        }
    }
}

}  // namespace quern::mpi
