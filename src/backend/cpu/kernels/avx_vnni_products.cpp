// AVX-VNNI changes only the quantized products. The rest is AVX2's.
#if defined(__x86_64__)

#include "backend/cpu/kernels/avx2.h"
#include "backend/cpu/kernels/product_kernel.h"

namespace quern::cpu {

namespace {

/// dot_sums.h says what each member does.
struct AvxVnni : Avx2 {
    static constexpr bool kSignedCodes = false;

    static Ints dot(Ints sums, Words codes, const uint32_t* inputs, int i) {
        const auto input = splat<Words>(inputs[i]);
#if defined(__AVXVNNI__)
        // From the intrinsic, GCC 12 copies the sums about.
        asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(input));
        return sums;
#else  // The tests emulate intrinsics, but cannot emulate assembly.
        return bits_as<Ints>(
            _mm256_dpbusd_epi32(bits_as<__m256i>(sums), bits_as<__m256i>(codes), bits_as<__m256i>(input)));
#endif
    }
};

}  // namespace

ProductKernels avx_vnni_product(TensorType weights) { return quantized_kernel<AvxVnni>(weights, avx2_product); }

}  // namespace quern::cpu

#endif
