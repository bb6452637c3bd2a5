// Elementwise functions of a vector. NaN passes through each.
#pragma once

#include <numbers>

#include "backend/cpu/kernels/vectors.h"
#include "graph/function.h"

namespace quern::cpu {

/// Coefficients from the highest power down.
template <class V, class... Rest>
typename V::Floats polynomial(typename V::Floats x, float highest, Rest... rest) {
    auto sum = splat<typename V::Floats>(highest);
    ((sum = V::fma(sum, x, splat<typename V::Floats>(rest))), ...);
    return sum;
}

/// Within 3e-7 of e^x. It is exactly 0 below -87, minus infinity included, and stops growing at 88.
template <class V>
typename V::Floats exponential(typename V::Floats x) {
    using Floats = typename V::Floats;
    const auto vanishes = x < -87.0F;
    x = x > 88.0F ? splat<Floats>(88.0F) : x;
    // x = n ln 2 + r. Adding 1.5 * 2^23 + 127 rounds n, and leaves the exponent field of 2^n in the low bits.
    const auto shift = splat<Floats>(0x1.8p23F + 127);
    const Floats shifted = V::fma(x, splat<Floats>(std::numbers::log2e_v<float>), shift);
    const Floats n = shifted - shift;
    constexpr float kLn2High = 0x1.63p-1F;  // few enough bits that its product with n is exact
    constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
    const Floats r = V::fma(n, splat<Floats>(-kLn2Low), V::fma(n, splat<Floats>(-kLn2High), x));
    const Floats series = polynomial<V>(r, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F);
    return vanishes ? Floats{} : series * bits_as<Floats>(bits_as<typename V::Words>(shifted) << 23);
}

template <class V>
typename V::Floats silu(typename V::Floats x) {
    return x / (1.0F + exponential<V>(-x));
}

/// max(x, 0) + ln(1 + t) with t = e^-|x|, and that logarithm is 2 atanh(t / (2 + t)).
template <class V>
typename V::Floats softplus(typename V::Floats x) {
    const auto t = exponential<V>(-V::max(-x, x));
    const auto z = t / (2.0F + t);
    return V::max(typename V::Floats{}, x) +
           2.0F * z * polynomial<V>(z * z, 1.0F / 13, 1.0F / 11, 1.0F / 9, 1.0F / 7, 1.0F / 5, 1.0F / 3, 1.0F);
}

/// Near 0 the formula cancels, so the Taylor series stands in for it.
template <class V>
typename V::Floats hyperbolic_tangent(typename V::Floats x) {
    const auto series = x * polynomial<V>(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
    return x * x < 0.09F ? series : 1.0F - 2.0F / (1.0F + exponential<V>(x + x));
}

/// x (1 + tanh u) / 2 is x sigmoid(2u).
template <class V>
typename V::Floats gelu_tanh(typename V::Floats x) {
    constexpr auto kScale = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    return x / (1.0F + exponential<V>(-kScale * (x + 0.044715F * x * x * x)));
}

/// erfc is Abramowitz and Stegun's formula 7.1.26, within 1.5e-7.
template <class V>
typename V::Floats gelu_erf(typename V::Floats x) {
    const auto z = V::max(-x, x) * (1 / std::numbers::sqrt2_v<float>);
    const auto t = 1.0F / (1.0F + 0.3275911F * z);
    const auto erfc = polynomial<V>(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F) *
                      exponential<V>(-z * z);
    return x * (x < 0.0F ? 0.5F * erfc : 1.0F - 0.5F * erfc);
}

}  // namespace quern::cpu
