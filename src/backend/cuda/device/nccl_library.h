// NCCL is opened at run time, as cuBLAS is. The little that quern calls is declared here, so it builds without NCCL
// too.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <memory>

namespace quern::cuda {

struct Nccl {
    struct Id {
        std::array<std::byte, 128> bytes;
    };
    struct Communicator;

    static constexpr int kSuccess = 0;
    static constexpr int kFloat = 7;
    static constexpr int kSum = 0;

    int (*make_id)(Id*);
    int (*join)(Communicator**, int members, Id, int member);
    int (*all_reduce)(const void* from, void* to, size_t count, int type, int operation, Communicator*, cudaStream_t);
    int (*leave)(Communicator*);
    const char* (*describe)(int status);
};

/// Null if it is not installed.
std::shared_ptr<const Nccl> open_nccl();

}  // namespace quern::cuda
