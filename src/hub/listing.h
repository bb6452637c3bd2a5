// The JSON that describes a repository. Names, hashes and commit ids are checked here, before anything uses them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace quern::hub {

struct RepoFile {
    std::string path;
    uint64_t size = 0;
    std::string git_id;    ///< Empty in a listing that was made by looking at a snapshot.
    std::string sha256;    ///< Only for a file in large-file storage.
    std::string xet_hash;  ///< Kept for huggingface_hub, which shares the stored listing.

    /// The checksum of the content, which is also its name among the cache's blobs.
    const std::string& blob() const { return sha256.empty() ? git_id : sha256; }
};

/// The files of one commit, by path.
using Listing = std::map<std::string, RepoFile, std::less<>>;

/// From the hub's answer about a revision.
std::string parse_commit(std::string_view json, std::string_view repo);

/// Adds one page of the hub's answer about a tree. False if it hides the hashes, as it does for a gated repository.
bool parse_tree_page(std::string_view json, std::string_view repo, Listing& listing);

/// huggingface_hub's trees/COMMIT.json. One that is damaged, or in a later format, reads as absent.
std::optional<Listing> parse_stored_listing(std::string_view json);
std::string format_stored_listing(const Listing& listing);

/// The files that model.safetensors.index.json refers to.
std::set<std::string> parse_shard_names(std::string_view json, std::string_view repo);

/// From config.json.
std::string parse_model_type(std::string_view json, std::string_view repo);

/// Of tokenizer_config.json.
bool holds_chat_template(std::string_view json);

}  // namespace quern::hub
