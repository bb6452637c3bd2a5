#include <fmt/format.h>

#include "backend/cpu/kernels/kernels.h"
#include "base/error.h"

namespace quern::cpu {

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
