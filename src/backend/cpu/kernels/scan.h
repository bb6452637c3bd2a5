// The ops that carry state from token to token. A lane is one feature of the result, so no sum has a horizontal step.
#pragma once

#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/kernels.h"

namespace quern::cpu {

/// One token's update of `kVectors` vectors of value features, from `column` on.
template <class V, int kVectors, bool kErases, bool kReadsBefore>
void scan_token(const HeadScan& scan, int token, int column) {
    using Floats = typename V::Floats;
    const auto input = [&](op::Recur::Input which) { return scan.inputs[which].row(token); };
    const auto lanes = [&](int v) {
        const int left = scan.size - column - v * V::kLanes;
        return left < V::kLanes ? left : V::kLanes;
    };
    const View state = scan.state.from(0, column);
    const int size = scan.size;

    Floats values[kVectors];
    Floats found[kVectors] = {};
    Floats results[kVectors] = {};
    QUERN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
        const float* from = input(op::Recur::Value) + column + v * V::kLanes;
        values[v] = lanes(v) == V::kLanes ? load<Floats>(from) : load<Floats>(from, lanes(v));
    }
    if constexpr (kErases) {
        const float* probe = input(op::Recur::Probe);
        for (int j = 0; j < size; ++j) {
            QUERN_UNROLL
            for (int v = 0; v < kVectors; ++v)
                found[v] = V::fma(load<Floats>(state.row(j) + v * V::kLanes), splat<Floats>(probe[j]), found[v]);
        }
    }
    const float* query = input(op::Recur::Query);
    const float* decay = input(op::Recur::Decay);
    const float* key = input(op::Recur::Key);
    const float* erase = kErases ? input(op::Recur::Erase) : nullptr;
    for (int j = 0; j < size; ++j) {
        const auto query_j = splat<Floats>(query[j]);
        const auto decay_j = splat<Floats>(decay[j]);
        const auto key_j = splat<Floats>(key[j]);
        const auto erase_j = splat<Floats>(kErases ? erase[j] : 0.0F);
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const auto before = load<Floats>(state.row(j) + v * V::kLanes);
            Floats after = V::fma(values[v], key_j, before * decay_j);
            if constexpr (kErases) after = V::fma(found[v], erase_j, after);
            store(state.row(j) + v * V::kLanes, after);
            results[v] = V::fma(kReadsBefore ? before : after, query_j, results[v]);
        }
    }
    QUERN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
        float* to = scan.results.row(token) + column + v * V::kLanes;
        lanes(v) == V::kLanes ? store(to, results[v]) : store(to, results[v], lanes(v));
    }
}

template <class V, bool kErases, bool kReadsBefore>
[[gnu::flatten]] void scan_tokens(const HeadScan& scan) {
    constexpr int kTile = 4;  // enough chains to hide the latency of an FMA
    const int vectors = (scan.size + V::kLanes - 1) / V::kLanes;
    // All the tokens pass over one tile of the state, which stays in L1 where a large head's would not.
    int v = 0;
    for (; v + kTile <= vectors; v += kTile) {
        for (int token = 0; token < scan.tokens; ++token)
            scan_token<V, kTile, kErases, kReadsBefore>(scan, token, v * V::kLanes);
    }
    for (; v < vectors; ++v) {
        for (int token = 0; token < scan.tokens; ++token)
            scan_token<V, 1, kErases, kReadsBefore>(scan, token, v * V::kLanes);
    }
}

template <class V>
void scan_head(const HeadScan& scan) {
    if (scan.inputs[op::Recur::Probe].data != nullptr) {
        scan.reads_before_update ? scan_tokens<V, true, true>(scan) : scan_tokens<V, true, false>(scan);
    } else {
        scan.reads_before_update ? scan_tokens<V, false, true>(scan) : scan_tokens<V, false, false>(scan);
    }
}

template <class V>
[[gnu::flatten]] void scan_features(const FeatureScan& scan) {
    using Floats = typename V::Floats;
    for (int token = 0; token < scan.tokens; ++token) {
        const auto input = [&](op::Scan::Input which) { return scan.inputs[which].row(token); };
        const float* write = input(op::Scan::Write);
        const float* read = input(op::Scan::Read);
        sweep<V>(scan.features, [&](int i, int lanes) {
            const auto step = load<Floats>(input(op::Scan::StepSize) + i, lanes);
            const Floats added = step * load<Floats>(input(op::Scan::X) + i, lanes);
            Floats result{};
            for (int n = 0; n < scan.states; ++n) {
                const Floats decay = exponential<V>(step * load<Floats>(scan.rates.row(n) + i, lanes));
                const Floats state = V::fma(decay, load<Floats>(scan.state.row(n) + i), added * write[n]);
                store(scan.state.row(n) + i, state);
                result = V::fma(state, splat<Floats>(read[n]), result);
            }
            store(scan.results.row(token) + i, result, lanes);
        });
    }
}

template <class V>
[[gnu::flatten]] void convolve_rows(std::span<const float* const> rows, ConstView taps, int count, float* y) {
    using Floats = typename V::Floats;
    sweep<V>(count, [&](int i, int lanes) {
        Floats sum{};
        for (int tap = 0; const float* row : rows)
            sum = V::fma(load<Floats>(row + i, lanes), load<Floats>(taps.row(tap++) + i, lanes), sum);
        store(y + i, sum, lanes);
    });
}

}  // namespace quern::cpu
