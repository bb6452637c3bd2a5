// One repository's part of the cache that quern shares with huggingface_hub:
//
//   models--OWNER--NAME/blobs/HASH              a file's content, put there only once it is verified
//                       snapshots/COMMIT/PATH   a relative link to a blob
//                       refs/main               the commit in use
//                       trees/COMMIT.json       all files of the commit, downloaded or not
//   .locks/models--OWNER--NAME/HASH.lock        held while a blob is being fetched
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/listing.h"

namespace quern::hub {

class RepoCache {
public:
    RepoCache(std::filesystem::path root, const std::string& repo);

    /// The owner/name of every repository under `root`, in order.
    static std::vector<std::string> repos_in(const std::filesystem::path& root);

    bool exists() const;
    const std::filesystem::path& folder() const { return folder_; }
    std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
    std::filesystem::path blob(const RepoFile& file) const { return folder_ / "blobs" / file.blob(); }
    std::filesystem::path partial_blob(const RepoFile& file) const { return blob(file).concat(".incomplete"); }
    std::filesystem::path lock_file(const RepoFile& file) const;

    std::optional<std::string> current_commit() const;
    /// Absent in a cache that an older huggingface_hub wrote.
    std::optional<Listing> stored_listing(const std::string& commit) const;
    /// The files that a snapshot holds, without hashes.
    Listing files_in(const std::string& commit) const;

    bool has_blob(const RepoFile& file) const;
    bool has_file(const std::string& commit, const RepoFile& file) const;

    /// Makes the folders for a commit and stores its listing.
    void prepare(const std::string& commit, const Listing& listing) const;
    /// Links every blob that the commit shares with the cache, and only then makes it the current one. So other
    /// models of the repository stay in place if their files have not changed.
    void publish(const std::string& commit, const Listing& listing) const;

    /// Both return the bytes freed. A blob stays while a snapshot still links to it.
    uint64_t remove_all() const;
    std::optional<uint64_t> remove_variant(const std::string& quant) const;

private:
    std::filesystem::path listing_file(const std::string& commit) const;
    std::vector<std::string> commits() const;

    std::filesystem::path root_;
    std::filesystem::path folder_;
};

/// Zero for a file that is not there.
uint64_t size_or_zero(const std::filesystem::path& path);

}  // namespace quern::hub
