#include "cli/content.h"

#include "base/files.h"
#include "cli/outputs.h"

namespace quern::cli {

namespace fs = std::filesystem;

Digest content_of(Digest stored, const Arguments& arguments) {
    Hasher hasher;
    const auto add_files = [&](const fs::path& input) {
        for (const fs::path& file : files_of(input)) {
            if (fs::is_regular_file(file)) hasher.add(read_file(file));
        }
    };
    hasher.add(stored);
    if (arguments.quant.mix) hasher.add(arguments.quant.mix->name);
    if (!arguments.quant.imatrix.empty()) add_files(arguments.quant.imatrix);
    for (const AdapterFlags::File& lora : arguments.adapters.loras) {
        const fs::path path = lora.path;
        add_files(path);
        if (path.extension() == ".safetensors") add_files(path.parent_path() / "adapter_config.json");
    }
    for (const AdapterFlags::File& vector : arguments.adapters.control_vectors) add_files(vector.path);
    if (const auto& layers = arguments.adapters.layers) hasher.add(layers->first).add(layers->last);
    return hasher.digest();
}

}  // namespace quern::cli
