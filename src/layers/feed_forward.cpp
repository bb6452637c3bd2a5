#include "layers/feed_forward.h"

#include "base/error.h"

namespace quern {

Function read_activation(const Config& config, Name name, Function fallback) {
    const std::optional<std::string> spelled = config.find<std::string>(name);
    if (!spelled) return fallback;
    if (*spelled == "silu" || *spelled == "swish") return Function::Silu;
    if (*spelled == "gelu_new" || *spelled == "gelu_fast" || *spelled == "gelu_pytorch_tanh") return Function::GeluTanh;
    if (*spelled == "gelu") return Function::GeluErf;
    if (*spelled == "relu") return Function::Relu;
    config.refuse(name,
                  fmt::format("is {}, which is not supported; use a model with silu, gelu or relu", quote(*spelled)));
}

}  // namespace quern
