#include "checkpoint/config.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"

namespace quern {

Config Config::section(Name name) const {
    const Metadata::Entries& entries = checkpoint_->settings.entries();
    Config view = *this;
    for (const std::string& spelling : name.spellings(checkpoint_->format)) {
        view.section_ = spelling.empty() ? "" : spelling + ".";
        const std::string prefix = view.key("");
        const auto next = entries.lower_bound(prefix);
        if (next != entries.end() && next->first.starts_with(prefix)) break;
    }
    return view;
}

std::vector<std::string> Config::keys(Name name) const {
    const std::string prefix = by_format(true, false) ? checkpoint_->family() + "." + section_ : section_;
    std::vector<std::string> spellings = name.spellings(checkpoint_->format);
    for (std::string& spelling : spellings) spelling.insert(0, prefix);
    return spellings;
}

std::string Config::key(Name name) const {
    const std::vector<std::string> all = keys(name);
    const auto used = std::ranges::find_if(all, [&](const std::string& key) { return checkpoint_->settings.has(key); });
    return used != all.end() ? *used : all.front();
}

int Config::in_range(Name name, int64_t value, int smallest, int largest) const {
    if (value < smallest || value > largest) {
        refuse(name,
               fmt::format("is {}, outside {} to {}; correct the file or fetch it again", value, smallest, largest));
    }
    return static_cast<int>(value);
}

int Config::size(Name name, std::optional<int> fallback, int largest) const {
    return in_range(name, fallback ? get(name, *fallback) : get<int>(name), 1, largest);
}

int Config::count(Name name, int fallback, int largest) const {
    return in_range(name, get(name, fallback), 0, largest);
}

int Config::layers() const {
    constexpr int kMostLayers = 4096;
    return size({"block_count", "num_hidden_layers|n_layer"}, {}, kMostLayers);
}

void Config::require_layer_count(Name name, size_t entries) const {
    if (std::cmp_not_equal(entries, layers()))
        refuse(name, fmt::format("should list {} layers; correct the file or fetch it again", layers()));
}

std::vector<int> Config::layer_sizes(Name name) const {
    const auto listed = get<std::vector<int64_t>>(name);
    if (listed.size() != 1) require_layer_count(name, listed.size());
    std::vector<int> sizes(layers());
    for (size_t layer = 0; layer < sizes.size(); ++layer)
        sizes[layer] = in_range(name, listed[layer % listed.size()], 1, kLargestSize);
    return sizes;
}

double Config::positive(Name name, std::optional<double> fallback) const {
    const double value = fallback ? get(name, *fallback) : get<double>(name);
    if (!(value >= std::numeric_limits<float>::min() && value <= std::numeric_limits<float>::max())) {
        refuse(name,
               fmt::format("is {}, not a positive number of ordinary size; correct the file or fetch it again", value));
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

void Config::refuse_variant(Name name, const Metadata::Value& found, const Metadata::Value& supported) const {
    refuse(name,
           fmt::format("is {}, and only {} is supported; use another model", describe(found), describe(supported)));
}

void Config::refuse(Name name, const std::string& problem) const {
    fail("{}: {} {}", checkpoint_->settings.origin(), key(name), problem);
}

}  // namespace quern
