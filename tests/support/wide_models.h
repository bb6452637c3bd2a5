#pragma once

#include "models/model.h"
#include "support/random_tensors.h"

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

}  // namespace quern::test
