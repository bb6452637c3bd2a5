// SmolLM3 is Llama in which every fourth layer has no position embedding. Those layers may have a window instead.
#include "base/error.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

/// GGUF stores neither setting, and always means every fourth.
std::set<int> read_layers_without_rope(const Config& config) {
    constexpr Name kUsesRope{"", "no_rope_layers"};  // despite its name, 1 means that the layer has RoPE
    const auto uses_rope = config.find<std::vector<int64_t>>(kUsesRope);
    if (uses_rope && std::ssize(*uses_rope) < config.layers()) {
        config.refuse(kUsesRope,
                      fmt::format("should list {} layers; correct the file or fetch it again", config.layers()));
    }
    const int interval = config.size({"", "no_rope_layer_interval"}, 4);
    std::set<int> layers;
    for (int layer = 0; layer < config.layers(); ++layer) {
        if (uses_rope ? (*uses_rope)[layer] == 0 : (layer + 1) % interval == 0) layers.insert(layer);
    }
    return layers;
}

}  // namespace

Value smollm3(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant = read_llama(config);
    variant.rope.default_base = config.by_format(1e4, 2e6);
    variant.layers_without_rope = read_layers_without_rope(config);
    if (config.get({"", "use_sliding_window"}, false) && config.has(keys::kWindow)) {
        variant.windows = read_layer_windows(config, config.size(keys::kWindow),
                                             [&](int layer) { return variant.layers_without_rope.contains(layer); });
    }
    return llama_decoder(graph, config, root, variant);
}

}  // namespace quern::models
