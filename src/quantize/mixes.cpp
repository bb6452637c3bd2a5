#include "quantize/mixes.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/ascii.h"

namespace quern {

namespace {

using enum TensorType;

constexpr Mix kMixes[] = {
    {"F32", 0, F32},      {"F16", 1, F16},      {"BF16", 32, BF16},   {"Q8_0", 7, Q8_0},      {"Q6_K", 18, Q6_K},
    {"Q5_1", 9, Q5_1},    {"Q5_K_M", 17, Q5_K}, {"Q5_K_S", 16, Q5_K}, {"Q5_0", 8, Q5_0},      {"Q4_1", 3, Q4_1},
    {"Q4_K_M", 15, Q4_K}, {"Q4_K_S", 14, Q4_K}, {"Q4_0", 2, Q4_0},    {"IQ4_NL", 25, IQ4_NL}, {"IQ4_XS", 30, IQ4_XS},
    {"Q3_K_L", 13, Q3_K}, {"Q3_K_M", 12, Q3_K}, {"Q3_K_S", 11, Q3_K}, {"Q2_K", 10, Q2_K},     {"Q2_K_S", 21, Q2_K},
    {"TQ2_0", 37, TQ2_0},
};

bool always(const Place& /*at*/) { return true; }
bool first_two(const Place& at) { return at.layer < 2; }
bool first_four(const Place& at) { return at.layer < 4; }
bool first_sixteenth(const Place& at) { return at.layer < at.layers / 16; }
bool first_eighth(const Place& at) { return at.layer < at.layers / 8; }
bool first_eighth_with_imatrix(const Place& at) { return first_eighth(at) && at.has_imatrix; }
bool first_eighth_without_imatrix(const Place& at) { return first_eighth(at) && !at.has_imatrix; }
/// About half of the layers.
bool ends_and_every_third(const Place& at) {
    return first_eighth(at) || at.layer >= at.layers * 7 / 8 || (at.layer - at.layers / 8) % 3 == 2;
}

// In such models these matrices are a small part of the whole, so more bits cost little.
bool widely_shared(const Place& at) { return at.query_heads_per_key >= 4; }
bool like_llama_70b(const Place& at) { return at.layers == 80 && widely_shared(at); }
bool eight_experts(const Place& at) { return at.experts == 8; }

struct Exception {
    Role role;
    const char* mixes;  ///< A shell pattern for their names.
    bool (*where)(const Place&);
    TensorType type;
};

/// Where a quantized mix departs from its own type. The first row that applies wins.
constexpr Exception kExceptions[] = {
    {Role::Head, "Q8_0", always, Q8_0},
    {Role::Head, "*", always, Q6_K},
    {Role::Embedding, "TQ2_0", always, Q4_K},

    {Role::Key, "*", eight_experts, Q8_0},

    {Role::Value, "*", eight_experts, Q8_0},
    {Role::Value, "Q[45]_K_M", ends_and_every_third, Q6_K},
    {Role::Value, "Q[234]_K*", like_llama_70b, Q5_K},
    {Role::Value, "Q4_K_S", first_four, Q5_K},
    {Role::Value, "IQ4_*", widely_shared, Q5_K},
    {Role::Value, "Q3_K_L", always, Q5_K},
    {Role::Value, "Q3_K_M", first_two, Q5_K},
    {Role::Value, "Q3_K_M", always, Q4_K},
    {Role::Value, "Q2_K*", widely_shared, Q4_K},
    {Role::Value, "Q2_K", always, Q3_K},

    {Role::AttentionOutput, "Q[34]_K_[SM]", eight_experts, Q5_K},
    {Role::AttentionOutput, "IQ4_*", eight_experts, Q5_K},
    {Role::AttentionOutput, "Q3_K_L", eight_experts, Q3_K},
    {Role::AttentionOutput, "Q2_K", eight_experts, Q5_K},
    {Role::AttentionOutput, "Q3_K_L", always, Q5_K},
    {Role::AttentionOutput, "Q3_K_M", always, Q4_K},
    {Role::AttentionOutput, "Q2_K", always, Q3_K},

    {Role::Down, "Q[45]_K_M", ends_and_every_third, Q6_K},
    {Role::Down, "Q5_0", first_eighth_with_imatrix, Q5_1},
    {Role::Down, "Q4_K_S", first_eighth, Q5_K},
    {Role::Down, "Q4_0", first_eighth_with_imatrix, Q4_1},
    {Role::Down, "IQ4_*", first_eighth_without_imatrix, Q5_K},
    {Role::Down, "Q3_K_L", always, Q5_K},
    {Role::Down, "Q3_K_M", first_sixteenth, Q5_K},
    {Role::Down, "Q3_K_M", always, Q4_K},
    {Role::Down, "Q2_K", always, Q3_K},
    {Role::Down, "Q2_K_S", first_eighth, Q4_K},
};

}  // namespace

const Mix* Mix::find(std::string_view name) {
    const std::string upper = ascii_upper(name);
    for (const std::string& spelling : {upper, upper + "_M"}) {
        if (const Mix* mix = std::ranges::find(kMixes, spelling, &Mix::name); mix != std::end(kMixes)) return mix;
    }
    return nullptr;
}

std::string Mix::names() {
    std::string names;
    for (const Mix& mix : kMixes) names.append(names.empty() ? "" : ", ").append(mix.name);
    return names;
}

TensorType Mix::type_at(const Place& place) const {
    if (!is_quantized(type)) return type;
    for (const Exception& row : kExceptions) {
        if (row.role == place.role && ::fnmatch(row.mixes, std::string(name).c_str(), 0) == 0 && row.where(place))
            return row.type;
    }
    return type;
}

}  // namespace quern
