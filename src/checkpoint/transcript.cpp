#include "checkpoint/transcript.h"

#include <utility>

#include "checkpoint/name.h"

namespace quern {

std::vector<std::string> Binding::folder_names() const {
    std::vector<std::string> names(1);
    for (const std::string& component : folder_path) {
        for (const std::string& start : std::exchange(names, {})) {
            for (const std::string& next : Name("", component).spellings(Checkpoint::Format::Safetensors))
                names.push_back(std::string(start).append(start.empty() || next.empty() ? "" : ".").append(next));
        }
    }
    return names;
}

GgufChange Transcript::change_of(const Binding& binding) const {
    // Starts are whole components, and none is within another.
    auto found = changes.upper_bound(binding.gguf_name);
    if (found == changes.begin() || !binding.gguf_name.starts_with((--found)->first)) return {};
    return found->second;
}

}  // namespace quern
