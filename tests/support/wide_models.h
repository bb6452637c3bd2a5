#pragma once

#include "models/model.h"
#include "support/random_tensors.h"
#include "support/scratch_folder.h"

namespace quern::test {

/// Random weights at sizes that every type divides. The matrices whose rows do divide take `types` in turn.
inline Model random_wide_model(const std::filesystem::path& folder, const std::vector<TensorType>& types) {
    std::minstd_rand random;
    size_t matrices = 0;
    Checkpoint checkpoint;
    checkpoint.format = Checkpoint::Format::Safetensors;
    checkpoint.settings = Metadata::from_json_file(folder / "wide.json");
    checkpoint.make_tensor = [&](const std::string&, const Shape& shape) {
        if (shape.size() == 1) return Tensor::of_floats(shape, random_values(shape[0], random));
        TensorType type = types[matrices++ % types.size()];
        if (shape.back() % block_size(type)->weights != 0) type = TensorType::F16;
        const int64_t rows = std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
        Tensor tensor = random_matrix(type, rows, shape.back(), random);
        tensor.shape = shape;
        return tensor;
    };
    return Model::trace(checkpoint);
}

/// Eight layers of 0.5 MB of dense weights, with a mixture of 1.6 MB in each.
inline Model mixture_model(const std::vector<TensorType>& types = {TensorType::F16}) {
    ScratchFolder folder;
    folder.write("wide.json", R"({"model_type": "qwen3_moe", "vocab_size": 1000, "hidden_size": 256,
        "intermediate_size": 64, "moe_intermediate_size": 128, "num_experts": 8, "num_experts_per_tok": 2,
        "num_hidden_layers": 8, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64,
        "max_position_embeddings": 20000, "rms_norm_eps": 1e-6, "rope_theta": 10000, "tie_word_embeddings": false})");
    return random_wide_model(folder.path(), types);
}

}  // namespace quern::test
