// Kernels that work along one row of activations at a time.
#pragma once

#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/kernels.h"
#include "base/half.h"

namespace quern::cpu {

template <class V>
float sum_of_row(const float* x, int count) {
    typename V::Floats sums{};
    sweep<V>(count, [&](int i, int lanes) { sums += load<typename V::Floats>(x + i, lanes); });
    return sum_of_lanes<V>(sums);
}

template <class V>
[[gnu::flatten]] void spread_sum(const float* x, int count, float* y) {
    const auto sum = splat<typename V::Floats>(sum_of_row<V>(x, count));
    sweep<V>(count, [&](int i, int lanes) { store(y + i, sum, lanes); });
}

template <class V>
[[gnu::flatten]] void add_scaled(float scale, const float* x, int count, float* y) {
    using Floats = typename V::Floats;
    sweep<V>(count, [&](int i, int lanes) {
        store(y + i, V::fma(splat<Floats>(scale), load<Floats>(x + i, lanes), load<Floats>(y + i, lanes)), lanes);
    });
}

template <class V>
[[gnu::flatten]] void normalize_row(const NormParameters& norm, const float* x, float* y) {
    using Floats = typename V::Floats;
    const auto size = static_cast<float>(norm.size);
    const float mean = norm.centre ? sum_of_row<V>(x, norm.size) / size : 0;
    Floats squares{};
    sweep<V>(norm.size, [&](int i, int lanes) {
        const Floats centred = lane_indices<V>() < lanes ? load<Floats>(x + i, lanes) - mean : Floats{};
        squares += centred * centred;
    });
    const float scale = 1 / __builtin_sqrtf(sum_of_lanes<V>(squares) / size + norm.epsilon);
    sweep<V>(norm.size, [&](int i, int lanes) {
        Floats value = (load<Floats>(x + i, lanes) - mean) * scale;
        if (norm.gain != nullptr) value *= load<Floats>(norm.gain + i, lanes);
        if (norm.bias != nullptr) value += load<Floats>(norm.bias + i, lanes);
        store(y + i, value, lanes);
    });
}

template <class V>
[[gnu::flatten]] void apply_function(Function function, View values, ConstView operand, int rows, int columns) {
    using Floats = typename V::Floats;
    const auto apply = [&]<class Formula>(Formula formula) {
        for (int row = 0; row < rows; ++row) {
            sweep<V>(columns, [&](int i, int lanes) {
                const auto x = load<Floats>(values.row(row) + i, lanes);
                if constexpr (std::is_invocable_v<Formula, Floats>) {
                    store(values.row(row) + i, formula(x), lanes);
                } else {
                    store(values.row(row) + i, formula(x, load<Floats>(operand.row(row) + i, lanes)), lanes);
                }
            });
        }
    };
    switch (function) {
        case Function::Add: return apply([](Floats x, Floats y) { return x + y; });
        case Function::Multiply: return apply([](Floats x, Floats y) { return x * y; });
        case Function::Subtract: return apply([](Floats x, Floats y) { return x - y; });
        case Function::Divide: return apply([](Floats x, Floats y) { return x / y; });
        case Function::Min: return apply([](Floats x, Floats y) { return -V::max(-y, -x); });
        case Function::Max: return apply([](Floats x, Floats y) { return V::max(y, x); });
        case Function::Relu: return apply([](Floats x) { return V::max(Floats{}, x); });
        case Function::Silu: return apply([](Floats x) { return silu<V>(x); });
        case Function::GeluTanh: return apply([](Floats x) { return gelu_tanh<V>(x); });
        case Function::GeluErf: return apply([](Floats x) { return gelu_erf<V>(x); });
        case Function::Sigmoid: return apply([](Floats x) { return 1.0F / (1.0F + exponential<V>(-x)); });
        case Function::Softplus: return apply([](Floats x) { return softplus<V>(x); });
        case Function::Tanh: return apply([](Floats x) { return hyperbolic_tangent<V>(x); });
        case Function::Exp: return apply([](Floats x) { return exponential<V>(x); });
        case Function::Sqrt: return apply([](Floats x) { return V::sqrt(x); });
        case Function::Square: return apply([](Floats x) { return x * x; });
    }
}

/// Plain loops, which the compiler vectorises for each instruction set.
template <class V>
[[gnu::flatten]] void rotate_head(op::Rotate::Pairing pairing, int pairs, const float* __restrict angles,
                                  const float* __restrict x, float* __restrict y) {
    const auto turn = [&](int pair, int first, int second) {
        y[first] = x[first] * angles[pair] - x[second] * angles[pairs + pair];
        y[second] = x[second] * angles[pair] + x[first] * angles[pairs + pair];
    };
    if (pairing == op::Rotate::Pairing::Adjacent) {
        for (int pair = 0; pair < pairs; ++pair) turn(pair, 2 * pair, 2 * pair + 1);
    } else {
        for (int pair = 0; pair < pairs; ++pair) turn(pair, pair, pairs + pair);
    }
}

template <class V>
[[gnu::flatten]] void row_to_halves(const float* x, int count, uint16_t* halves) {
    using Floats = typename V::Floats;
    const auto lowest = splat<Floats>(-kLargestHalf);
    sweep<V>(count, [&](int i, int lanes) {
        uint16_t converted[V::kLanes];
        V::store_halves(converted, -V::max(lowest, -V::max(lowest, load<Floats>(x + i, lanes))));
        std::memcpy(halves + i, converted, lanes * sizeof(uint16_t));
    });
}

}  // namespace quern::cpu
