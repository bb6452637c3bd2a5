#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf.h"
#include "hub/hub.h"

namespace quern::hub {

void add_projector(Checkpoint& checkpoint, const std::string& model, const std::string& file) {
    if (!file.empty()) return checkpoint.add_projector(file);
    // Other projectors, such as LLaVA's, come with a text model that runs without them.
    const std::optional<std::filesystem::path> stored = locate_projector(model, {});
    if (stored && read_gguf_metadata(*stored).find<std::string>("general.architecture") == checkpoint.family())
        checkpoint.add_projector(*stored);
}

}  // namespace quern::hub
