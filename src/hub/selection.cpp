#include "hub/selection.h"

#include <algorithm>
#include <array>

#include "base/checked.h"
#include "hub/gguf_variants.h"

namespace quern::hub {

namespace {

constexpr std::string_view kWeightsFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";
constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
constexpr std::string_view kTemplateFolder = "additional_chat_templates/";

constexpr std::array<std::string_view, 2> kTemplateFiles = {"chat_template.jinja", "chat_template.json"};
constexpr std::array<std::string_view, 8> kSettingsFiles = {kConfigFile,
                                                            "generation_config.json",
                                                            kTokenizerFile,
                                                            kTokenizerConfigFile,
                                                            "special_tokens_map.json",
                                                            kWorldVocabularyFile,
                                                            "preprocessor_config.json",
                                                            "processor_config.json"};

bool has_chat_template(const Listing& listing, const FileReader& read) {
    if (std::ranges::any_of(kTemplateFiles, [&](std::string_view path) { return listing.contains(path); })) return true;
    const auto config = listing.find(kTokenizerConfigFile);
    return config != listing.end() && holds_chat_template(read(config->second));
}

std::vector<RepoFile> settings_files(const Listing& listing, const FileReader& read) {
    std::vector<RepoFile> files;
    for (const auto& [path, file] : listing) {
        const bool is_named_template =
            path.starts_with(kTemplateFolder) && path.ends_with(".jinja") && is_printable(path);
        const bool completes_tokenizer = path == "added_tokens.json" && listing.contains(kWorldVocabularyFile);
        const bool tells_pooling =
            path == "modules.json" || (path.ends_with("_Pooling/config.json") && is_printable(path));
        // Mistral's own tokenizer file is large, and serves only to choose a built-in template.
        if (std::ranges::count(kSettingsFiles, path) > 0 || std::ranges::count(kTemplateFiles, path) > 0 ||
            is_named_template || completes_tokenizer || tells_pooling ||
            (path == "tekken.json" && !has_chat_template(listing, read))) {
            files.push_back(file);
        }
    }
    return files;
}

bool has_safetensors_model(const Listing& listing) {
    return listing.contains(kConfigFile) && (listing.contains(kWeightsFile) || listing.contains(kIndexFile));
}

bool has_file_ending(const Listing& listing, std::string_view ending) {
    return std::ranges::any_of(listing, [&](const auto& entry) { return entry.first.ends_with(ending); });
}

[[noreturn]] void fail_no_model(const Listing& listing, const std::string& repo) {
    const bool has_pickles = has_file_ending(listing, ".bin") || has_file_ending(listing, ".pt") ||
                             has_file_ending(listing, ".pth") || has_file_ending(listing, ".ckpt");
    if (has_pickles && !has_file_ending(listing, ".safetensors")) {
        fail("{} has only pickle weights, which can run code when loaded; use a safetensors or GGUF copy of the model",
             repo);
    }
    fail("{} holds neither a GGUF model nor {} with {} or its index; name a repository that does", repo, kConfigFile,
         kWeightsFile);
}

std::vector<RepoFile> weight_files(const Listing& listing, const std::string& repo, const FileReader& read) {
    if (const auto single = listing.find(kWeightsFile); single != listing.end()) return {single->second};
    std::vector<RepoFile> files = {listing.find(kIndexFile)->second};
    for (const std::string& shard : parse_shard_names(read(files[0]), repo)) {
        const auto found = listing.find(shard);
        if (found == listing.end())
            fail("{} lacks {}, which its index names; use another repository", repo, quote(shard));
        files.push_back(found->second);
    }
    return files;
}

}  // namespace

Selection select_files(const Listing& listing, const HubName& name, Need need, const FileReader& read) {
    const std::vector<GgufVariant> variants = gguf_variants(listing);
    if (!name.quant.empty() || (!variants.empty() && !has_safetensors_model(listing))) {
        const GgufVariant variant = choose_variant(variants, name);
        return {variant.parts[0].path, variant.parts};
    }
    std::vector<RepoFile> files = settings_files(listing, read);
    if (need == Need::NoWeights && !files.empty()) return {"", files};
    if (!has_safetensors_model(listing)) fail_no_model(listing, name.repo);
    for (RepoFile& file : weight_files(listing, name.repo, read)) files.push_back(std::move(file));
    return {"", files};
}

uint64_t total_bytes(const std::vector<RepoFile>& files) {
    uint64_t total = 0;
    for (const RepoFile& file : files) total = checked_add(total, file.size, "the size of the model");
    return total;
}

}  // namespace quern::hub
