#pragma once

#include "backend/mpi/orders.h"

namespace quern::mpi {

/// What a rank has of its own. The functions may throw, and rank 0 then reports that.
struct RankSetup {
    struct Opened {
        RankDevice device;
        Digest content;
        size_t memory = 0;  ///< The most that its share may take of the host's. 0 for its part of what is free.
    };

    std::function<Opened()> open;
    /// The graph with a predictor and with features, if the recipe says so. Rank 0 has that already.
    std::function<Graph(const ShareRecipe&)> trace;
};

/// Carries out orders on one rank.
class Worker {
public:
    Worker(Network& network, RankSetup setup) : network_(network), setup_(std::move(setup)) {}

    /// For any rank but 0. Returns when that says so.
    void serve();

    /// For an order that has a reply. `traced` stands in for the setup's.
    Packet answer(const Packet& order, const Graph* traced = nullptr);
    /// For any other. A fault ends the job. After a step, gives its batch.
    const Batch* obey(const Packet& order);

    const RankDevice& device() const { return device_; }
    const RankRunner& runner() const { return *runner_; }

private:
    void write_reply(Order order, PacketReader& reader, const Graph* traced, Packet& reply);
    RankFacts greet();
    ShareFacts prepare(const ShareRecipe& recipe, const Graph& traced);

    Network& network_;
    RankSetup setup_;
    RankDevice device_;
    RankShare share_;
    std::unique_ptr<RankRunner> runner_;
};

}  // namespace quern::mpi
