#include "checkpoint/config.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "checkpoint/transcript.h"

namespace quern {

Config Config::section(Name name) const {
    const Metadata::Entries& entries = checkpoint_->settings.entries();
    Config view = *this;
    view.gguf_section_ = name.gguf.empty() ? "" : fmt::format("{}.", name.preferred_gguf());
    for (const std::string& spelling : name.spellings(checkpoint_->format)) {
        view.section_ = spelling.empty() ? "" : spelling + ".";
        const std::string prefix = view.key("");
        const auto next = entries.lower_bound(prefix);
        if (next != entries.end() && next->first.starts_with(prefix)) break;
    }
    return view;
}

Metadata Config::read_image_settings() const {
    const std::string prefix = own_key("preprocessor.");
    if (is_gguf()) return checkpoint_->settings.section(prefix);
    Metadata settings = checkpoint_->read_image_settings();
    if (is_transcribed()) {
        for (const auto& [key, value] : settings.entries()) transcript_->own_settings[prefix + key] = value;
    }
    return settings;
}

std::string Config::own_key(std::string_view spelling) const {
    return fmt::format("quern.{}{}", gguf_section_, spelling);
}

std::vector<std::string> Config::keys(Name name) const {
    const bool is_own = is_gguf() && name.gguf.empty();
    const std::string prefix = is_own ? own_key("") : is_gguf() ? checkpoint_->family() + "." + section_ : section_;
    std::vector<std::string> spellings = name.spellings(is_own ? Checkpoint::Format::Safetensors : checkpoint_->format);
    for (std::string& spelling : spellings) spelling.insert(0, prefix);
    return spellings;
}

std::string Config::key(Name name) const {
    const Metadata& settings = checkpoint_->settings;
    const std::vector<std::string> all = keys(name);
    const auto used = std::ranges::find_if(all, [&](const std::string& key) { return settings.has(key); });
    if (used == all.end()) return all.front();
    if (is_transcribed() && name.gguf.empty())
        transcript_->own_settings[own_key(used->substr(section_.size()))] = settings.entries().at(*used);
    return *used;
}

bool Config::is_null(Name name) const {
    const std::string marker = own_key(name.spellings(Checkpoint::Format::Safetensors).front() + ".is_null");
    if (is_gguf()) return checkpoint_->settings.has(marker);
    const bool is_null = checkpoint_->settings.entries().contains(key(name)) && !has(name);
    if (is_null && is_transcribed()) transcript_->own_settings[marker] = true;
    return is_null;
}

void Config::note(Name name, const Metadata::Value& value) const {
    if (!is_transcribed() || name.gguf.empty() || name.hf.empty()) return;
    transcript_->settings[gguf_section_ + std::string(name.preferred_gguf())] = value;
}

void Config::in_gguf(std::string_view key, const Metadata::Value& value) const {
    if (is_transcribed()) transcript_->declared[gguf_section_ + std::string(key)] = value;
}

bool Config::folder_switch(std::string_view spelling, bool default_in_gguf, bool default_in_folder) const {
    const bool is_on = get({"", spelling}, by_format(default_in_gguf, default_in_folder));
    if (is_transcribed()) transcript_->own_settings[own_key(spelling)] = is_on;
    return is_on;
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

int Config::largest(Name name, int fallback) const {
    const auto listed = is_gguf() ? find<std::vector<int64_t>>(name) : std::nullopt;
    return listed && !listed->empty() ? in_range(name, std::ranges::max(*listed), 0, kLargestSize)
                                      : count(name, fallback);
}

int Config::layers() const { return size({"block_count", "num_hidden_layers|n_layer|n_layers"}, {}, kMostLayers); }

void Config::require_layer_count(Name name, size_t entries) const {
    if (std::cmp_not_equal(entries, layers()))
        refuse(name, fmt::format("should list {} layers; correct the file or fetch it again", layers()));
}

std::vector<int> Config::layer_sizes(Name name) const {
    const auto listed = get<std::vector<int64_t>>(name);
    if (listed.size() == 1) {
        note(name, listed.front());
    } else {
        require_layer_count(name, listed.size());
    }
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
