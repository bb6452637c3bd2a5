#include "engine/logit_scans.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace quern {

namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// e to the x, for x up to 0, with no branch or call. Below -60 it stays at a value too small to count.
[[gnu::always_inline]] inline float rough_exp(float x) {
    // Of two floats that are not positive, the lower has the larger bits. Comparing them as floats would branch.
    const auto bounded = std::bit_cast<float>(std::min(std::bit_cast<uint32_t>(x), std::bit_cast<uint32_t>(-60.0F)));
    constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
    const float octaves = bounded * std::numbers::log2e_v<float>;
    const float whole = octaves + kRounder;
    const float r = (octaves - (whole - kRounder)) * std::numbers::ln2_v<float>;
    const float series =
        1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720))))));
    return std::bit_cast<float>(std::bit_cast<uint32_t>(series) + (std::bit_cast<uint32_t>(whole) << 23));
}

}  // namespace

float WeightScale::weight(float logit) const { return std::exp((logit - best) / temperature); }

float WeightScale::logit_below(float weight) const {
    if (weight < std::numeric_limits<float>::min()) return -kInfinity;
    return std::nextafter(best + temperature * std::log(0.99F * weight), -kInfinity);
}

double WeightScale::total_above(std::span<const float> logits, float cut) const {
    double total = 0;
    for_each_above(logits, cut, [&](Token /*token*/, float logit) { total += weight(logit); });
    return total;
}

double WeightScale::rough_total(std::span<const float> logits) const {
    std::array<double, kScanBlock> lanes{};
    for (; logits.size() >= kScanBlock; logits = logits.subspan(kScanBlock)) {
        for (size_t i = 0; i < kScanBlock; ++i) lanes[i] += rough_exp((logits[i] - best) / temperature);
    }
    return std::accumulate(lanes.begin(), lanes.end(), total_above(logits, -kInfinity));
}

float WeightScale::cut_to_pass(std::span<const float> logits, double total) const {
    for (int octave = 4; octave <= 40; octave += 2) {
        const float cut = logit_below(std::ldexp(1.0F, -octave));
        if (total_above(logits, cut) > total) return cut;
    }
    return -kInfinity;
}

}  // namespace quern
