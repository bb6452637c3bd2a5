#pragma once

#include <functional>
#include <string>

#include "backend/mpi/library/mpi_calls.h"
#include "base/environment.h"
#include "base/packet.h"

namespace quern::mpi {

/// Messages with one tag arrive in the order in which a rank sent them.
constexpr int kPulseTag = 0;
constexpr int kOrderTag = 1;
constexpr int kReplyTag = 2;
constexpr int kFirstChannelTag = 3;

struct Traffic {
    int64_t messages = 0;
    int64_t bytes = 0;
};

/// One rank's end of a job. Tests have one for threads. One thread may use it at a time.
class Network {
public:
    explicit Network(Place place) : place_(place) {}
    virtual ~Network() = default;

    const Place& place() const { return place_; }
    Traffic sent() const { return sent_; }

    /// Takes a copy and returns at once, so that two ranks which send to each other cannot deadlock.
    void send(int to, int tag, std::span<const std::byte> bytes) {
        ++sent_.messages;
        sent_.bytes += std::ssize(bytes);
        post(to, tag, bytes);
    }
    /// Waits for a message of just this size.
    virtual void receive(int from, int tag, std::span<std::byte> bytes) = 0;
    /// Waits for one of any size.
    virtual Packet receive(int from, int tag) = 0;
    /// For a fault in the middle of a step, which leaves other ranks waiting. Reports it, and ends the job.
    virtual void abort(const std::string& reason) = 0;

private:
    virtual void post(int to, int tag, std::span<const std::byte> bytes) = 0;

    Place place_;
    Traffic sent_;
};

/// Whether mpirun, srun or the like has started this process as one of several.
bool is_one_of_several_ranks(const Environment& environment);

std::string host_name();
/// Such as "rank 2 (node7)", for this process.
std::string own_name(int rank);

struct NetworkOptions {
    std::function<void(const std::string& reason)> report;  ///< Called, on any thread, before the job is ended.
    double patience = 5;                                    ///< The seconds for which another rank may be silent.
};

/// Joins the job. Destroying the result leaves it, once every rank does.
std::unique_ptr<Network> join_with_mpi(NetworkOptions options);

}  // namespace quern::mpi
