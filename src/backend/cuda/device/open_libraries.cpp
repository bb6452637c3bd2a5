#include <dlfcn.h>

#include <string>
#include <type_traits>

#include "backend/cuda/device/cublas_library.h"
#include "backend/cuda/device/nccl_library.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
static_assert(sizeof(quern::cuda::Nccl::Id) == sizeof(ncclUniqueId) && quern::cuda::Nccl::kSuccess == ncclSuccess &&
              quern::cuda::Nccl::kFloat == ncclFloat32 && quern::cuda::Nccl::kSum == ncclSum);
#endif

namespace quern::cuda {

namespace {

/// One of NVIDIA's libraries. It is never closed, since it leaves handlers with the driver.
class Module {
public:
    explicit Module(const std::string& file) {
        for (const char* folder : {"", QUERN_CUDA_LIBRARY_FOLDER "/", "/usr/local/cuda/lib64/"}) {
            if (handle_ == nullptr) handle_ = ::dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_LOCAL);
        }
    }

    /// False if the library or the function is missing.
    template <class Function>
    bool operator()(Function& function, const char* name) const {
        function = handle_ != nullptr ? reinterpret_cast<Function>(::dlsym(handle_, name)) : nullptr;
        return function != nullptr;
    }

private:
    void* handle_ = nullptr;
};

}  // namespace

std::shared_ptr<const Nccl> open_nccl() {
    const Module find("libnccl.so.2");
    auto nccl = std::make_shared<Nccl>();
    const bool is_whole = find(nccl->make_id, "ncclGetUniqueId") && find(nccl->join, "ncclCommInitRank") &&
                          find(nccl->all_reduce, "ncclAllReduce") && find(nccl->leave, "ncclCommDestroy") &&
                          find(nccl->describe, "ncclGetErrorString");
    return is_whole ? nccl : nullptr;
}

std::shared_ptr<const Cublas> open_cublas() {
    static_assert(std::is_pointer_v<decltype(static_cast<Cublas::Gemm>(&cublasGemmEx))>, "the header has this type");
    const Module find("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR));
    auto library = std::make_shared<Cublas>();
    const bool is_whole = find(library->create, "cublasCreate_v2") && find(library->destroy, "cublasDestroy_v2") &&
                          find(library->set_stream, "cublasSetStream_v2") &&
                          find(library->set_workspace, "cublasSetWorkspace_v2") &&
                          find(library->describe, "cublasGetStatusString") && find(library->gemm, "cublasGemmEx");
    return is_whole ? library : nullptr;
}

}  // namespace quern::cuda
