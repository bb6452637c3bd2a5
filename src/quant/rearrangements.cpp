// Each function lists a type's fields: an item's width, its place in the base format, and its place as stored.
// bit_map.h explains the patterns, and formats/ the fields.
#include "quant/rearrangements.h"

#include <algorithm>
#include <array>

namespace quern {

namespace {

// The orders of 256 codes in the base formats.
constexpr std::string_view kNibblesBy16 = "765 3210.4";
constexpr std::string_view kNibblesBy32 = "76 43210.5";
constexpr std::string_view kPairs = "7 43210.65";
constexpr std::string_view kBits = "43210.765";

// Their usual orders when interleaved, where the rows take turns with four bytes each.
constexpr std::string_view kMixedNibbles = "76524 r 10.3";
constexpr std::string_view kMixedPairs = "7654 r 10.32";
constexpr std::string_view kMixedBits = "765 r 10.432";

/// A stored block starts with each row's F16 step.
void step(BitMap& map, int to = 0) { map.copy(16, {to, ""}, {0, "r-"}); }

/// A byte for each of 8 groups.
void group_bytes(BitMap& map, int to, int from) { map.copy(8, {to, "210"}, {from, "210 r"}); }

// Blocks of 32 and 64

void q4_0(BitMap& map) {
    step(map);
    map.copy(8, {2, "3210"}, {2 * map.rows(), "32 r 10"});
}

/// llama.cpp's retired interleavings hold signed nibbles.
void q4_0_signed_by_4(BitMap& map) {
    q4_0(map);
    map.invert({2, "3210.4", 3});
}

void q4_0_signed_by_8(BitMap& map) {
    step(map);
    map.copy(8, {2, "3210"}, {2 * map.rows(), "3 r 210"});
    map.invert({2, "3210.4", 3});
}

void mxfp4(BitMap& map) {
    map.copy(8, {0, ""}, {0, "r"});
    map.copy(8, {1, "3210"}, {8, "32 r 10"});
}

void iq4_nl(BitMap& map) {
    step(map);
    map.copy(4, {2, "3210.4"}, {8, kMixedNibbles});
}

void q5_0(BitMap& map) {
    step(map);
    map.copy(1, {2, "43.210"}, {8, "r 10.324"});
    map.copy(4, {6, "3210.4"}, {24, kMixedNibbles});
}

void q6_0(BitMap& map) {
    step(map);
    map.copy(2, {2, "210.34"}, {8, kMixedPairs});
    map.copy(4, {10, "3210.4"}, {40, kMixedNibbles});
}

/// Becomes `kBlocks` blocks of Q8_0, which share the step.
template <int kBlocks>
void q8_0(BitMap& map) {
    for (int block = 0; block < kBlocks; ++block) {
        step(map, 34 * block);
        map.copy(8, {34 * block + 2, "43210"}, {(2 + 32 * block) * map.rows(), "432 r 10"});
    }
}

void q8_k_unsigned(BitMap& map) {
    q8_0<8>(map);
    for (int block = 0; block < 8; ++block) map.invert({34 * block + 2, "43210", 7});
}

void q8_kv(BitMap& map) { map.copy(8, {0, "43210"}, {0, "432 r 10"}); }

void bf16(BitMap& map) { map.copy(16, {0, "0-"}, {0, "r 0-"}); }

void iq2_bn(BitMap& map) { map.copy(2, {0, "3210.54"}, {0, kMixedPairs}); }

/// Each quarter of 128 weights has one pair of bits in 32 bytes, from the top down.
void i2_s(BitMap& map) {
    for (int quarter = 0; quarter < 4; ++quarter)
        map.copy(2, {quarter / 2 * 16, "3210.-4", quarter % 2 * 4}, {0, "43210", 6 - 2 * quarter});
}

// K-quants

void q2_k(BitMap& map) {
    map.copy(16, {80, "0-"}, {0, "0 r-"});
    map.copy(8, {0, "3210"}, {16, "3210 r"});
    map.copy(2, {16, kPairs}, {80, kMixedPairs});
}

void q3_k(BitMap& map) {
    step(map, 108);
    map.copy(2, {104, "10.32"}, {8, "10 r.32"});
    map.copy(4, {96, "210.3"}, {24, "210 r.3"});
    map.copy(1, {0, kBits}, {56, kMixedBits});
    map.copy(2, {32, kPairs}, {184, kMixedPairs});
}

/// The two steps, then 8 scales and 8 mins: their top pairs, and the low nibbles of groups 0-3 and of groups 4-7.
void six_bit_scales(BitMap& map) {
    map.copy(16, {0, "0-"}, {0, "0 r-"});
    map.copy(2, {4, "310.-2", 4}, {16, "10 r.23"});
    map.copy(4, {4, "310"}, {32, "10 r.3"});
    map.copy(4, {12, "10.3"}, {48, "10 r.3"});
}

void q4_k(BitMap& map) {
    six_bit_scales(map);
    map.copy(4, {16, kNibblesBy32}, {64, kMixedNibbles});
}

void q5_k(BitMap& map) {
    six_bit_scales(map);
    map.copy(1, {16, kBits}, {64, "765 r 10.423"});
    map.copy(4, {48, kNibblesBy32}, {192, kMixedNibbles});
}

void q6_k(BitMap& map) {
    step(map, 208);
    map.copy(8, {192, "3210"}, {8, "3210 r"});
    map.copy(2, {128, kPairs}, {72, "7654 r 10.23"});
    map.copy(4, {0, "7 543210.6"}, {328, kMixedNibbles});
}

// Uneven levels

void iq4_xs(BitMap& map) {
    step(map);
    map.copy(2, {2, "2.10"}, {16, "0 r.21"});
    map.copy(4, {4, "21.0"}, {32, "10 r.2"});
    map.copy(4, {8, kNibblesBy16}, {64, "76543 r 10.2"});
}

void step_and_flags(BitMap& map) {
    step(map);
    map.copy(1, {2, "3.210"}, {8, "0 r.321"});
}

void scale_nibbles(BitMap& map, int to, int from) { map.copy(4, {to, "321.0"}, {from, "210 r.3"}); }

void iq2_k(BitMap& map) {
    step_and_flags(map);
    scale_nibbles(map, 4, 16);
    map.copy(2, {12, kPairs}, {48, kMixedPairs});
}

void iq3_k(BitMap& map) {
    step_and_flags(map);
    map.copy(1, {4, "3.210"}, {16, "0 r.321"});
    scale_nibbles(map, 6, 24);
    map.copy(2, {14, kPairs}, {56, kMixedPairs});
    map.copy(1, {78, kBits}, {312, kMixedBits});
}

void iq4_k_scales(BitMap& map) {
    step_and_flags(map);
    map.copy(2, {4, "32.10"}, {16, "10 r.32"});
    scale_nibbles(map, 8, 32);
}

void iq5_codes(BitMap& map, int to, int from) {
    map.copy(4, {to, kNibblesBy32}, {from, kMixedNibbles});
    map.copy(1, {to + 128, kBits}, {from + 512, "765 r 10.243"});
}

void iq4_k(BitMap& map) {
    iq4_k_scales(map);
    map.copy(4, {16, kNibblesBy16}, {64, kMixedNibbles});
}

void iq5_k(BitMap& map) {
    iq4_k_scales(map);
    iq5_codes(map, 16, 64);
}

void iq4_ks(BitMap& map) {
    group_bytes(map, 0, 0);
    map.copy(4, {8, kNibblesBy16}, {32, kMixedNibbles});
}

void iq5_ks(BitMap& map) {
    group_bytes(map, 0, 0);
    iq5_codes(map, 8, 32);
}

// Codebooks

/// Seven signs are stored as their running XOR, so each is the XOR of two neighbours.
void signs(BitMap& map, Places to, Places from) {
    map.copy(7, to, from);
    ++to.bit;
    map.copy(6, to, from);
}

/// A group's word of signs and scale comes from four bytes, each a bit of the scale under seven signs.
void signs_and_scales(BitMap& map, int to, std::string_view words) {
    for (int i = 0; i < 4; ++i) {
        map.copy(1, {to, words, 28 + i}, {8 + i, "210 r--"});
        signs(map, {to, words, 7 * i}, {8 + i, "210 r--", 1});
    }
}

void iq2_xxs(BitMap& map) {
    step(map);
    signs_and_scales(map, 6, "210---");
    map.copy(8, {2, "432-10"}, {136, "432 r 10"});
}

void iq2_xs(BitMap& map) {
    step(map);
    map.copy(9, {2, "43210-"}, {8, "432 r 10-"});
    signs(map, {2, "43210-", 9}, {8, "432 r 10-", 9});
    group_bytes(map, 66, 264);
}

void iq2_s(BitMap& map) {
    step(map);
    map.copy(8, {2, "43210"}, {8, "432 r 10"});
    group_bytes(map, 66, 136);
    map.copy(8, {34, "43210"}, {168, "432 r 10"});
    group_bytes(map, 74, 296);
}

void iq3_xxs(BitMap& map) {
    step(map);
    signs_and_scales(map, 66, "210--");
    map.copy(8, {2, "543210"}, {136, "543 r 210"});
}

void iq3_s(BitMap& map) {
    step(map);
    map.copy(8, {2, "543210"}, {8, "543 10 2 r"});
    group_bytes(map, 66, 264);
    map.copy(1, {74, "76543.210"}, {296, kMixedBits});
    map.copy(4, {106, "21.0"}, {424, "10 r.2"});
}

void iq1_s(BitMap& map) {
    map.copy(8, {0, "10"}, {0, "10 r"});
    map.copy(16, {4, ""}, {16, "r-"});
}

void iq1_m(BitMap& map) {
    for (int byte = 0; byte < 7; ++byte) map.copy(8, {byte, ""}, {4 * byte, "r"});
}

using enum TensorType;

constexpr auto kRearrangements = std::to_array<Rearrangement>({
    {"Q4_0_4_4", Q4_0, 4, {32, 18}, q4_0_signed_by_4},
    {"Q4_0_4_8", Q4_0, 4, {32, 18}, q4_0_signed_by_8},
    {"Q4_0_8_8", Q4_0, 8, {32, 18}, q4_0_signed_by_8},
    {"Q4_0_R8", Q4_0, 8, {32, 18}, q4_0},
    {"Q5_0_R4", Q5_0, 4, {32, 22}, q5_0},
    {"Q6_0_R4", Q6_0, 4, {32, 26}, q6_0},
    {"Q8_0_R8", Q8_0, 8, {32, 34}, q8_0<1>},
    {"Q8_K_R8", Q8_0, 8, {256, 258}, q8_0<8>},
    {"Q8_K_R16", Q8_0, 16, {256, 258}, q8_k_unsigned},
    {"Q8_KV_R8", Q8_KV, 8, {32, 32, 4}, q8_kv},
    {"BF16_R16", BF16, 16, {2, 4}, bf16},
    {"MXFP4_R8", MXFP4, 8, {32, 17}, mxfp4},
    {"IQ2_BN_R4", IQ2_BN, 4, {64, 16, 4}, iq2_bn},
    {"I2_S", IQ2_BN, 1, {128, 32}, i2_s, 32},
    {"Q2_K_R4", Q2_K, 4, {256, 84}, q2_k},
    {"Q3_K_R4", Q3_K, 4, {256, 110}, q3_k},
    {"Q4_K_R4", Q4_K, 4, {256, 144}, q4_k},
    {"Q5_K_R4", Q5_K, 4, {256, 176}, q5_k},
    {"Q6_K_R4", Q6_K, 4, {256, 210}, q6_k},
    {"IQ4_NL_R4", IQ4_NL, 4, {32, 18}, iq4_nl},
    {"IQ4_XS_R8", IQ4_XS, 8, {256, 136}, iq4_xs},
    {"IQ2_K_R4", IQ2_K, 4, {256, 76}, iq2_k},
    {"IQ3_K_R4", IQ3_K, 4, {256, 110}, iq3_k},
    {"IQ4_K_R4", IQ4_K, 4, {256, 144}, iq4_k},
    {"IQ5_K_R4", IQ5_K, 4, {256, 176}, iq5_k},
    {"IQ4_KS_R4", IQ4_KS, 4, {256, 136, 4}, iq4_ks},
    {"IQ5_KS_R4", IQ5_KS, 4, {256, 168, 4}, iq5_ks},
    {"IQ1_S_R4", IQ1_S_32, 4, {32, 6, 2}, iq1_s},
    {"IQ1_M_R4", IQ1_M_32, 4, {32, 7, 2}, iq1_m},
    {"IQ2_XXS_R4", IQ2_XXS, 4, {256, 66}, iq2_xxs},
    {"IQ2_XS_R4", IQ2_XS, 4, {256, 74}, iq2_xs},
    {"IQ2_S_R4", IQ2_S, 4, {256, 82}, iq2_s},
    {"IQ3_XXS_R4", IQ3_XXS, 4, {256, 98}, iq3_xxs},
    {"IQ3_S_R4", IQ3_S, 4, {256, 110}, iq3_s},
});

}  // namespace

const Rearrangement* find_rearrangement(TensorType type) {
    const auto* found = std::ranges::find(kRearrangements, type_name(type), &Rearrangement::name);
    return found != kRearrangements.end() ? found : nullptr;
}

}  // namespace quern
