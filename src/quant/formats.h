// Every storage format. formats/format.h says what one is.
#pragma once

#include "quant/formats/floats.h"
#include "quant/formats/k_quants.h"
#include "quant/formats/legacy.h"
#include "quant/formats/nonlinear.h"
#include "quant/formats/ternary.h"

namespace quern::format {

/// Calls `visit` with a value of each format.
constexpr void for_each(auto&& visit) {
    const auto each = [&](auto... formats) { (visit(formats), ...); };
    each(F32{}, F16{}, BF16{});
    each(Q4_0{}, Q4_1{}, Q5_0{}, Q5_1{}, Q6_0{}, Q8_0{});
    each(Q2_K{}, Q3_K{}, Q4_K{}, Q5_K{}, Q6_K{});
    each(IQ4_NL{}, IQ4_XS{});
    each(TQ2_0{});
}

/// Calls `visit` with a value of the format of `type`, if there is one.
constexpr void with(TensorType type, auto&& visit) {
    for_each([&]<class Format>(Format format) {
        if (Format::kType == type) visit(format);
    });
}

}  // namespace quern::format
