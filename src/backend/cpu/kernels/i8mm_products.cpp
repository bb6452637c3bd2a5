// Arm's i8mm changes only the quantized products of many tokens. The rest is NEON's.
#if defined(__aarch64__)

#include "backend/cpu/kernels/matrix_sums.h"
#include "backend/cpu/kernels/neon.h"
#include "backend/cpu/kernels/product_kernel.h"

namespace quern::cpu {

namespace {

/// matrix_sums.h says what each member does.
struct I8mm : Neon {
    static Ints add_matrix_product(Ints sums, Ints a, Words b) { return vmmlaq_s32(sums, bytes(a), bytes(b)); }
    static Words zip_words(Words a, Words b, int half) { return half == 0 ? vzip1q_u32(a, b) : vzip2q_u32(a, b); }
    static Ints zip_halves(Ints a, Ints b, int half) {
        const auto first = bits_as<int64x2_t>(a);
        const auto second = bits_as<int64x2_t>(b);
        return bits_as<Ints>(half == 0 ? vzip1q_s64(first, second) : vzip2q_s64(first, second));
    }
    static Words subtract_bytes(Words a, uint8_t byte) { return bits_as<Words>(bits_as<uint8x16_t>(a) - byte); }
};

}  // namespace

[[gnu::flatten]] ProductKernels i8mm_product(TensorType weights) {
    ProductKernels kernels = neon_product(weights);
    format::with(weights, [&]<class Format>(Format) {
        if constexpr (format::Quantized<Format>)
            kernels.many = kQuantizedKernel<I8mm, Format, MatrixSums<I8mm, Format::kCoding>>;
    });
    return kernels;
}

}  // namespace quern::cpu

#endif
