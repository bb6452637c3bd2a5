#include "checkpoint/folder_pooling.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace quern {

namespace {

namespace fs = std::filesystem;

// GGUF's numbers.
constexpr int64_t kMean = 1;
constexpr int64_t kFirst = 2;
constexpr int64_t kLast = 3;
constexpr int64_t kRank = 4;

/// Older files have a switch for each mode, and newer ones name it.
int64_t read_pooling_type(const fs::path& file) {
    if (!fs::exists(file)) fail("{} is missing, though modules.json names it; fetch the model again", file.string());
    const Metadata pooling = Metadata::from_json_file(file);
    constexpr std::string_view kSwitch = "pooling_mode_";
    std::string mode = pooling.find<std::string>("pooling_mode").value_or("");
    for (const auto& [key, value] : pooling.entries()) {
        if (key.starts_with(kSwitch) && pooling.get<bool>(key))
            mode += (mode.empty() ? "" : "+") + key.substr(kSwitch.size());
    }
    if (mode == "mean" || mode == "mean_tokens") return kMean;
    if (mode == "cls" || mode == "cls_token") return kFirst;
    if (mode == "lasttoken") return kLast;
    fail("{} pools by {}, which is not supported; use a model that pools by the mean, the first token or the last",
         file.string(), quote(mode));
}

bool is_classifier(const Metadata& settings) {
    const auto classifies = [](const std::string& name) { return name.ends_with("ForSequenceClassification"); };
    const auto classes = settings.entries().find("architectures");
    const auto* names =
        classes != settings.entries().end() ? std::get_if<std::vector<std::string>>(&classes->second) : nullptr;
    return names != nullptr && std::ranges::any_of(*names, classifies);
}

}  // namespace

void add_pooling_settings(const fs::path& folder, Metadata& settings) {
    if (is_classifier(settings)) return settings.set("pooling_type", kRank);
    const std::string file = folder / "modules.json";
    if (!fs::exists(file)) return;
    const Json modules = parse_json(read_file(file), file);
    if (!modules.is_array()) fail("{} should hold a list; correct the file or fetch it again", file);
    bool normalizes = false;
    for (const Json& entry : modules) {
        const Metadata fields = Metadata::from_json(entry, file);
        const auto type = fields.get<std::string>("type");
        const std::string kind = type.substr(type.rfind('.') + 1);
        if (kind == "Pooling") {
            const fs::path place = fs::path(fields.get<std::string>("path")).filename();
            // Quoting escapes control characters, which later messages would print with the path.
            if (quote(place.native()).find('\\') != std::string::npos)
                fail("{} names {}, which is no ordinary folder; fetch the model again", file, quote(place.native()));
            settings.set("pooling_type", read_pooling_type(folder / place / "config.json"));
        } else if (kind == "Normalize") {
            normalizes = true;
        } else if (kind != "Transformer") {
            fail("{} has a {} module, which is not supported; use another model", file, quote(kind));
        }
    }
    settings.set("normalize_embeddings", normalizes);
}

}  // namespace quern
