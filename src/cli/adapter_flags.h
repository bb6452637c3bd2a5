// LoRA adapters and control vectors on the command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "adapters/control_vector.h"

namespace quern::cli {

class Flags;

struct AdapterFlags {
    struct File {
        std::string path;
        float strength = 1;
    };

    void declare(Flags& flags);
    /// The checkpoint's model, with each of the adapters.
    Model trace(const Checkpoint& checkpoint) const;

    std::vector<File> loras;
    std::vector<File> control_vectors;
    std::optional<LayerRange> layers;
};

/// llama.cpp gives some of these flags two words. This joins them with a colon, which is its newer form.
void join_adapter_values(std::vector<std::string>& words);

}  // namespace quern::cli
