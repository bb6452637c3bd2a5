// Stands for NCCL, between the threads of one process.
#include <barrier>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "backend/cuda/device/nccl_library.h"

namespace quern::cuda {

namespace {

/// An Id holds its address. The last member to leave deletes it.
struct Meeting {
    std::mutex mutex;
    std::optional<std::barrier<>> barrier;
    std::vector<const float*> terms;
    int present = 0;
};

}  // namespace

struct Nccl::Communicator {
    Meeting* meeting;
    int member;
};

namespace {

int make_id(Nccl::Id* id) {
    const void* meeting = new Meeting;
    std::memcpy(id->bytes.data(), static_cast<const void*>(&meeting), sizeof meeting);
    return Nccl::kSuccess;
}

int join(Nccl::Communicator** communicator, int members, Nccl::Id id, int member) {
    void* address = nullptr;
    std::memcpy(static_cast<void*>(&address), id.bytes.data(), sizeof address);
    auto* meeting = static_cast<Meeting*>(address);
    *communicator = new Nccl::Communicator{meeting, member};
    std::unique_lock lock(meeting->mutex);
    if (meeting->present++ == 0) meeting->barrier.emplace(members);
    meeting->terms.resize(members);
    lock.unlock();
    meeting->barrier->arrive_and_wait();
    return Nccl::kSuccess;
}

int all_reduce(const void* from, void* to, size_t count, int type, int operation, Nccl::Communicator* communicator,
               cudaStream_t stream) {
    if (type != Nccl::kFloat || operation != Nccl::kSum || cudaStreamSynchronize(stream) != cudaSuccess) return 1;
    Meeting& meeting = *communicator->meeting;
    meeting.terms[communicator->member] = static_cast<const float*>(from);
    meeting.barrier->arrive_and_wait();
    std::vector<float> sum(count);
    for (const float* term : meeting.terms) {
        for (size_t i = 0; i < count; ++i) sum[i] += term[i];
    }
    meeting.barrier->arrive_and_wait();
    std::memcpy(to, sum.data(), sizeof(float) * count);
    return Nccl::kSuccess;
}

int leave(Nccl::Communicator* communicator) {
    Meeting* meeting = communicator->meeting;
    delete communicator;
    std::unique_lock lock(meeting->mutex);
    const bool is_last = --meeting->present == 0;
    lock.unlock();
    if (is_last) delete meeting;
    return Nccl::kSuccess;
}

}  // namespace

std::shared_ptr<const Nccl> open_nccl() {
    return std::make_shared<Nccl>(Nccl{make_id, join, all_reduce, leave, [](int) { return "an invalid argument"; }});
}

}  // namespace quern::cuda
