#include "layers/norm.h"

#include "layers/keys.h"

namespace quern {

float read_rms_epsilon(const Config& config) {
    return static_cast<float>(config.positive(keys::kRmsEpsilon, config.by_format<std::optional<double>>({}, 1e-6)));
}

float read_layer_epsilon(const Config& config, double fallback) {
    return static_cast<float>(config.positive(keys::kLayerEpsilon, fallback));
}

}  // namespace quern
