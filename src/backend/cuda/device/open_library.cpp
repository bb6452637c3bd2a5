#include <dlfcn.h>

#include <string>
#include <type_traits>

#include "backend/cuda/device/library.h"

namespace quern::cuda {

std::shared_ptr<const Library> open_library() {
    static_assert(std::is_pointer_v<decltype(static_cast<Library::Gemm>(&cublasGemmEx))>, "the header has this type");
    const std::string file = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
    // It is never closed, since it leaves handlers with the driver.
    void* module = nullptr;
    for (const char* folder : {"", QUERN_CUDA_LIBRARY_FOLDER "/", "/usr/local/cuda/lib64/"}) {
        if (module == nullptr) module = ::dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_LOCAL);
    }
    if (module == nullptr) return nullptr;
    const auto find = [&]<class Function>(Function& function, const char* name) {
        function = reinterpret_cast<Function>(::dlsym(module, name));
        return function != nullptr;
    };
    auto library = std::make_shared<Library>();
    const bool is_whole = find(library->create, "cublasCreate_v2") && find(library->destroy, "cublasDestroy_v2") &&
                          find(library->set_stream, "cublasSetStream_v2") &&
                          find(library->set_workspace, "cublasSetWorkspace_v2") &&
                          find(library->describe, "cublasGetStatusString") && find(library->gemm, "cublasGemmEx");
    return is_whole ? library : nullptr;
}

}  // namespace quern::cuda
