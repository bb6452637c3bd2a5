#include "quantize/recipe.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <regex>
#include <set>

#include "base/error.h"
#include "checkpoint/config.h"
#include "layers/keys.h"
#include "quant/encode.h"

namespace quern {

namespace {

using enum TensorType;

// The tables below hold shell patterns for a tensor's stem, which is "attn_q" in "blk.0.attn_q.weight".

/// llama.cpp's operations take these only as F32, and so they do vectors.
constexpr const char* kAlwaysF32[] = {
    "*_norm",         "ffn_gate_inp",   "position_embd",        "altup_*_coef",
    "time_mix_first", "time_mix_w[12]", "time_mix_decay_w[12]", "time_mix_lerp_*",
    "time_mix_r_k",   "ssm_conv1d",     "ffn_gate_inp_shexp",   "token_types",
    "attn_rel_b",
};

/// Small matrices that steer much, and tables that are added to an image's patches.
constexpr const char* kNeverQuantized[] = {
    "altup_*",
    "laurel_*",
    "per_layer_model_proj",
    "time_mix_[wavg][012]",
    "patch_embd",
    "*tile_position_embd",
    "ssm_x",
    "ssm_dt",
    "ssm_alpha",
    "ssm_beta",
    "ssm_ba",
    "cls",
};

constexpr std::pair<const char*, Role> kLayerRoles[] = {
    {"attn_k", Role::Key},
    {"attn_v", Role::Value},
    {"attn_qkv", Role::Value},
    {"attn_output", Role::AttentionOutput},
    {"attn_o", Role::AttentionOutput},
    {"ffn_down*", Role::Down},
    {"attn_kv_a_mqa", Role::Value},
    {"attn_[kv]_b", Role::Value},
    {"ssm_out", Role::AttentionOutput},
};

/// The type with blocks of 32 that stands in for one with blocks of 256.
constexpr std::pair<TensorType, TensorType> kNarrower[] = {
    {Q6_K, Q8_0}, {Q5_K, Q5_1}, {Q4_K, Q5_0}, {IQ4_XS, IQ4_NL}, {Q3_K, Q4_0}, {Q2_K, Q4_0}, {TQ2_0, Q4_0},
};

constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kHead = "output.weight";

bool has_stem(std::string_view name, const char* pattern) {
    if (!name.ends_with(kWeight)) return false;
    name.remove_suffix(kWeight.size());
    return ::fnmatch(pattern, std::string(name.substr(name.rfind('.') + 1)).c_str(), 0) == 0;
}

bool has_stem_in(std::string_view name, std::span<const char* const> patterns) {
    return std::ranges::any_of(patterns, [&](const char* pattern) { return has_stem(name, pattern); });
}

bool is_embedding(std::string_view name) { return has_stem(name, "*token_embd"); }

/// Empty outside the text model's layers. An encoder's and its decoder's count alike.
std::optional<int> layer_of(std::string_view name) {
    for (const std::string_view prefix : {"blk.", "enc.blk.", "dec.blk."}) {
        if (!name.starts_with(prefix)) continue;
        int layer = 0;
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), layer);
        return layer;
    }
    return std::nullopt;
}

/// The type that keeps a tensor's values, and that a file can hold.
TensorType as_it_is(const Tensor& tensor) { return is_internal(tensor.type) ? F32 : tensor.type; }

/// Whether there is probably a better source. An FP8 folder is often the only one that is published.
bool needs_consent(TensorType source) { return is_quantized(source) && source != F8_E4M3_32 && source != F8_E4M3_128; }

TensorType type_that_fits(TensorType wanted, int64_t columns) {
    const auto fits = [&](TensorType type) { return columns % block_size(type)->weights == 0; };
    if (fits(wanted)) return wanted;
    for (const auto& [wide, narrow] : kNarrower) {
        if (wide == wanted && fits(narrow)) return narrow;
    }
    return F16;
}

std::regex compile(const std::string& pattern) {
    try {
        return std::regex(pattern, std::regex::icase);
    } catch (const std::regex_error&) {
        fail("{} is not a regular expression; give one such as attn_v or blk\\.[0-3]\\.ffn", quote(pattern));
    }
}

class Chooser {
public:
    Chooser(const Checkpoint& gguf, const Recipe& recipe) : recipe_(recipe), is_tied_(!gguf.tensors.contains(kHead)) {
        const Config config(gguf);
        const int heads = config.get(keys::kHeads, 0);
        const int key_heads = config.largest(keys::kKvHeads, heads);
        model_.query_heads_per_key = key_heads > 0 ? heads / key_heads : 0;
        model_.experts = config.get({"expert_count", ""}, 0);
        model_.has_imatrix = recipe.importance != nullptr;
        for (const auto& [name, tensor] : gguf.tensors) {
            if (const std::optional<int> layer = layer_of(name)) layers_[role_of(name)].insert(*layer);
        }
        for (const Recipe::Override& entry : recipe.overrides) patterns_.push_back(compile(entry.pattern));
        const bool head_differs = recipe.leave_head || (recipe.head_type && recipe.head_type != recipe.embedding_type);
        if (is_tied_ && recipe.embedding_type && head_differs)
            fail("this model's embedding is also its output tensor; give only one type for the two");
    }

    TensorType wanted_for(const Tensor& tensor) {
        const std::string& name = tensor.name;
        const bool needs_f32 = tensor.rows() == 1 || !name.ends_with(kWeight) || has_stem_in(name, kAlwaysF32);
        if (needs_f32) return is_quantized(tensor.type) ? as_it_is(tensor) : F32;
        if (has_stem_in(name, kNeverQuantized))
            return is_quantized(recipe_.mix.type) ? as_it_is(tensor) : recipe_.mix.type;

        // Other tables get the head's type by default, but are not the head.
        const bool is_head = name == (is_tied_ ? "token_embd.weight" : kHead);
        if (is_head && recipe_.leave_head) return as_it_is(tensor);
        if (is_embedding(name) && recipe_.embedding_type) return *recipe_.embedding_type;
        if (is_head && recipe_.head_type) return *recipe_.head_type;
        for (size_t i = 0; i < patterns_.size(); ++i) {
            if (!std::regex_search(name, patterns_[i])) continue;
            used_patterns_.insert(i);
            return recipe_.overrides[i].type;
        }
        return recipe_.pure ? recipe_.mix.type : recipe_.mix.type_at(place_of(name));
    }

    void check_all_used() const {
        for (size_t i = 0; i < patterns_.size(); ++i) {
            if (used_patterns_.contains(i)) continue;
            fail("the pattern {} sets the type of no tensor; --dry-run without it lists their names",
                 quote(recipe_.overrides[i].pattern));
        }
    }

private:
    Role role_of(std::string_view name) const {
        if (name == kHead) return Role::Head;
        if (is_embedding(name)) return is_tied_ ? Role::Head : Role::Embedding;
        for (const auto& [stem, role] : kLayerRoles) {
            if (layer_of(name) && has_stem(name, stem)) return role;
        }
        return Role::Other;
    }

    Place place_of(std::string_view name) const {
        Place place = model_;
        place.role = role_of(name);
        if (const std::optional<int> layer = layer_of(name)) {
            const std::set<int>& layers = layers_.at(place.role);
            place.layer = static_cast<int>(std::distance(layers.begin(), layers.find(*layer)));
            place.layers = static_cast<int>(layers.size());
        }
        return place;
    }

    const Recipe& recipe_;
    bool is_tied_;
    Place model_;                           // what all places share
    std::map<Role, std::set<int>> layers_;  // that have a matrix of each role
    std::vector<std::regex> patterns_;
    std::set<size_t> used_patterns_;
};

}  // namespace

TypeChoices choose_types(const Checkpoint& gguf, const Recipe& recipe) {
    QUERN_ASSERT(gguf.format == Checkpoint::Format::Gguf);
    Chooser chooser(gguf, recipe);
    TypeChoices choices;
    for (const auto& [name, tensor] : gguf.tensors) {
        require_runnable(tensor, gguf.path.string());
        const TensorType wanted = chooser.wanted_for(tensor);
        const TensorType type = type_that_fits(wanted, tensor.columns());
        QUERN_ASSERT(type == tensor.type || can_encode(type));
        if (type != tensor.type && needs_consent(tensor.type) && !recipe.allow_requantize) {
            fail(
                "tensor {} is already quantized, as {}, so its error would carry over; start from an F16, BF16 or F32 "
                "model, or pass --allow-requantize",
                quote(name), tensor.type_name);
        }
        choices[name] = {wanted, type};
    }
    chooser.check_all_used();
    return choices;
}

}  // namespace quern
