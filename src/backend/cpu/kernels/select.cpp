#include <fmt/format.h>

#include "backend/cpu/kernels/kernels.h"
#include "base/error.h"

namespace quern::cpu {

namespace {

std::vector<Kernels> runnable_kernels() {
    std::vector<Kernels> runnable;
#if defined(__x86_64__)
    // Every processor with these two has F16C as well.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) runnable.push_back(avx2_kernels());
#endif
    runnable.push_back(portable_kernels());
    return runnable;
}

}  // namespace

std::vector<std::string> available_kernels() {
    std::vector<std::string> names;
    for (const Kernels& kernels : runnable_kernels()) names.emplace_back(kernels.name);
    return names;
}

Kernels select_kernels(const std::string& name) {
    for (const Kernels& kernels : runnable_kernels()) {
        if (name.empty() || name == kernels.name) return kernels;
    }
    fail("the instruction set {} is not available on this processor; set QUERN_ISA to one of: {}", quote(name),
         fmt::join(available_kernels(), ", "));
}

}  // namespace quern::cpu
