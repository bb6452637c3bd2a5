// A cluster whose ranks are threads. tests/cli/test_ranks.py has the tests with MPI.
#pragma once

#include <gtest/gtest.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "backend/mpi/cluster.h"
#include "engine/engine_plan.h"

namespace quern::test {

struct Mail {
    ~Mail() {
        for (const auto& [route, messages] : boxes) EXPECT_TRUE(messages.empty()) << "a message was never received";
    }

    std::mutex mutex;
    std::condition_variable has_come;
    std::map<std::array<int, 3>, std::deque<Packet>> boxes;  // by sender, receiver and tag
};

class ThreadNetwork : public mpi::Network {
public:
    ThreadNetwork(Mail& mail, int rank, int ranks) : Network({rank, ranks, rank, ranks}), mail_(mail) {}

    Packet receive(int from, int tag) override {
        std::unique_lock lock(mail_.mutex);
        std::deque<Packet>& box = mail_.boxes[{from, place().rank, tag}];
        if (!mail_.has_come.wait_for(lock, std::chrono::minutes(5), [&] { return !box.empty(); })) abort("deadlock");
        Packet message = std::move(box.front());
        box.pop_front();
        return message;
    }
    void receive(int from, int tag, std::span<std::byte> bytes) override {
        const Packet message = receive(from, tag);
        if (message.size() != bytes.size()) abort("a message has the wrong size");
        std::ranges::copy(message, bytes.begin());
    }
    void abort(const std::string& reason) override {
        ADD_FAILURE() << reason;
        std::abort();
    }

private:
    void post(int to, int tag, std::span<const std::byte> bytes) override {
        const std::scoped_lock lock(mail_.mutex);
        mail_.boxes[{place().rank, to, tag}].emplace_back(bytes.begin(), bytes.end());
        mail_.has_come.notify_all();
    }

    Mail& mail_;
};

class ThreadRanks {
public:
    using Open = std::function<mpi::RankSetup::Opened(int rank)>;

    /// There is a rank for each share. Without `deals`, they are only counted.
    ThreadRanks(const Model& model, mpi::Split split, const std::vector<double>& shares, const Open& open = {},
                bool deals = true) {
        const auto ranks = static_cast<int>(shares.size());
        const auto setup_of = [&](int rank) {
            return mpi::RankSetup{[=] { return open ? open(rank) : mpi::RankSetup::Opened{}; },
                                  [&model](const mpi::ShareRecipe&) { return model.graph; }};
        };
        for (int rank = 0; rank < ranks; ++rank) networks_.emplace_back(mail_, rank, ranks);
        for (int rank = 1; rank < ranks; ++rank)
            threads_.emplace_back(
                [this, rank, setup = setup_of(rank)] { mpi::Worker(networks_[rank], setup).serve(); });
        cluster_ =
            std::make_unique<mpi::Cluster>(networks_[0], setup_of(0), split, deals ? shares : std::vector<double>());
    }

    mpi::Cluster& cluster() { return *cluster_; }
    EngineOptions with(EngineOptions options) {
        options.cluster = cluster_.get();
        return options;
    }

private:
    Mail mail_;
    std::deque<ThreadNetwork> networks_;
    std::vector<std::jthread> threads_;
    std::unique_ptr<mpi::Cluster> cluster_;
};

}  // namespace quern::test
