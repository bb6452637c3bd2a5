#include "checkpoint/config.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace quern {

std::vector<std::string> Config::keys(Name name) const {
    std::vector<std::string> spellings = name.spellings(checkpoint_->format);
    if (checkpoint_->format == Checkpoint::Format::Gguf) {
        for (std::string& spelling : spellings) spelling.insert(0, checkpoint_->family() + ".");
    }
    return spellings;
}

std::string Config::key(Name name) const {
    const std::vector<std::string> all = keys(name);
    const auto used = std::ranges::find_if(all, [&](const std::string& key) { return checkpoint_->settings.has(key); });
    return used != all.end() ? *used : all.front();
}

int Config::size(Name name, std::optional<int> fallback, int largest) const {
    const int value = fallback ? get(name, *fallback) : get<int>(name);
    if (value < 1 || value > largest) {
        refuse(name, fmt::format("is {}, outside 1 to {}; correct the file or fetch it again", value, largest));
    }
    return value;
}

int Config::layers() const {
    constexpr int kMostLayers = 4096;
    return size({"block_count", "num_hidden_layers|n_layer"}, {}, kMostLayers);
}

double Config::positive(Name name, std::optional<double> fallback) const {
    const double value = fallback ? get(name, *fallback) : get<double>(name);
    if (!std::isfinite(value) || value <= 0) {
        refuse(name, fmt::format("is {}, not a positive number; correct the file or fetch it again", value));
    }
    return value;
}

int Config::product(Name name, int a, int b) const {
    if (int64_t{a} * b > kLargestSize) {
        refuse(name,
               fmt::format("makes a size of {} x {}, past {}; correct the file or fetch it again", a, b, kLargestSize));
    }
    return a * b;
}

void Config::refuse(Name name, const std::string& problem) const {
    fail("{}: {} {}", checkpoint_->settings.origin(), key(name), problem);
}

}  // namespace quern
