#include "hub/hub.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/gguf_variants.h"
#include "hub/ollama.h"
#include "hub/selection.h"
#include "hub/settings.h"

namespace quern::hub {

namespace fs = std::filesystem;

namespace {

/// Turns the standard library's errors about the cache into ours.
template <class Action>
auto in_cache(Action action) {
    try {
        return action();
    } catch (const fs::filesystem_error& error) {
        fail("cannot use {}: {}; check its permissions and the free disk space, or set HF_HOME to another folder",
             (error.path2().empty() ? error.path1() : error.path2()).string(), error.code().message());
    }
}

RepoCache cache_of(const HubName& name, const Options& options) {
    return {cache_folder(options.environment), name.repo};
}

/// The current revision of a repository, as far as the cache knows it.
struct Snapshot {
    std::string commit;
    Listing listing;
    bool lists_whole_repo = false;  // or just the files that are here
};

std::optional<Snapshot> current_snapshot(const RepoCache& cache) {
    const auto commit = cache.current_commit();
    if (!commit) return std::nullopt;
    if (auto listing = cache.stored_listing(*commit)) return Snapshot{*commit, *std::move(listing), true};
    return Snapshot{*commit, cache.files_in(*commit), false};
}

std::string spelling(const HubName& name) { return name.quant.empty() ? name.repo : name.repo + ":" + name.quant; }

std::string shown(const std::string& model) { return is_printable(model) && !model.empty() ? model : quote(model); }

/// Empty if the snapshot knows of no such model. The hub may have more, and otherwise gives the error.
std::optional<Selection> select_in(const RepoCache& cache, const Snapshot& snapshot, const HubName& name, Need need) {
    try {
        const auto read = [&](const RepoFile& file) { return read_file(cache.snapshot(snapshot.commit) / file.path); };
        return select_files(snapshot.listing, name, need, read);
    } catch (const Error&) {
        return std::nullopt;
    }
}

std::optional<std::string> first_missing(const RepoCache& cache, const Snapshot& snapshot, const Selection& selection) {
    for (const RepoFile& file : selection.files) {
        if (!cache.has_file(snapshot.commit, file)) return file.path;
    }
    const bool may_have_tokenizer = selection.gguf.empty() && !snapshot.lists_whole_repo;
    const bool has_tokenizer =
        snapshot.listing.contains(kTokenizerFile) || snapshot.listing.contains(kWorldVocabularyFile);
    if (may_have_tokenizer && !has_tokenizer) return std::string(kTokenizerFile);
    return std::nullopt;
}

std::optional<StoredModel> find_complete(const RepoCache& cache, const Snapshot& snapshot, const HubName& name,
                                         Need need) {
    const auto selection = select_in(cache, snapshot, name, need);
    if (!selection || first_missing(cache, snapshot, *selection)) return std::nullopt;
    return StoredModel{spelling(name), "hub", total_bytes(selection->files),
                       selection->path_in(cache.snapshot(snapshot.commit))};
}

std::vector<StoredModel> models_in(const RepoCache& cache, const std::string& repo) {
    std::vector<StoredModel> models;
    const auto snapshot = current_snapshot(cache);
    if (!snapshot) return models;
    auto plain = find_complete(cache, *snapshot, {repo, ""}, Need::Everything);
    if (plain && plain->path == cache.snapshot(snapshot->commit)) models.push_back(*plain);
    for (const GgufVariant& variant : gguf_variants(snapshot->listing)) {
        if (auto model = find_complete(cache, *snapshot, {repo, variant.label}, Need::Everything))
            models.push_back(*model);
    }
    return models;
}

/// Such as ", only owner/repo:Q8_0", to follow the news that something else is not cached.
std::string alternatives(const RepoCache& cache, const std::string& repo) {
    std::string text;
    for (const StoredModel& model : models_in(cache, repo)) text += (text.empty() ? ", only " : " and ") + model.name;
    return text;
}

bool is_on_disk(const fs::path& path) {
    std::error_code unknown;
    return fs::exists(path, unknown);
}

/// Text such as models/tiny.gguf is also a valid repository name, but hardly meant as one.
bool reads_as_path(const HubName& name) {
    if (name.names_the_hub || !name.quant.empty()) return false;
    const fs::path path = name.repo;
    return path.extension() == ".gguf" || path.extension() == ".safetensors" || is_on_disk(path.parent_path());
}

enum class Purpose { Obtain, Remove };

[[noreturn]] void fail_unknown(const std::string& model, Purpose purpose) {
    const std::string text = shown(model);
    std::error_code cause;
    if (!fs::status_known(fs::status(model, cause))) {
        fail("cannot open {}: {}; check the path and its permissions", text, cause.message());
    }
    if (parse_hub_name(model)) {
        fail("{}: no such file or folder; check the path, or write hf.co/{} for a repository on the hub", text, text);
    }
    if (model.find('/') != std::string::npos || model.ends_with(".gguf")) {
        fail("{}: no such file or folder; check the path", text);
    }
    if (purpose == Purpose::Remove) fail("{}: no such file, folder or model; `quern list` shows those here", text);
    if (text == model && model.find(' ') == std::string::npos) {
        fail(
            "{}: no such file, folder or Ollama model; for one of Ollama's, run `ollama pull {}` first, or write "
            "owner/repo for a model on the hub",
            text, text);
    }
    fail("{}: no such file, folder or Ollama model; check the spelling, or write owner/repo for a model on the hub",
         text);
}

enum class Source { Disk, Hub, Ollama };

/// What is on this machine goes before what would have to be downloaded.
Source source_of(const std::string& model, const Options& options, Purpose purpose = Purpose::Obtain) {
    if (is_on_disk(model)) return Source::Disk;
    const auto name = parse_hub_name(model);
    // A name with hf.co/ in front is how Ollama, and so `list`, calls its own copy.
    if (name && !name->names_the_hub) {
        const RepoCache cache = cache_of(*name, options);
        const auto snapshot = current_snapshot(cache);
        if (snapshot && find_complete(cache, *snapshot, *name, Need::NoWeights)) return Source::Hub;
    }
    if (is_ollama_name(model, options)) return Source::Ollama;
    if (name && (!reads_as_path(*name) || cache_of(*name, options).exists())) return Source::Hub;
    fail_unknown(model, purpose);
}

/// transformers never fetches the file that says how a model pools. It does fetch the settings of one that generates.
bool may_lack_pooling(const Snapshot& snapshot) {
    const Listing& here = snapshot.listing;
    return !snapshot.lists_whole_repo && here.contains(kTokenizerFile) && !here.contains("modules.json") &&
           !here.contains("generation_config.json");
}

enum class Revision { Cached, Newest };

fs::path obtain_from_hub(const HubName& name, Need need, Revision revision, const Options& options) {
    const RepoCache cache = cache_of(name, options);
    const auto snapshot = current_snapshot(cache);
    const auto offline = offline_variable(options.environment);
    if (snapshot && revision == Revision::Cached) {
        const bool asks_first =
            !offline && need == Need::Everything && name.quant.empty() && may_lack_pooling(*snapshot);
        if (const auto model = find_complete(cache, *snapshot, name, need); model && !asks_first) return model->path;
    }
    if (!offline) return download_model(name, need, cache, options);
    if (revision == Revision::Newest) fail("cannot pull {} while {} is set; unset it", name.repo, *offline);
    const auto selection = snapshot ? select_in(cache, *snapshot, name, need) : std::nullopt;
    if (selection && selection->gguf.empty()) {
        fail("{} is set, and the cached {} lacks {}; unset it to download the rest", *offline, name.repo,
             first_missing(cache, *snapshot, *selection).value_or("a file"));
    }
    fail("{} is set, and {} has no complete copy of {}{}; unset it to download the model", *offline,
         cache.folder().parent_path().string(), shown(spelling(name)), alternatives(cache, name.repo));
}

fs::path obtain(const std::string& model, Need need, Revision revision, const Options& options) {
    return in_cache([&]() -> fs::path {
        const Source source = source_of(model, options);
        if (source == Source::Disk) return model;
        if (source == Source::Ollama) return ollama_weights(model, options);
        return obtain_from_hub(*parse_hub_name(model), need, revision, options);
    });
}

uint64_t remove_from_cache(const std::string& model, const Options& options) {
    const HubName name = *parse_hub_name(model);
    const RepoCache cache = cache_of(name, options);
    if (cache.exists()) {
        if (name.quant.empty()) return cache.remove_all();
        if (const auto bytes = cache.remove_variant(name.quant)) return *bytes;
    }
    fail("{} is not in the cache{}; `quern list` shows what is", shown(model), alternatives(cache, name.repo));
}

}  // namespace

fs::path locate(const std::string& model, Need need, const Options& options) {
    return obtain(model, need, Revision::Cached, options);
}

std::optional<fs::path> locate_projector(const std::string& model, const Options& options) {
    return in_cache([&]() -> std::optional<fs::path> {
        if (!is_ollama_name(model, options) || source_of(model, options) != Source::Ollama) return std::nullopt;
        return ollama_projector(model, options);
    });
}

fs::path pull(const std::string& model, const Options& options) {
    return obtain(model, Need::Everything, Revision::Newest, options);
}

std::vector<StoredModel> list(const Options& options) {
    return in_cache([&] {
        std::vector<StoredModel> models;
        const fs::path root = cache_folder(options.environment);
        for (const std::string& repo : RepoCache::repos_in(root)) {
            std::ranges::move(models_in(RepoCache(root, repo), repo), std::back_inserter(models));
        }
        std::ranges::move(list_ollama_models(options), std::back_inserter(models));
        return models;
    });
}

uint64_t remove(const std::string& model, const Options& options) {
    return in_cache([&] {
        const Source source = source_of(model, options, Purpose::Remove);
        if (source == Source::Disk)
            fail("{} is a path, and quern deletes only its downloads; use `rm` on it", shown(model));
        if (source == Source::Ollama) fail("{} belongs to Ollama; run `ollama rm {}`", model, model);
        return remove_from_cache(model, options);
    });
}

}  // namespace quern::hub
