#include "adapters/control_vector.h"

#include <fmt/format.h>

#include <charconv>

#include "base/error.h"
#include "base/finite.h"
#include "checkpoint/gguf.h"

namespace quern {

namespace {

int layer_of(std::string_view name, const std::string& origin) {
    constexpr std::string_view kPrefix = "direction.";
    int layer = 0;
    const char* end = name.data() + name.size();
    if (!name.starts_with(kPrefix) || std::from_chars(name.data() + kPrefix.size(), end, layer).ptr != end ||
        layer < 1) {
        fail("{} has a tensor {}, where a control vector has only direction.1 and up; name a control vector's file",
             origin, quote(name));
    }
    return layer;
}

}  // namespace

Adapter read_control_vector(const std::filesystem::path& path, const Model& model, LayerRange layers) {
    const std::string origin = path.string();
    const int layer_count = static_cast<int>(model.graph.layer_ends.size());
    const GgufFile file = read_gguf(path);
    Adapter adapter;
    for (const auto& [name, tensor] : file.tensors) {
        const int layer = layer_of(name, origin);
        require_runnable(tensor, origin);
        if (layer > layer_count || tensor.rows() != 1 || tensor.columns() != model.embedding_width) {
            fail(
                "{} is for another model: tensor {} has shape [{}], and this one has {} layers of width {}; use a "
                "control vector that was made for it",
                origin, quote(name), fmt::join(tensor.shape, ", "), layer_count, model.embedding_width);
        }
        const std::vector<float> values = tensor.decode_all();
        if (!all_finite(values))
            fail("{}: tensor {} holds NaN or infinity; make the control vector again", origin, quote(name));
        // Some tools write one direction past the last layer, which llama.cpp does not apply either.
        if (layer >= layers.first && layer <= layers.last && layer < layer_count) adapter.directions[layer] = values;
    }
    if (adapter.directions.empty())
        fail("{} has no direction for the chosen layers; widen the range, or name another file", origin);
    return adapter;
}

}  // namespace quern
