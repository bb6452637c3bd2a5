// All that quern asks of MPI. Only libquern_mpi.so links with that, and it is opened when a launcher has started
// several ranks. So the program runs where there is no MPI, and builds with whichever one a cluster has.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>

namespace quern::mpi {

struct Place {
    int rank = 0;
    int ranks = 1;
    int rank_on_host = 0;
    int ranks_on_host = 1;
};

/// MPI counts in an int.
inline int message_count(size_t bytes) {
    if (!std::in_range<int>(bytes)) throw std::runtime_error("a message is larger than 2 GB; lower --chunk");
    return static_cast<int>(bytes);
}

/// No call blocks, and each throws std::runtime_error if MPI reports a fault. One thread may call at a time.
class MpiCalls {
public:
    /// A message on its way. Its bytes must stay where they are until it is done.
    class Transfer {
    public:
        virtual ~Transfer() = default;
        virtual bool is_done() = 0;
    };

    /// Waits for every rank to get here.
    virtual ~MpiCalls() = default;

    virtual Place place() const = 0;
    virtual std::unique_ptr<Transfer> start_send(int to, int tag, std::span<const std::byte> bytes) = 0;
    virtual std::unique_ptr<Transfer> start_receive(int from, int tag, std::span<std::byte> bytes) = 0;
    /// The size of the next such message, if one has come.
    virtual std::optional<size_t> probe(int from, int tag) = 0;
    /// Ends every rank.
    virtual void abort() = 0;
};

}  // namespace quern::mpi

/// The library's one symbol. The caller owns the result.
extern "C" [[gnu::visibility("default")]] quern::mpi::MpiCalls* quern_start_mpi_v1();
