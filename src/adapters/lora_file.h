// A LoRA adapter as its files hold it, before it meets a model.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"

namespace quern {

struct LoraFile {
    /// Each is a matrix, or a stack with one for each of the model's.
    struct Pair {
        std::optional<Tensor> down;  ///< {rank, inputs}, or for a lookup {table rows, rank}.
        std::optional<Tensor> up;    ///< {outputs, rank}
        float scale = 1;
        bool is_lookup = false;
    };

    std::string origin;
    Checkpoint::Format format = Checkpoint::Format::Gguf;
    std::string architecture;           ///< Only GGUF says.
    std::map<std::string, Pair> pairs;  ///< By the name of the model's tensor. Each has both halves.
    /// Likewise, whole tensors that were saved with the adapter. PEFT does that with embeddings, changed or not.
    TensorMap copies{};
};

/// `path` is a GGUF adapter, a PEFT folder, or the safetensors file in one.
LoraFile read_lora_file(const std::filesystem::path& path);

}  // namespace quern
