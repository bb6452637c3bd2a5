#pragma once

#include <filesystem>

#include "adapters/adapter.h"
#include "adapters/lora_file.h"

namespace quern {

/// The adapter and the model may be in different formats. One that was made for another model is refused.
Adapter fit_lora(const LoraFile& file, const Model& model);

inline Adapter read_lora(const std::filesystem::path& path, const Model& model) {
    return fit_lora(read_lora_file(path), model);
}

}  // namespace quern
