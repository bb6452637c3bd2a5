#pragma once

#include <fmt/format.h>

#include "quantize/recipe.h"
#include "support/random_tensors.h"

namespace quern::test {

struct LlamaSizes {
    int64_t layers = 1;
    int64_t width = 256;
    int64_t hidden = 512;
    int64_t vocabulary = 40;
    bool is_tied = false;
    bool has_values = true;  ///< Choosing types needs only shapes.
};

/// A GGUF model in F32, with four query heads to each key.
inline Checkpoint small_llama(const LlamaSizes& sizes) {
    const auto [layers, width, hidden, vocabulary, is_tied, has_values] = sizes;
    Checkpoint model;
    model.settings.set("general.architecture", "llama");
    model.settings.set("llama.block_count", layers);
    model.settings.set("llama.embedding_length", width);
    model.settings.set("llama.feed_forward_length", hidden);
    model.settings.set("llama.context_length", int64_t{64});
    model.settings.set("llama.attention.head_count", int64_t{4});
    model.settings.set("llama.attention.head_count_kv", int64_t{1});
    model.settings.set("llama.attention.layer_norm_rms_epsilon", 1e-5);

    std::minstd_rand random;
    const auto add = [&](const std::string& name, const Shape& shape) {
        Tensor tensor;
        tensor.shape = shape;
        if (sizes.has_values) tensor = Tensor::of_floats(shape, random_values(tensor.elements(), random));
        tensor.name = name + ".weight";
        model.tensors[tensor.name] = tensor;
    };
    add("token_embd", {vocabulary, width});
    add("output_norm", {width});
    if (!is_tied) add("output", {vocabulary, width});
    for (int layer = 0; layer < layers; ++layer) {
        const std::string block = fmt::format("blk.{}.", layer);
        for (const char* name : {"attn_norm", "ffn_norm"}) add(block + name, {width});
        for (const char* name : {"attn_q", "attn_output"}) add(block + name, {width, width});
        for (const char* name : {"attn_k", "attn_v"}) add(block + name, {width / 4, width});
        for (const char* name : {"ffn_gate", "ffn_up"}) add(block + name, {hidden, width});
        add(block + "ffn_down", {width, hidden});
    }
    return model;
}

inline Recipe recipe_for(std::string_view mix) { return {*Mix::find(mix)}; }

}  // namespace quern::test
