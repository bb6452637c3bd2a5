// What the processor has, and the operating system lets a program use.
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "backend/cpu/kernels/kernels.h"

namespace quern::cpu {

namespace {

#if defined(__x86_64__)

/// Clang 14's `__builtin_cpu_supports` does not know this one. It needs no more of the system than AVX2 does.
[[maybe_unused]] bool has_avx_vnni() {
    unsigned eax = 0;
    unsigned other = 0;
    return __get_cpuid_count(7, 1, &eax, &other, &other, &other) != 0 && (eax & bit_AVXVNNI) != 0;
}

std::vector<Kernels> vector_kernels() {
    // Every processor with these two has F16C as well.
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
    std::vector<Kernels> runnable;
#if !defined(QUERN_NO_VNNI)
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (has_avx512 && __builtin_cpu_supports("avx512vnni")) {
        const bool is_zen = __builtin_cpu_is("amd");  // Zen 4 or later
        runnable.push_back(avx512_kernels());
        // BF16 products have been timed only on Zen, where they have twice the rate of F32.
        if (__builtin_cpu_supports("avx512bf16"))
            runnable.insert(is_zen ? runnable.begin() : runnable.end(), avx512_bf16_kernels());
        if (is_zen) {
            for (Kernels& kernels : runnable) kernels.streams = 1;
        }
    }
    if (has_avx_vnni()) runnable.push_back(avx_vnni_kernels());
    if (has_avx512) runnable.push_back(avx512f_kernels());
#endif
    runnable.push_back(avx2_kernels());
    return runnable;
}

#elif defined(__aarch64__)

std::vector<Kernels> vector_kernels() {
    if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {};
    if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) == 0) return {neon_kernels()};
    return {i8mm_kernels(), neon_kernels()};
}

#else

std::vector<Kernels> vector_kernels() { return {}; }

#endif

}  // namespace

std::vector<Kernels> runnable_kernels() {
    std::vector<Kernels> runnable = vector_kernels();
    runnable.push_back(portable_kernels());
    return runnable;
}

}  // namespace quern::cpu
