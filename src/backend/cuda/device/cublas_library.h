// cuBLAS is opened at run time, so that the same program starts where it is missing.
#pragma once

#include <cublas_v2.h>

#include <memory>

#include "backend/cuda/launches.h"

namespace quern::cuda {

struct Cublas {
    /// The header has a second `cublasGemmEx`, for old callers, so this one's type is spelled out.
    using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                                    const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                                    cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);

    decltype(&cublasCreate_v2) create;
    decltype(&cublasDestroy_v2) destroy;
    decltype(&cublasSetStream_v2) set_stream;
    decltype(&cublasSetWorkspace_v2) set_workspace;
    decltype(&cublasGetStatusString) describe;
    Gemm gemm;
};

/// Null if it is not installed.
std::shared_ptr<const Cublas> open_cublas();

}  // namespace quern::cuda
