#include "backend/mpi/library/mpi_calls.h"

#include <mpi.h>

#include <array>
#include <stdexcept>

namespace quern::mpi {

namespace {

void check(int status) {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    throw std::runtime_error(text.data());
}

// The analyzer knows only of requests that are waited for.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
class Request : public MpiCalls::Transfer {
public:
    bool is_done() override {
        int done = 0;
        check(MPI_Test(&handle, &done, MPI_STATUS_IGNORE));
        return done != 0;
    }

    MPI_Request handle = MPI_REQUEST_NULL;
};

class World : public MpiCalls {
public:
    World() {
        int provided = 0;
        check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
        if (provided < MPI_THREAD_SERIALIZED)
            throw std::runtime_error("this MPI cannot be called from several threads; use one that can");
        check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
        check(MPI_Comm_rank(MPI_COMM_WORLD, &place_.rank));
        check(MPI_Comm_size(MPI_COMM_WORLD, &place_.ranks));
        MPI_Comm host = MPI_COMM_NULL;
        check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
        check(MPI_Comm_rank(host, &place_.rank_on_host));
        check(MPI_Comm_size(host, &place_.ranks_on_host));
        check(MPI_Comm_free(&host));
    }
    World(const World&) = delete;
    World& operator=(const World&) = delete;
    ~World() override { MPI_Finalize(); }

    Place place() const override { return place_; }

    std::unique_ptr<Transfer> start_send(int to, int tag, std::span<const std::byte> bytes) override {
        auto request = std::make_unique<Request>();
        check(
            MPI_Isend(bytes.data(), message_count(bytes.size()), MPI_BYTE, to, tag, MPI_COMM_WORLD, &request->handle));
        return request;
    }

    std::unique_ptr<Transfer> start_receive(int from, int tag, std::span<std::byte> bytes) override {
        auto request = std::make_unique<Request>();
        check(MPI_Irecv(bytes.data(), message_count(bytes.size()), MPI_BYTE, from, tag, MPI_COMM_WORLD,
                        &request->handle));
        return request;
    }

    std::optional<size_t> probe(int from, int tag) override {
        int has_come = 0;
        MPI_Status status{};
        check(MPI_Iprobe(from, tag, MPI_COMM_WORLD, &has_come, &status));
        if (has_come == 0) return std::nullopt;
        int count = 0;
        check(MPI_Get_count(&status, MPI_BYTE, &count));
        return count;
    }

    void abort() override { MPI_Abort(MPI_COMM_WORLD, 1); }

private:
    Place place_;
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

}  // namespace

}  // namespace quern::mpi

quern::mpi::MpiCalls* quern_start_mpi_v1() { return new quern::mpi::World(); }
