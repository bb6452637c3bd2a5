#include "hub/listing.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/names.h"

namespace quern::hub {

namespace {

// Not quern::Json: an index can have 100,000 keys, and keeping their order is quadratic. Values are never copied, so
// their depth does not matter.
using Document = nlohmann::json;

constexpr int kStoredListingVersion = 1;

Document parse(std::string_view json) { return Document::parse(json, nullptr, /*allow_exceptions=*/false); }

/// Empty if it is missing or no string.
std::string text_at(const Document& object, const char* key) {
    const auto found = object.find(key);
    return found != object.end() && found->is_string() ? found->get<std::string>() : std::string();
}

/// Reads the size too. The answer is what is wrong with the entry, if anything.
std::optional<std::string_view> complete_entry(const Document& entry, RepoFile& file) {
    if (!is_contained_path(file.path)) return "an unsafe name";
    if (!is_hash(file.git_id, kSha1Digits)) return "a malformed hash";
    if (!file.sha256.empty() && !is_hash(file.sha256, kSha256Digits)) return "a malformed hash";
    if (!is_hash(file.xet_hash, kSha256Digits)) file.xet_hash.clear();
    const auto size = entry.find("size");
    if (size == entry.end() || !size->is_number_unsigned()) return "no size";
    file.size = size->get<uint64_t>();
    return std::nullopt;
}

}  // namespace

std::string parse_commit(std::string_view json, std::string_view repo) {
    std::string commit = text_at(parse(json), "sha");
    if (!is_hash(commit, kSha1Digits)) {
        fail("the hub's answer about {} has no valid commit id; check HF_ENDPOINT and the proxy settings", repo);
    }
    return commit;
}

bool parse_tree_page(std::string_view json, std::string_view repo, Listing& listing) {
    const Document page = parse(json);
    if (!page.is_array())
        fail("the hub's answer about {} is no list of files; check HF_ENDPOINT and the proxy settings", repo);
    for (const Document& entry : page) {
        if (text_at(entry, "type") != "file") continue;
        const auto lfs = entry.find("lfs");
        RepoFile file{.path = text_at(entry, "path"),
                      .git_id = text_at(entry, "oid"),
                      .sha256 = lfs != entry.end() ? text_at(*lfs, "oid") : "",
                      .xet_hash = text_at(entry, "xetHash")};
        if (file.blob().starts_with('*')) return false;
        if (const auto flaw = complete_entry(entry, file)) {
            fail("the hub lists {} in {} with {}; check HF_ENDPOINT, or use another repository", quote(file.path), repo,
                 *flaw);
        }
        listing.emplace(file.path, file);
    }
    return true;
}

std::optional<Listing> parse_stored_listing(std::string_view json) {
    const Document stored = parse(json);
    const auto version = stored.find("format_version");
    const auto files = stored.find("files");
    if (version == stored.end() || *version != kStoredListingVersion) return std::nullopt;
    if (files == stored.end() || !files->is_object()) return std::nullopt;
    Listing listing;
    for (auto entry = files->begin(); entry != files->end(); ++entry) {
        RepoFile file{.path = entry.key(),
                      .git_id = text_at(*entry, "blob_id"),
                      .sha256 = text_at(*entry, "lfs_sha256"),
                      .xet_hash = text_at(*entry, "xet_hash")};
        if (complete_entry(*entry, file)) return std::nullopt;
        listing.emplace(file.path, file);
    }
    return listing;
}

std::string format_stored_listing(const Listing& listing) {
    Document stored = {{"format_version", kStoredListingVersion}, {"files", Document::object()}};
    for (const auto& [path, file] : listing) {
        Document& entry = stored["files"][path];
        entry["size"] = file.size;
        entry["blob_id"] = file.git_id;
        if (!file.sha256.empty()) {
            entry["lfs_sha256"] = file.sha256;
            entry["lfs_size"] = file.size;
        }
        if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
    }
    return stored.dump(1);
}

std::set<std::string> parse_shard_names(std::string_view json, std::string_view repo) {
    const Document index = parse(json);
    const auto weights = index.find("weight_map");
    if (weights == index.end() || !weights->is_object() || weights->empty()) {
        fail("the safetensors index of {} has no weight_map; use another repository", repo);
    }
    std::set<std::string> shards;
    for (const Document& shard : *weights) shards.insert(shard.is_string() ? shard.get<std::string>() : std::string());
    for (const std::string& shard : shards) {
        if (!shard.ends_with(".safetensors") || shard.find('/') != std::string::npos || !is_printable(shard)) {
            fail(
                "the safetensors index of {} names {}, which is no .safetensors file beside it; use another repository",
                repo, quote(shard));
        }
    }
    return shards;
}

std::string parse_model_type(std::string_view json, std::string_view repo) {
    std::string type = text_at(parse(json), "model_type");
    if (type.empty()) fail("config.json of {} gives no model_type; use a repository in transformers' format", repo);
    return type;
}

bool holds_chat_template(std::string_view json) {
    const Document config = parse(json);
    const auto found = config.find("chat_template");
    return found != config.end() && !found->empty();
}

}  // namespace quern::hub
