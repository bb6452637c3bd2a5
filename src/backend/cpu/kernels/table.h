// Instantiates every kernel for one vector layer.
//
// The file that does so is compiled with that instruction set's flags. Its layer is in an unnamed namespace and the
// kernels are flattened, so that no function compiled with those flags can stand in for a shared one at link time.
// The test `wide_code_is_private` checks that.
#pragma once

#include "backend/cpu/kernels/latent_attention.h"
#include "backend/cpu/kernels/peak_loops.h"
#include "backend/cpu/kernels/rowwise.h"
#include "backend/cpu/kernels/scan.h"
#include "backend/cpu/kernels/span_attention.h"

namespace quern::cpu {

template <class V>
Kernels make_kernels(const char* name, ProductKernels (*product)(TensorType weights),
                     int64_t (*peak_multiply)(int rounds) = multiply_bytes<V>) {
    return {.name = name,
            .product = product,
            .attend = attend_span<V>,
            .attend_latent = attend_latent<V>,
            .score_latent = score_latent<V>,
            .scan = scan_head<V>,
            .scan_features = scan_features<V>,
            .convolve = convolve_rows<V>,
            .normalize = normalize_row<V>,
            .apply = apply_function<V>,
            .spread_sum = spread_sum<V>,
            .add_scaled = add_scaled<V>,
            .rotate = rotate_head<V>,
            .to_halves = row_to_halves<V>,
            .hadamard = hadamard<V>,
            .encode_block = encode_block<V>,
            .peak = {read_streams<V>, peak_multiply}};
}

}  // namespace quern::cpu
