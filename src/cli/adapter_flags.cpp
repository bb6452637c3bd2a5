#include "cli/adapter_flags.h"

#include <cmath>
#include <sstream>

#include "adapters/lora.h"
#include "cli/flags.h"

namespace quern::cli {

namespace {

constexpr const char* kLayerRange = "--control-vector-layer-range";

/// Commas separate several, unless the text names a file as it is.
std::vector<std::string> split_files(const std::string& text, const std::string& whole_path) {
    if (std::error_code ignored; text.empty() || std::filesystem::exists(whole_path, ignored)) return {text};
    std::vector<std::string> items;
    std::istringstream stream(text);
    for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
    return items;
}

std::optional<float> strength_after_colon(std::string_view text) {
    const size_t colon = text.rfind(':');
    const auto strength = colon != std::string_view::npos ? parse_number<float>(text.substr(colon + 1)) : std::nullopt;
    return strength && std::isfinite(*strength) ? strength : std::nullopt;
}

Flag declare_files(Flags& flags, const std::string& name, const std::string& help,
                   std::vector<AdapterFlags::File>& files) {
    const Flag plain = flags.add(name, "FILE", help, [&files](const std::string& text) {
        for (const std::string& path : split_files(text, text)) files.push_back({path});
    });
    const auto take_scaled = [&files, name](const std::string& text) {
        for (const std::string& item : split_files(text, text.substr(0, text.rfind(':')))) {
            const std::optional<float> strength = strength_after_colon(item);
            if (!strength) throw WrongUsage(fmt::format("{}-scaled takes FILE:NUMBER, not '{}'", name, item));
            files.push_back({item.substr(0, item.rfind(':')), *strength});
        }
    };
    flags.add(name + "-scaled", "", "", take_scaled).hidden();
    return plain;
}

/// As in llama.cpp, an end of 0 or less is left open.
LayerRange parse_layers(std::string_view text) {
    const size_t colon = std::min(text.find(':'), text.size());
    const auto first = parse_number<int>(text.substr(0, colon));
    const auto last = parse_number<int>(text.substr(std::min(colon + 1, text.size())));
    if (!first || !last || (*last > 0 && *last < *first))
        throw WrongUsage(fmt::format("{} takes a first and a last layer, not '{}'", kLayerRange, text));
    return {*first, *last > 0 ? *last : LayerRange().last};
}

}  // namespace

void AdapterFlags::declare(Flags& flags) {
    declare_files(flags, "--lora", "Also --lora-scaled FILE:X, --control-vector FILE", loras);
    declare_files(flags, "--control-vector", "", control_vectors).hidden();
    flags.add(kLayerRange, "", "", [this](const std::string& text) { layers = parse_layers(text); }).hidden();
}

Model AdapterFlags::trace(const Checkpoint& checkpoint) const {
    if (layers && control_vectors.empty())
        fail("{} has no control vector to apply to; give one, or leave it out", kLayerRange);
    Model model = Model::trace(checkpoint);
    for (const auto& [path, strength] : loras) add_adapter(model, read_lora(path, model), strength);
    for (const auto& [path, strength] : control_vectors)
        add_adapter(model, read_control_vector(path, model, layers.value_or(LayerRange())), strength);
    return model;
}

void join_adapter_values(std::vector<std::string>& words) {
    for (auto word = words.begin(); words.end() - word > 2 && *word != "--"; ++word) {
        const bool has_two = *word == "--lora-scaled" || *word == "--control-vector-scaled" || *word == kLayerRange;
        if (!has_two || strength_after_colon(word[1]) || !parse_number<float>(word[2])) continue;
        word[1] += ":" + word[2];
        words.erase(word + 2);
    }
}

}  // namespace quern::cli
