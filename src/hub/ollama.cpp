#include "hub/ollama.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/error.h"
#include "base/json.h"
#include "hub/cache.h"
#include "hub/names.h"

namespace quern::hub {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kDefaultHost = "registry.ollama.ai/";
constexpr std::string_view kDefaultUser = "library/";

/// STORE/manifests/HOST/USER/MODEL/TAG lists the layers, each of which is STORE/blobs/sha256-HASH.
struct Manifest {
    std::string name;
    fs::path store;
    fs::path file;
};

std::vector<fs::path> stores(const Options& options) {
    if (const auto chosen = options.environment("OLLAMA_MODELS")) return {*chosen};
    std::vector<fs::path> folders;
    if (const auto home = options.environment("HOME")) folders.push_back(fs::path(*home) / ".ollama/models");
    folders.insert(folders.end(), options.ollama_service_stores.begin(), options.ollama_service_stores.end());
    return folders;
}

/// Leaves out the default host and user, and puts in the default tag.
std::string short_name(std::string name) {
    if (name.starts_with(kDefaultHost)) name.erase(0, kDefaultHost.size());
    if (name.starts_with(kDefaultUser)) name.erase(0, kDefaultUser.size());
    if (name.find(':', name.rfind('/') + 1) == std::string::npos) name += ":latest";
    return name;
}

/// By upper-case short name. Where two stores have a name, the first wins.
std::map<std::string, Manifest> manifests(const Options& options) {
    constexpr int kTagDepth = 3;
    std::map<std::string, Manifest> found;
    for (const fs::path& store : stores(options)) {
        const fs::path root = store / "manifests";
        std::error_code unreadable;
        fs::recursive_directory_iterator entry(root, fs::directory_options::skip_permission_denied, unreadable);
        for (; !unreadable && entry != fs::end(entry); entry.increment(unreadable)) {
            if (entry.depth() != kTagDepth) continue;
            const fs::path parts = entry->path().lexically_relative(root);
            const std::string name = short_name(parts.parent_path().string() + ":" + parts.filename().string());
            found.emplace(ascii_upper(name), Manifest{name, store, entry->path()});
        }
    }
    return found;
}

Manifest manifest_of(const std::string& name, const Options& options) {
    const auto known = manifests(options);
    const auto found = known.find(ascii_upper(short_name(name)));
    if (found == known.end()) fail("Ollama has no model {}; `ollama list` shows its names", quote(name));
    return found->second;
}

/// The file of the first layer of a kind, such as "model".
std::optional<fs::path> find_layer(const Manifest& manifest, const std::string& kind) {
    const std::string& name = manifest.name;
    std::string digest;
    uint64_t size = 0;
    try {
        const Json document = read_json_object(manifest.file);
        for (const Json& layer : document.at("layers")) {
            const auto type = layer.at("mediaType").get<std::string>();
            if (type == "application/vnd.ollama.image.adapter") {
                fail(
                    "Ollama's {} has an adapter that quern would not apply; name the model that it builds on, and give "
                    "the adapter with --lora",
                    name);
            }
            if (type == "application/vnd.ollama.image." + kind && digest.empty()) {
                digest = layer.at("digest").get<std::string>();
                size = layer.value("size", uint64_t{0});
            }
        }
    } catch (const Json::exception&) {
        fail("{} is no Ollama manifest; run `ollama pull {}`", manifest.file.string(), name);
    }
    if (digest.empty()) return std::nullopt;
    constexpr std::string_view kAlgorithm = "sha256:";
    if (!digest.starts_with(kAlgorithm) || !is_hash(digest.substr(kAlgorithm.size()), kSha256Digits)) {
        fail("{} has the malformed digest {}; run `ollama pull {}`", manifest.file.string(), quote(digest), name);
    }
    fs::path blob = manifest.store / "blobs" / ("sha256-" + digest.substr(kAlgorithm.size()));
    if (size_or_zero(blob) < std::max<uint64_t>(size, 1)) {
        fail("the {} weights of Ollama's {}, {}, are missing or cut short; run `ollama pull {}`", kind, name,
             blob.string(), name);
    }
    return blob;
}

fs::path weights_of(const Manifest& manifest) {
    const std::optional<fs::path> weights = find_layer(manifest, "model");
    if (!weights) fail("Ollama's {} has no GGUF weights on this machine; name another model", manifest.name);
    return *weights;
}

}  // namespace

bool is_ollama_name(const std::string& name, const Options& options) {
    return manifests(options).contains(ascii_upper(short_name(name)));
}

fs::path ollama_weights(const std::string& name, const Options& options) {
    return weights_of(manifest_of(name, options));
}

std::optional<fs::path> ollama_projector(const std::string& name, const Options& options) {
    return find_layer(manifest_of(name, options), "projector");
}

std::vector<StoredModel> list_ollama_models(const Options& options) {
    std::vector<StoredModel> models;
    for (const auto& [key, manifest] : manifests(options)) {
        try {
            const fs::path weights = weights_of(manifest);
            models.push_back({manifest.name, "ollama", size_or_zero(weights), weights});
        } catch (const Error&) {
            continue;  // Opening it by name tells what is wrong.
        }
    }
    return models;
}

}  // namespace quern::hub
