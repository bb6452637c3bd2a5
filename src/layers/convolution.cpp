#include "layers/convolution.h"

namespace quern {

int read_taps(const Config& config, std::string_view folder_key) {
    const Name key{"ssm.conv_kernel", folder_key};
    const int taps = config.size(key, 4, op::Convolve::kMostTaps);
    if (taps == 1) config.refuse(key, "is 1, which is no convolution; correct the file or fetch it again");
    return taps;
}

Value causal_convolution(const Weights& weights, int taps, Value x) {
    return convolve(x, turned_over(weights.values("weight", {x.width(), taps}), taps));
}

Constant turned_over(const std::vector<float>& values, int columns) {
    const size_t rows = values.size() / columns;
    std::vector<float> turned(values.size());
    for (size_t i = 0; i < values.size(); ++i) turned[i % columns * rows + i / columns] = values[i];
    return make_constant(std::move(turned));
}

}  // namespace quern
