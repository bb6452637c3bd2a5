// Every storage format. formats/format.h says what one is.
#pragma once

#include "quant/formats/codebooks.h"
#include "quant/formats/floats.h"
#include "quant/formats/k_quants.h"
#include "quant/formats/legacy.h"
#include "quant/formats/nonlinear.h"
#include "quant/formats/raised_levels.h"
#include "quant/formats/small_floats.h"
#include "quant/formats/ternary.h"
#include "quant/formats/trellis.h"

namespace quern::format {

/// Calls `visit` with a value of each format.
constexpr void for_each(auto&& visit) {
    const auto each = [&](auto... formats) { (visit(formats), ...); };
    each(F32{}, F16{}, BF16{});
    each(Q4_0{}, Q4_1{}, Q5_0{}, Q5_1{}, Q6_0{}, Q8_0{}, Q8_KV{});
    each(Q2_K{}, Q3_K{}, Q4_K{}, Q5_K{}, Q6_K{});
    each(IQ4_NL{}, IQ4_XS{});
    each(IQ1_S{}, IQ1_M{}, IQ1_S_32{}, IQ1_M_32{}, IQ2_XXS{}, IQ2_XS{}, IQ2_S{}, IQ3_XXS{}, IQ3_S{});
    each(Q1_0{}, Q2_0{}, TQ1_0{}, TQ2_0{}, IQ1_BN{}, IQ2_BN{});
    each(MXFP4{}, MXFP4_OLLAMA{}, NVFP4{}, NVFP4_SCALED{}, F8_E4M3_32{}, F8_E4M3_128{});
    each(IQ2_K{}, IQ3_K{}, IQ4_K{}, IQ5_K{}, IQ6_K{}, IQ2_KS{}, IQ3_KS{}, IQ4_KS{}, IQ5_KS{}, IQ4_KSS{}, IQ2_KL{});
    each(IQ1_KT{}, IQ2_KT{}, IQ3_KT{}, IQ4_KT{});
}

/// Calls `visit` with a value of the format of `type`, if there is one.
constexpr void with(TensorType type, auto&& visit) {
    for_each([&]<class Format>(Format format) {
        if (Format::kType == type) visit(format);
    });
}

}  // namespace quern::format
