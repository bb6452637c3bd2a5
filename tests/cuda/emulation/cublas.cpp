// Stands for cuBLAS, and for device/open_libraries.cpp.
#include <numeric>
#include <utility>
#include <vector>

#include "backend/cuda/device/cublas_library.h"

// NOLINTBEGIN(readability-identifier-naming)
cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
    *handle = new cudaStream_t();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    *handle = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t /*handle*/, void* workspace, size_t /*bytes*/) {
    return reinterpret_cast<uintptr_t>(workspace) % 256 == 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an invalid value"; }
// NOLINTEND(readability-identifier-naming)

namespace quern::cuda {

namespace {

/// Stored by columns, as BLAS has it.
struct Operand {
    float at(size_t row, size_t column) const {
        const size_t index = operation == CUBLAS_OP_N ? column * leading + row : row * leading + column;
        if (type == CUDA_R_32F) return static_cast<const float*>(data)[index];
        const uint16_t bits = static_cast<const uint16_t*>(data)[index];
        return type == CUDA_R_16F ? half_to_float(bits) : bfloat_to_float(bits);
    }

    const void* data;
    cudaDataType type;
    int leading;
    cublasOperation_t operation;
};

/// c = alpha op(a) op(b) + beta c, where c is m by n.
cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k,
                    const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                    int ldb, const void* beta, void* c, cudaDataType c_type, int ldc, cublasComputeType_t /*compute*/,
                    cublasGemmAlgo_t /*algorithm*/) {
    const bool is_valid = lda >= (on_a == CUBLAS_OP_N ? m : k) && ldb >= (on_b == CUBLAS_OP_N ? k : n) && ldc >= m &&
                          a_type == b_type && c_type == CUDA_R_32F && *static_cast<const float*>(beta) == 0;
    const auto multiply = [=, factor = *static_cast<const float*>(alpha)] {
        const Operand left{a, a_type, lda, on_a};
        const Operand right{b, b_type, ldb, on_b};
        std::vector<double> columns(static_cast<size_t>(n) * k);
        for (size_t i = 0; i < columns.size(); ++i) columns[i] = right.at(i % k, i / k);
        std::vector<double> row(k);
        for (int i = 0; i < m; ++i) {
            for (int l = 0; l < k; ++l) row[l] = left.at(i, l);
            for (size_t j = 0; std::cmp_less(j, n); ++j)
                static_cast<float*>(c)[j * ldc + i] =
                    static_cast<float>(factor * std::inner_product(row.begin(), row.end(), &columns[j * k], 0.0));
        }
    };
    return is_valid && emulation::enqueue(*handle, multiply) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                                            : CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace

std::shared_ptr<const Cublas> open_cublas() {
    return std::make_shared<Cublas>(Cublas{cublasCreate_v2, cublasDestroy_v2, cublasSetStream_v2, cublasSetWorkspace_v2,
                                           cublasGetStatusString, gemm});
}

}  // namespace quern::cuda
